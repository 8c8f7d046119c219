// Package codec holds the decoding steps that more than one format needs.
// Each works in bounded memory, whatever the size of its output.
package codec

import (
	"bufio"
	"errors"
	"io"
	"sync"

	"tensorfs/internal/fault"
)

const bufferSize = 256 << 10

// readers have small buffers, so that most of a zstd block bypasses the buffer and is not copied.
var readers = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, 16<<10) }}

// input records a failed read, which a decompressor would otherwise report as damaged data.
type input struct {
	io.Reader
	err error
}

func (r *input) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		r.err = err
	}
	return n, err
}

// ErrLonger starts the error for data that decodes to too many bytes.
var ErrLonger = errors.New("the data decodes to more than")

// output records a failed write, and refuses more than the declared size.
type output struct {
	io.Writer
	size, written int64
	err           error
}

func (w *output) Write(p []byte) (n int, err error) {
	if int64(len(p)) > w.size-w.written {
		w.err = fault.Corrupt("%w its declared %d bytes", ErrLonger, w.size)
		return 0, w.err
	}
	n, w.err = w.Writer.Write(p)
	w.written += int64(n)
	return n, w.err
}

// decompress runs a decompressor that must give exactly size bytes.
func decompress(name string, dst io.WriterAt, src io.Reader, size int64, run func(io.Writer, io.Reader) error) error {
	out := &output{Writer: io.NewOffsetWriter(dst, 0), size: size}
	err := consume(name, src, func(r io.Reader) error { return run(out, r) })
	switch {
	case out.err != nil:
		return out.err
	case err == nil && out.written != size:
		return fault.Corrupt("the %s data decodes to %d bytes, not its declared %d", name, out.written, size)
	}
	return err
}

// consume gives run a buffered src, and tells a failed read from damaged data.
func consume(name string, src io.Reader, run func(io.Reader) error) (err error) {
	defer fault.Contain("the "+name+" decoder", &err)
	in := &input{Reader: src}
	buffered := readers.Get().(*bufio.Reader)
	buffered.Reset(in)
	defer readers.Put(buffered)
	defer buffered.Reset(nil)

	err = run(buffered)
	switch {
	case in.err != nil:
		return in.err
	case err != nil:
		return fault.Corrupt("broken %s data: %w", name, err)
	}
	return nil
}

// readAt fills p. An input that ends early is damaged: its length was declared.
func readAt(src io.ReaderAt, p []byte, offset int64) error {
	n, err := src.ReadAt(p, offset)
	switch {
	case n == len(p):
		return nil
	case errors.Is(err, io.EOF):
		return fault.Corrupt("the stored data ends before byte %d", offset+int64(len(p)))
	}
	return err
}
