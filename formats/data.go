package formats

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"runtime"
	"sync"
	"unsafe"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
	"tensorfs/internal/parallel"
	"tensorfs/internal/sys"
)

// Reader reads a tensor's little-endian, C-order bytes at any offset. It is safe for concurrent use.
type Reader struct {
	mu     sync.RWMutex
	data   *array.Reader // nil once closed
	tensor *Tensor
}

// Open checks and decodes a dense tensor or a part, without holding it in memory.
// The caller closes the reader, before the model.
func (t *Tensor) Open() (*Reader, error) {
	part, err := t.data()
	if err != nil {
		return nil, err
	}
	data, err := t.model.Store().Open(context.Background(), array.Of(part))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", t.label(), err) // err names the file
	}
	return &Reader{data: data, tensor: t}, nil
}

// Size returns the number of bytes.
func (r *Reader) Size() int64 { return r.tensor.Size() }

// ReadAt implements [io.ReaderAt].
func (r *Reader) ReadAt(p []byte, offset int64) (int, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	switch {
	case r.data == nil:
		return 0, r.tensor.fail(fs.ErrClosed)
	case offset < 0:
		return 0, r.tensor.fail(fmt.Errorf("the offset %d: %w", offset, fs.ErrInvalid))
	}
	n, err := r.data.Section(context.Background()).ReadAt(p, offset)
	if errors.Is(err, io.EOF) && offset+int64(n) >= r.Size() {
		return n, io.EOF // callers compare it with ==
	}
	return n, r.tensor.fail(err)
}

// Close lets the cache drop what was decoded for this reader.
func (r *Reader) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	data := r.data
	r.data = nil
	if data == nil {
		return fs.ErrClosed
	}
	return data.Close()
}

// Array returns a dense tensor or a part for a writer, which streams it. The model must stay open until then.
func (t *Tensor) Array() tensor.Array {
	return tensor.Array{DType: t.DType(), Shape: t.Shape(), Size: t.Size(), Open: func() (io.ReadCloser, error) {
		reader, err := t.Open()
		if err != nil {
			return nil, err
		}
		return struct {
			io.Reader
			io.Closer
		}{io.NewSectionReader(reader, 0, reader.Size()), reader}, nil
	}}
}

// Bytes returns the little-endian, C-order bytes of a dense tensor or a part.
// It makes no copy if they are stored raw; see the package's comment.
func (t *Tensor) Bytes() ([]byte, error) { return loadAs[byte](t) }

// Slice returns the elements of a dense tensor or a part whose type is exactly T.
// It makes no copy if they are stored raw and aligned; see the package's comment.
func Slice[T tensor.Number](t *Tensor) ([]T, error) {
	if want := tensor.DTypeOf[T](); t.DType() != want {
		return nil, t.fail(fmt.Errorf("%w: it is %s, not %s", ErrType, t.DType(), want))
	}
	return loadAs[T](t)
}

func loadAs[T tensor.Number](t *Tensor) ([]T, error) {
	part, err := t.data()
	if err != nil {
		return nil, err
	}
	return elements[T](t, array.Of(part))
}

// elements returns all of a, which is made from t.
func elements[T tensor.Number](t *Tensor, a *array.Array) ([]T, error) {
	ctx := context.Background()
	count := a.Size / int64(unsafe.Sizeof(*new(T)))
	tooLarge := checkFitsMemory[T](count)
	if tooLarge != nil && !a.IsMapped() { // before decoding fills the disk
		return nil, t.fail(tooLarge)
	}
	reader, err := t.model.Store().Open(ctx, a)
	if err != nil {
		return nil, t.fail(err)
	}
	defer reader.Close()
	if mapped := array.MappedElements[T](ctx, reader); len(mapped) > 0 {
		return mapped, nil
	}
	if tooLarge != nil {
		return nil, t.fail(tooLarge)
	}
	all := make([]T, count)
	if err := readInParallel(ctx, reader, all); err != nil {
		return nil, t.fail(err)
	}
	return all, nil
}

// readInParallel fills all with an array's elements, a piece at a time on each core.
func readInParallel[T tensor.Number](ctx context.Context, reader *array.Reader, all []T) error {
	const pieceElements = 256 << 10
	pieces := (len(all) + pieceElements - 1) / pieceElements
	return parallel.Each(pieces, runtime.GOMAXPROCS(0), func(i int) error {
		first := i * pieceElements
		end := min(first+pieceElements, len(all))
		return array.Elements(ctx, reader, all[first:end], int64(first))
	})
}

// Float32 returns the values of any real-valued tensor in C order: narrow types widened,
// wide ones rounded to nearest even, quantised ones dequantised and sparse ones made dense.
func (t *Tensor) Float32() ([]float32, error) {
	if values.IsComplex(t.record) {
		return nil, t.fail(fmt.Errorf("%w: it is %s, not real", ErrType, t.DType()))
	}
	return elements[float32](t, values.Float32(t.record))
}

// checkFitsMemory refuses what the machine cannot hold. A tiny file can claim a huge
// tensor, and a failed allocation would end the program.
func checkFitsMemory[T any](count int64) error {
	memory, err := sys.TotalMemory()
	if err != nil {
		return err
	}
	if uint64(count) > memory/uint64(unsafe.Sizeof(*new(T))) {
		return fault.Unsupported("its %d elements do not fit this machine's memory; read it in pieces", count)
	}
	return nil
}
