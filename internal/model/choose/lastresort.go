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
		return c.pick(detect.GroupByFormat(files, detect.ByName, true))
	}
	if with := c.subfoldersWith(lastResorts, folders); len(with) > 0 {
		return c.enter(with)
	}
	return c.chooseFlax(files, folders)
}

// subfoldersWith returns those in whose files pick finds some.
func (c *chooser) subfoldersWith(pick func(files []string) []string, folders []string) []string {
	return slices.DeleteFunc(slices.Clone(folders), func(folder string) bool {
		files, _, _ := c.Folder.List(folder)
		return strings.HasPrefix(folder, ".") || len(pick(files)) == 0
	})
}

func lastResorts(files []string) []string {
	// TorchScript's constants are a part of the unzipped checkpoint.
	if slices.Contains(files, "data.pkl") && (slices.Contains(files, "version") || slices.Contains(files, "byteorder")) {
		return []string{"data.pkl"}
	}
	return slices.DeleteFunc(slices.Concat(detect.GroupByFormat(files, detect.ByName, true)...), hasFlaxName)
}
