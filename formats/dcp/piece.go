package dcp

import (
	"path"
	"strings"

	"tensorfs/internal/fault"
	"tensorfs/internal/source"
)

// isDataFile reports whether a file holds pieces of tensors, which have no names there.
func isDataFile(name string) bool { return strings.EqualFold(path.Ext(name), ".distcp") }

// refuseDataFile fails for a data file that is given alone. It would pass for a checkpoint of torch.save.
func refuseDataFile(folder *source.Folder, name string) error {
	if !isDataFile(name) {
		return nil
	}
	return fault.Unsupported(".distcp files are pieces of a PyTorch Distributed Checkpoint, "+
		"which only %s describes; give that file, or its folder", folder.Path(indexName))
}
