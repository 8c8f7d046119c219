package codec

import (
	"fmt"
	"io"
	"slices"

	"tensorfs/formats/tensor"
)

// Swap returns the step that reverses each run of width bytes, making
// big-endian numbers little-endian. size is a multiple of width.
func Swap(size, width int64) tensor.Step { return swapStep{size, width} }

type swapStep struct{ size, width int64 }

func (s swapStep) Name() string { return "byteswap" }
func (s swapStep) Key() string  { return fmt.Sprintf("byteswap(%d,%d)", s.size, s.width) }
func (s swapStep) Size() int64  { return s.size }

func (s swapStep) Decode(dst io.WriterAt, src *io.SectionReader) error {
	return rewrite(dst, src, s.size, s.width, func(chunk []byte) {
		for number := range slices.Chunk(chunk, int(s.width)) {
			slices.Reverse(number)
		}
	})
}

// rewrite copies size bytes through edit, which gets whole units of width bytes.
func rewrite(dst io.WriterAt, src io.ReaderAt, size, width int64, edit func([]byte)) error {
	buffer := make([]byte, min(size, max(bufferSize/width, 1)*width))
	for offset := int64(0); offset < size; offset += int64(len(buffer)) {
		chunk := buffer[:min(int64(len(buffer)), size-offset)]
		if err := readAt(src, chunk, offset); err != nil {
			return err
		}
		edit(chunk)
		if _, err := dst.WriteAt(chunk, offset); err != nil {
			return err
		}
	}
	return nil
}
