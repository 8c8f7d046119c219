package choose

import (
	"slices"
	"strings"

	"tensorfs/internal/model/detect"
)

// chooseLastResort picks among the formats that count only where a folder and its
// subfolders have no other: such files often stand beside a model without being it.
func (c *chooser) chooseLastResort(files, folders []string) (string, error) {
	if candidates := lastResorts(files); len(candidates) == 1 {
		return candidates[0], nil
	} else if len(candidates) > 1 {
		return c.pick(detect.Rank(files, detect.ByName, true))
	}
	folders = slices.DeleteFunc(folders, func(folder string) bool {
		files, _, _ := c.Folder.List(folder)
		return strings.HasPrefix(folder, ".") || len(lastResorts(files)) == 0
	})
	if len(folders) == 0 {
		return "", c.noModel(files)
	}
	return c.enter(folders)
}

func lastResorts(files []string) []string {
	// TorchScript's constants are a part of the unzipped checkpoint.
	if slices.Contains(files, "data.pkl") && (slices.Contains(files, "version") || slices.Contains(files, "byteorder")) {
		return []string{"data.pkl"}
	}
	return slices.Concat(detect.Rank(files, detect.ByName, true)...)
}
