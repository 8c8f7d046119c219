// Package torch reads what torch.save, torch.jit.save and torch.export.save write,
// and plain pickles of arrays. A pickle is read as data; nothing in it is run.
package torch

import (
	"io"

	"tensorfs/formats/tensor"
)

// Parse describes the tensors and plain values of a checkpoint.
func Parse(file tensor.File) (*tensor.Model, error) {
	if zipped, err := isZip(file); err != nil {
		return nil, err
	} else if zipped {
		return parseZip(file)
	}
	return parseLegacy(file)
}

func isZip(file tensor.File) (bool, error) {
	magic, err := io.ReadAll(io.NewSectionReader(file, 0, 2))
	return string(magic) == "PK", err
}

// memoryLimit is roughly how many bytes the decoded pickle may take. The names and metadata may take as much again.
// It is large enough for a file that consists only of tiny tensors.
func memoryLimit(file tensor.File) int64 {
	if b, isBounded := file.(bounded); isBounded {
		return b.bytes
	}
	return 64<<20 + 32*min(file.Size(), 62<<20)
}

// bounded is a file with a memory limit of its own.
type bounded struct {
	tensor.File
	bytes int64
}

// OpenWithin is [Open] with a memory limit in bytes, for when many small files are open at once.
func OpenWithin(file tensor.File, bytes int64) (*Saved, error) { return Open(bounded{file, bytes}) }

// region is where a pickle or a storage lies: a member of an archive, or a [span].
type region interface {
	// SetRange points part at length bytes of the region, from offset.
	SetRange(part *tensor.Part, offset, length int64) error
}
