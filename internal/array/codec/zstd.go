package codec

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/zstd"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault/limit"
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

// ZstdUpTo decodes a stream whose length is not declared, and returns that length.
// Past maxSize bytes it fails with [ErrLonger].
func ZstdUpTo(dst io.WriterAt, src *io.SectionReader, maxSize int64) (int64, error) {
	out := &output{Writer: io.NewOffsetWriter(dst, 0), size: maxSize}
	err := consume("zstd", src, func(r io.Reader) error {
		_, err := copyZstd(out, r)
		return err
	})
	return out.written, cmp.Or(out.err, err)
}

// NewZstdDecoder returns a decoder of streams whose window is at most window bytes.
// It has no goroutines of its own, so it can be dropped unclosed.
func NewZstdDecoder(window int64) (*zstd.Decoder, error) {
	// In its low-memory mode, the decoder would move its whole window after each MiB.
	return zstd.NewReader(nil,
		zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(false), zstd.WithDecoderMaxWindow(uint64(window)))
}

// IsOverZstdWindow reports whether a decoder refused a stream for the size of its window.
func IsOverZstdWindow(err error) bool {
	return errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded)
}

var zstdDecoders sync.Pool

func copyZstd(w io.Writer, r io.Reader) (int64, error) {
	decoder, _ := zstdDecoders.Get().(*zstd.Decoder)
	if decoder == nil {
		var err error
		if decoder, err = NewZstdDecoder(limit.ZstdWindow.Max); err != nil {
			return 0, err
		}
	}
	defer zstdDecoders.Put(decoder)
	if err := decoder.Reset(r); err != nil {
		return 0, err
	}
	n, err := decoder.WriteTo(w)
	if IsOverZstdWindow(err) {
		err = fmt.Errorf("%w (the limit is %d %s)", err, limit.ZstdWindow.Max, limit.ZstdWindow.Unit)
	}
	return n, err
}
