package array

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"unsafe"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

// opened is the state of an open array; each constructor has its own kind.
// It is asked only for bytes that lie within the array.
type opened interface {
	read(ctx context.Context, p []byte, offset int64) error
	io.Closer
}

// A mapper is an [opened] that may have its bytes in a mapping.
type mapper interface {
	mappedRange(ctx context.Context, offset, length int64) ([]byte, error)
}

// A Reader is an open array. It is safe for concurrent use until Close.
type Reader struct {
	*Array
	opened
}

// Open checks and decodes what a is made of.
func (s *Store) Open(ctx context.Context, a *Array) (*Reader, error) {
	if a.Err != nil {
		return nil, a.Err
	}
	inner, err := a.open(ctx, s)
	if err != nil {
		return nil, err
	}
	return &Reader{a, inner}, nil
}

// Readers are several open arrays.
type Readers []*Reader

// OpenAll opens all of the arrays, or none.
func (s *Store) OpenAll(ctx context.Context, arrays ...*Array) (Readers, error) {
	readers := make(Readers, len(arrays))
	for i, a := range arrays {
		var err error
		readers[i], err = s.Open(ctx, a)
		if err != nil {
			return nil, errors.Join(err, readers[:i].Close())
		}
	}
	return readers, nil
}

// Close closes each reader.
func (all Readers) Close() (err error) {
	for _, r := range all {
		err = errors.Join(err, r.Close())
	}
	return err
}

func (r *Reader) checkRange(offset, length int64) error {
	if offset < 0 || length > r.Size-offset {
		return fmt.Errorf("%d bytes at offset %d of %d: %w", length, offset, r.Size, fs.ErrInvalid)
	}
	return nil
}

// Read fills all of p with the bytes from offset.
func (r *Reader) Read(ctx context.Context, p []byte, offset int64) error {
	if err := r.checkRange(offset, int64(len(p))); err != nil || len(p) == 0 {
		return err
	}
	return r.read(ctx, p, offset)
}

// Recheck fails if the bytes just before end, which were read earlier, could no longer be: their file has changed.
func (r *Reader) Recheck(ctx context.Context, end int64) error {
	if r.inPieces { // it may have many files, and only a read finds those that matter here
		return r.Read(ctx, make([]byte, 1), end-1)
	}
	return r.sourceFiles().check()
}

// MappedRange returns bytes without copying them, or nil if they lie in no mapping. They are valid until
// Close, and only for the kernel to read: Go code would get SIGBUS once the file is cut.
func (r *Reader) MappedRange(ctx context.Context, offset, length int64) ([]byte, error) {
	mapping, isMapped := r.opened.(mapper)
	if err := r.checkRange(offset, length); err != nil || !isMapped || length == 0 {
		return nil, err
	}
	return mapping.mappedRange(ctx, offset, length)
}

// MappedRanges is [Reader.MappedRange] for bytes that lie in several pieces of [Assemble].
// It gives nil if that would take more than maxMappedRanges.
func (r *Reader) MappedRanges(ctx context.Context, offset, length int64) ([][]byte, error) {
	if err := r.checkRange(offset, length); err != nil || length == 0 || !r.inPieces {
		return nil, err
	}
	switch inner := r.opened.(type) {
	case *assembled:
		return inner.mappedRanges(ctx, offset, length)
	case *shifted:
		return inner.MappedRanges(ctx, inner.start+offset, length)
	case *prefixed:
		if start := int64(len(inner.header)); offset >= start {
			return inner.MappedRanges(ctx, offset-start, length)
		}
	case *joined:
		if i := PieceAt(inner.ends, offset); offset+length <= inner.ends[i] {
			return inner.mappedRangesOf(ctx, i, inner.piece, offset-startOf(inner.ends, i), length)
		}
	}
	return nil, nil
}

