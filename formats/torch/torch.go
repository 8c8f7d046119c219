// Package torch reads what torch.save, torch.jit.save and torch.export.save write,
// and plain pickles of arrays. A pickle is read as data; nothing in it is run.
// The readers of training checkpoints build on it, so it lies here and not beneath formats.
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

// allowance is about how many bytes a file's pickle may become, and again its
// names and metadata. It lets a file of nothing but tiny tensors through.
func allowance(file tensor.File) int64 {
	if b, isBounded := file.(bounded); isBounded {
		return b.bytes
	}
	return 64<<20 + 32*min(file.Size(), 62<<20)
}

// bounded is a file with an allowance of its own.
type bounded struct {
	tensor.File
	bytes int64
}

// OpenWithin is [Open] for one of many small files, whose values may take only so many bytes.
func OpenWithin(file tensor.File, bytes int64) (*Saved, error) { return Open(bounded{file, bytes}) }

// region is where a pickle or a storage lies: a member of an archive, or a [span].
type region interface {
	// Place makes length bytes, from offset, the stored bytes of part.
	Place(part *tensor.Part, offset, length int64) error
}
