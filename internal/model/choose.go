package model

import (
	"slices"
	"strings"

	"tensorfs/internal/fault"
)

const indexSuffix = ".index.json"

// choose picks the file that stands for the model in its folder.
func (m *Model) choose() (string, error) {
	files, _, err := m.folder.List()
	if err != nil {
		return "", err
	}
	for _, format := range table {
		for _, suffix := range []string{format.suffixes[0] + indexSuffix, format.suffixes[0]} {
			candidates := slices.DeleteFunc(slices.Clone(files), func(name string) bool {
				return strings.HasPrefix(name, ".") || !strings.HasSuffix(name, suffix)
			})
			switch len(candidates) {
			case 0:
			case 1:
				return candidates[0], nil
			default:
				return "", fault.Malformed("the folder holds several models; name one of %q", candidates)
			}
		}
	}
	return "", fault.Malformed("the folder holds no model file (%s)", formatNames())
}
