package content

import (
	"io"
	"os"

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

// Stored returns a part's stored bytes, unchecked, for hints about a part that need not be open.
func Stored(part *tensor.Part) Slicer { return storedOf(part) }

// PieceEnd returns how far r can be read on from the byte at offset without opening another tensor.
func PieceEnd(r Reader, offset int64) int64 {
	if pieces, ok := r.(interface{ PieceEnd(int64) int64 }); ok {
		return pieces.PieceEnd(offset)
	}
	return r.Size()
}

// A Slicer is a Reader that may have its bytes in a mapping.
type Slicer interface {
	// Slice returns bytes that lie within Size without copying them, or nil if
	// it cannot. They are valid until Close, and only for the kernel to read:
	// see [source.Mapping].
	Slice(offset, length int64) ([]byte, error)
	// Warm is [source.Mapping.Warm].
	Warm(offset, length int64)
	// Pull is [source.Mapping.Pull].
	Pull(offset, length int64)
}

// An Entry is a Reader whose bytes are all of one file of the cache.
type Entry interface {
	// File is valid until Close. It is nil if every read is to be checked.
	File() *os.File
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

func (r *stored) Pull(offset, length int64) { r.file.Pull(r.offset+offset, length) }

func (r *stored) Close() error { return nil }

// decoded reads a cache entry. Its bytes would stay right after the source
// changed, but a model must not be half readable, so it fails like the rest.
type decoded struct {
	*entry
	origin source.File
}

func (r *decoded) Warm(offset, length int64) { r.mapping.Warm(offset, length) }

func (r *decoded) Pull(offset, length int64) { r.mapping.Pull(offset, length) }

func (r *decoded) File() *os.File {
	if !r.owner.mapped {
		return nil
	}
	return r.mapping.File
}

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
