package codec

import (
	"fmt"
	"hash/crc32"
	"io"

	"github.com/klauspost/compress/flate"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

// Deflate returns the step that inflates a zip member of total bytes, and keeps
// size of them, from offset. It checks all of them against crc, unless that is 0.
func Deflate(total int64, crc uint32, offset, size int64) tensor.Step {
	return deflateStep{total, offset, size, crc}
}

type deflateStep struct {
	total, offset, size int64
	crc                 uint32
}

func (s deflateStep) Name() string { return "deflate" }
func (s deflateStep) Size() int64  { return s.size }

func (s deflateStep) Key() string {
	return fmt.Sprintf("deflate(%d,%d,%d,%d)", s.total, s.crc, s.offset, s.size)
}

func (s deflateStep) Decode(dst io.WriterAt, src *io.SectionReader) error {
	sum := crc32.NewIEEE()
	err := decompress("deflate", window{dst, s.offset, s.size}, src, s.total, func(w io.Writer, r io.Reader) error {
		_, err := io.Copy(io.MultiWriter(w, sum), flate.NewReader(r))
		return err
	})
	if err == nil && s.crc != 0 && sum.Sum32() != s.crc {
		return fault.Corrupt("crc32 mismatch: the data gives %08x, the archive says %08x", sum.Sum32(), s.crc)
	}
	return err
}

// window passes on the size bytes from offset, and drops the rest.
type window struct {
	dst          io.WriterAt
	offset, size int64
}

func (w window) WriteAt(p []byte, at int64) (int, error) {
	if start, end := max(at, w.offset), min(at+int64(len(p)), w.offset+w.size); start < end {
		if _, err := w.dst.WriteAt(p[start-at:end-at], start-w.offset); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}
