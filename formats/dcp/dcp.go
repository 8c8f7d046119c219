// Package dcp reads a PyTorch Distributed Checkpoint. Each .distcp file is a concatenation of torch.save zips, one for
// each chunk of a tensor, and the pickle .metadata gives the location of every zip. The package also reads the
// safetensors form that HuggingFaceStorageWriter writes.
package dcp

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
	"tensorfs/internal/parse/training"
)

const format, indexName = "dcp", ".metadata"

var isRankIndex = lazy.Matcher(`^__\d+\.metadata$`)

func isIndex(name string) bool { return name == indexName || isRankIndex(name) }

// Kind describes the checkpoint, in both its .distcp and its safetensors form.
var Kind = &training.Kind{
	Name: "a PyTorch Distributed Checkpoint",
	Marks: func(name string) bool {
		return isIndex(name) || isDataFile(name) || shardName().MatchString(name)
	},
	StandsFor:     isIndex,
	RefuseAlone:   refuseDataFile,
	HasTorchFiles: true,
	Probes:        []string{indexName, "__0.metadata", "__0_0.distcp"},
	Read:          read,
}

func read(ctx context.Context, folder *training.Folder) (*tensor.Model, error) {
	has := func(is func(string) bool) bool { return slices.ContainsFunc(folder.Files, is) }
	if folder.Given == "" && has(shardName().MatchString) && !has(isDataFile) {
		return readShards(ctx, folder)
	}
	file, err := folder.Open(indexName)
	switch absent := errors.Is(err, fs.ErrNotExist); {
	case isRankIndex(folder.Given) || absent && has(isRankIndex):
		return nil, fault.Unsupported("it was saved with use_collectives=False, which is not read: " +
			"each rank has its own __N.metadata, and nothing tells a replica from a value that differs " +
			"between ranks; load it with PyTorch, and save it with collectives")
	case absent:
		return nil, fault.Malformed("%s is missing, which alone describes the .distcp files; "+
			"the save did not finish, or a copy left out dot-files",
			folder.Path(indexName))
	case err != nil:
		return nil, err
	}
	x, err := parseIndex(file)
	if err != nil {
		return nil, folder.About(indexName, err)
	}
	return x.model(ctx, folder)
}

// checkVersion accepts version 1.x, and no version, since early releases of PyTorch wrote none.
func checkVersion(version string) error {
	if version != "" && !strings.HasPrefix(version, "1.") {
		return fault.Unsupported("version %.40q of the format is not known", version)
	}
	return nil
}