// File returns the file of the cache that holds just these bytes, valid until Close.
// It is nil if there is none, or if every read is to be checked.
func (r *Reader) File() *os.File {
	if e, isEntry := r.opened.(*cacheEntry); isEntry {
		return e.wholeFile()
	}
	return nil
}

// Section returns a reader of all bytes, for code that takes no context.
func (r *Reader) Section(ctx context.Context) *io.SectionReader {
	return io.NewSectionReader(boundReader{ctx, r}, 0, r.Size)
}

type boundReader struct {
	ctx    context.Context
	reader *Reader
}

func (b boundReader) ReadAt(p []byte, offset int64) (int, error) {
	if b.ctx.Err() != nil { // a long copy from a fast source never waits, and so would never notice ctx
		return 0, context.Cause(b.ctx)
	}
	if err := b.reader.Read(b.ctx, p, offset); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Elements fills dst with the elements from first on, of an array whose elements are as wide as T.
// Like the rest of tensorfs, it takes the machine to be little-endian.
func Elements[T tensor.Number](ctx context.Context, r *Reader, dst []T, first int64) error {
	return r.Read(ctx, bytesOf(dst), first*widthOf[T]())
}

func widthOf[T tensor.Number]() int64 { return int64(unsafe.Sizeof(*new(T))) }

func bytesOf[T tensor.Number](elements []T) []byte {
	start := unsafe.Pointer(unsafe.SliceData(elements))
	return unsafe.Slice((*byte)(start), int64(len(elements))*widthOf[T]())
}

// elementsOf returns data as elements, or nil if it is too short or misaligned for a T.
func elementsOf[T tensor.Number](data []byte) []T {
	start := unsafe.Pointer(unsafe.SliceData(data))
	if int64(len(data)) < widthOf[T]() || uintptr(start)%unsafe.Alignof(*new(T)) != 0 {
		return nil
	}
	return unsafe.Slice((*T)(start), int64(len(data))/widthOf[T]())
}

// MappedElements returns all elements without copying them, or nil if they are not stored raw and aligned.
// They are valid until the array's file closes.
func MappedElements[T tensor.Number](ctx context.Context, r *Reader) []T {
	if !r.mapped {
		return nil
	}
	data, _ := r.MappedRange(ctx, 0, r.Size) // a read will meet the error again
	return elementsOf[T](data)
}

// ReadAll returns the bytes of an array that holds settings, not weights. It refuses more than maxSize.
func (s *Store) ReadAll(ctx context.Context, a *Array, maxSize int64) ([]byte, error) {
	if a.Err == nil && a.Size > maxSize {
		return nil, fault.Unsupported("%d bytes, over the limit of %d", a.Size, maxSize)
	}
	r, err := s.Open(ctx, a)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data := make([]byte, a.Size)
	return data, r.Read(ctx, data, 0)
}

// isMaterialised reports whether all bytes exist already, in a source, the cache or memory.
// A read then only copies them, and so never waits for a decoder or a band.
func (r *Reader) isMaterialised() bool {
	switch inner := r.opened.(type) {
	case *Reader: // what a deferred array turned out to be
		return inner.isMaterialised()
	case *shifted:
		return inner.isMaterialised()
	case *storedRange, *cacheEntry, *inMemory:
		return true
	}
	return false
}

// mappingOutlivesClose reports whether mapped ranges stay valid after Close. Those of a source do,
// and those of a cache entry do not.
func (r *Reader) mappingOutlivesClose() bool {
	switch inner := r.opened.(type) {
	case *Reader: // what a deferred array turned out to be
		return inner.mappingOutlivesClose()
	case *shifted:
		return inner.mappingOutlivesClose()
	case *joined, *assembled:
		return true
	}
	return r.mapped
}

// mappedRange makes a Reader a [mapper], since opening a [Deferred] array gives another Reader.
func (r *Reader) mappedRange(ctx context.Context, offset, length int64) ([]byte, error) {
	return r.MappedRange(ctx, offset, length)
}
