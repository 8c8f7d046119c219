package chunks

import (
	"bufio"
	"errors"
	"io"
	"slices"
)

const lzfWindow = 1 << 13

// lzfReader decompresses LZF: a sequence of literal runs and of copies from recent output, with no header or end
// marker.
type lzfReader struct {
	src  *bufio.Reader
	out  []byte
	sent int // of out
	err  error
}

func (z *lzfReader) Read(p []byte) (int, error) {
	if z.sent == len(z.out) {
		z.out = slices.Delete(z.out, 0, max(len(z.out)-lzfWindow, 0))
		z.sent = len(z.out)
		for z.err == nil && len(z.out) < readBytes {
			z.err = z.instruction()
		}
	}
	if z.sent == len(z.out) {
		return 0, z.err
	}
	n := copy(p, z.out[z.sent:])
	z.sent += n
	return n, nil
}

func (z *lzfReader) instruction() error {
	control, err := z.src.ReadByte()
	if err != nil {
		return err
	}
	length, operands := int(control>>5), 1
	switch length {
	case 0:
		operands = int(control) + 1
	case 7:
		operands = 2
	}
	data, err := z.src.Peek(operands)
	if err == io.EOF {
		return io.ErrUnexpectedEOF
	}
	if err != nil {
		return err
	}
	if length == 0 {
		z.out = append(z.out, data...)
	} else {
		if length == 7 {
			length += int(data[0])
		}
		from := len(z.out) - int(control&0x1f)<<8 - int(data[operands-1]) - 1
		if from < 0 {
			return errors.New("its lzf data refers to bytes before its start")
		}
		for end := len(z.out) + length + 2; len(z.out) < end; {
			z.out = append(z.out, z.out[from:][:min(len(z.out)-from, end-len(z.out))]...)
		}
	}
	_, err = z.src.Discard(operands)
	return err
}
