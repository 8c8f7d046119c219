package model

import (
	"path"
	"slices"
	"strings"

	"tensorfs/internal/parse/fault"
)

// chooseLastResort picks among the formats that count only where a folder and its
// subfolders have no other: such files often stand beside a model without being it.
func (m *Model) chooseLastResort(files, folders []string) (string, error) {
	if candidates := lastResorts(files); len(candidates) == 1 {
		return candidates[0], nil
	} else if len(candidates) > 1 {
		return m.pick(group(files, lastResortByName))
	}
	var distributed string
	folders = slices.DeleteFunc(folders, func(folder string) bool {
		files, _, _ := m.folder.List(folder)
		if distributed == "" && slices.ContainsFunc(files, isDistributed) {
			distributed = folder + "/"
		}
		return strings.HasPrefix(folder, ".") || len(lastResorts(files)) == 0
	})
	switch {
	case distributed != "":
		return "", m.refuseDistributed(distributed)
	case len(folders) == 0:
		return "", m.noModel(files)
	}
	return m.enter(folders)
}

func lastResorts(files []string) []string {
	// TorchScript's constants are a part of the unzipped checkpoint.
	if has(files, "data.pkl") && (has(files, "version") || has(files, "byteorder")) {
		return []string{"data.pkl"}
	}
	return slices.Concat(group(files, lastResortByName)...)
}

func lastResortByName(name string) *format {
	if format := anyFormatByName(name); format != nil && format.isLastResort() {
		return format
	}
	return nil
}

func isDistributed(name string) bool { return strings.EqualFold(path.Ext(name), ".distcp") }

// refuseDistributed is for a .distcp file, which is nameless pieces of tensors, and for its folder.
func (m *Model) refuseDistributed(folder string) error {
	return fault.Unsupported(".distcp files are pieces of a PyTorch Distributed Checkpoint, which only %s describes, and that is not read; "+
		"join them with `python -m torch.distributed.checkpoint.format_utils dcp_to_torch FOLDER model.pt`, and give model.pt",
		m.folder.Path(folder+".metadata"))
}
