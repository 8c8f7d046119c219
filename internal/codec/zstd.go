package codec

import (
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/zstd"

	"tensorfs/formats/tensor"
	"tensorfs/internal/limit"
)

// Zstd returns the step that decompresses a zstd stream of size bytes.
func Zstd(size int64) tensor.Step { return zstdStep(size) }

type zstdStep int64

func (s zstdStep) Name() string { return "zstd" }
func (s zstdStep) Key() string  { return fmt.Sprintf("zstd(%d)", s) }
func (s zstdStep) Size() int64  { return int64(s) }

func (s zstdStep) Decode(dst io.WriterAt, src *io.SectionReader) error {
	return decompress("zstd", dst, src, s.Size(), func(w io.Writer, r io.Reader) error {
		_, err := copyZstd(w, r)
		return err
	})
}

// ZstdSize decodes a stream to learn a length that its file does not declare.
func ZstdSize(src *io.SectionReader) (size int64, err error) {
	err = consume("zstd", src, func(r io.Reader) (err error) {
		size, err = copyZstd(io.Discard, r)
		return err
	})
	return size, err
}

var zstdDecoders sync.Pool

func copyZstd(w io.Writer, r io.Reader) (int64, error) {
	decoder, _ := zstdDecoders.Get().(*zstd.Decoder)
	if decoder == nil {
		// Without goroutines of its own, a decoder can be dropped by the pool unclosed.
		// Saving memory would have it move its whole window after each MiB.
		var err error
		decoder, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(false),
			zstd.WithDecoderMaxWindow(uint64(limit.ZstdWindow.Max)))
		if err != nil {
			return 0, err
		}
	}
	defer zstdDecoders.Put(decoder)
	if err := decoder.Reset(r); err != nil {
		return 0, err
	}
	n, err := decoder.WriteTo(w)
	if errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		err = fmt.Errorf("%w (the limit is %d %s)", err, limit.ZstdWindow.Max, limit.ZstdWindow.Unit)
	}
	return n, err
}
