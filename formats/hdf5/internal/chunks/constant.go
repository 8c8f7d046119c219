package chunks

import (
	"fmt"
	"io"

	"tensorfs/formats/tensor"
)

// Constant returns the step that ignores its input and gives size bytes of fill, repeated, or of zeros if it is empty.
func Constant(size int64, fill []byte) tensor.Step { return constant{size, fill} }

type constant struct {
	size int64
	fill []byte
}

func (c constant) Name() string { return "fill" }
func (c constant) Key() string  { return fmt.Sprintf("fill(%d,%x)", c.size, c.fill) }
func (c constant) Size() int64  { return c.size }

func (c constant) Decode(dst io.WriterAt, _ *io.SectionReader) error {
	width := int64(max(len(c.fill), 1))
	piece := make([]byte, min(c.size, ceilDiv(pieceBytes, width)*width))
	repeat(piece, c.fill)
	for at := int64(0); at < c.size; at += int64(len(piece)) {
		if _, err := dst.WriteAt(piece[:min(int64(len(piece)), c.size-at)], at); err != nil {
			return err
		}
	}
	return nil
}

func repeat(p, fill []byte) {
	if len(fill) == 0 {
		clear(p)
		return
	}
	for n := copy(p, fill); n < len(p); {
		n += copy(p[n:], p[:n])
	}
}
