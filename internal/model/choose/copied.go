package choose

import (
	"strings"

	"tensorfs/internal/model/sidecar"
)

func hasMountFiles(files []string) bool {
	return sidecar.Has(files, sidecar.IndexName) || sidecar.Has(files, sidecar.MetadataName)
}

// isCopiedMount reports whether the folder was copied from a mount. Without the
// mount's own two files, it searches a few subfolders for a .bin with a sidecar.
func (c *chooser) isCopiedMount(files []string) bool {
	const maxFolders = 64 // the folder may be a whole home directory
	if hasMountFiles(files) {
		return true
	}
	for pending, visits := []string{""}, 0; len(pending) > 0 && visits < maxFolders; visits++ {
		dir := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		files, folders, _ := c.Folder.List(dir)
		if hasMountFiles(files) {
			return false // a tree of its own, further down
		}
		for _, name := range files {
			stem, isData := strings.CutSuffix(name, ".bin")
			if !isData || !sidecar.Has(files, stem+".json") {
				continue
			}
			if found, _ := sidecar.IsAt(c.Folder.Path(dir + stem + ".json")); found {
				return true
			}
		}
		if len(groupByName(files)) > 0 {
			return false
		}
		for _, folder := range folders {
			if !isHidden(folder) {
				pending = append(pending, dir+folder+"/")
			}
		}
	}
	return false
}
