package content

import (
	"io"

	"tensorfs/formats/tensor"
	"tensorfs/internal/source"
)

// Reader holds the bytes of one file of the tree. It is safe for concurrent use until Close.
type Reader interface {
	// ReadAt comes up short only at the end.
	io.ReaderAt
	io.Closer
	Size() int64
}

// Section returns all of r, with a cursor of its own.
func Section(r Reader) *io.SectionReader { return io.NewSectionReader(r, 0, r.Size()) }

// Warm is [Slicer.Warm] for a part without steps, which need not be open.
func Warm(part *tensor.Part, offset, length int64) { storedOf(part).Warm(offset, length) }

// A Slicer is a Reader that may have its bytes in a mapping.
type Slicer interface {
	// Slice returns bytes that lie within Size without copying them, or nil if
	// it cannot. They are valid until Close, and only for the kernel to read:
	// see [source.Mapping].
	Slice(offset, length int64) ([]byte, error)
	// Warm is [source.Mapping.Warm].
	Warm(offset, length int64)
}

// stored reads a range of a model file.
type stored struct {
	*io.SectionReader
	file   source.File
	offset int64
}

func fileOf(part *tensor.Part) source.File { return part.File.(source.File) }

func storedOf(part *tensor.Part) *stored {
	return &stored{io.NewSectionReader(part.File, part.Offset, part.Length), fileOf(part), part.Offset}
}

func (r *stored) Slice(offset, length int64) ([]byte, error) {
	if err := r.file.Check(); err != nil {
		return nil, err
	}
	return r.file.Slice(r.offset+offset, length), nil
}

func (r *stored) Warm(offset, length int64) { r.file.Warm(r.offset+offset, length) }

func (r *stored) Close() error { return nil }

// decoded reads a cache entry. Its bytes would stay right after the source
// changed, but a model must not be half readable, so it fails like the rest.
type decoded struct {
	*entry
	origin source.File
}

func (r *decoded) Warm(offset, length int64) { r.mapping.Warm(offset, length) }

func (r *decoded) Size() int64 { return r.size }

func (r *decoded) ReadAt(p []byte, offset int64) (int, error) {
	if err := r.origin.Check(); err != nil {
		return 0, err
	}
	return r.entry.ReadAt(p, offset)
}

func (r *decoded) Slice(offset, length int64) ([]byte, error) {
	if err := r.origin.Check(); err != nil {
		return nil, err
	}
	return r.entry.Slice(offset, length)
}
