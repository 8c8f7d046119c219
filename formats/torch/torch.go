// Package torch reads what torch.save and torch.jit.save write, in the zip and
// the legacy format. The pickle inside is read as data; nothing in it is run.
package torch

import (
	"errors"
	"io"

	"tensorfs/formats/tensor"
)

// Parse describes the tensors and plain values of a checkpoint.
func Parse(file tensor.File) (*tensor.Model, error) {
	var magic [2]byte
	if _, err := file.ReadAt(magic[:], 0); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if string(magic[:]) == "PK" {
		return parseZip(file)
	}
	return parseLegacy(file)
}

// allowance is about how many bytes a file's pickle may become, and again its
// names and metadata. It lets a file of nothing but tiny tensors through.
func allowance(file tensor.File) int64 {
	return 64<<20 + 32*min(file.Size(), 62<<20)
}

// region is where a pickle or a storage lies: a member of an archive, or a [span].
type region interface {
	// Place makes length bytes, from offset, the stored bytes of part.
	Place(part *tensor.Part, offset, length int64) error
}
