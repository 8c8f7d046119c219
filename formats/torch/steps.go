package torch

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/parse/pickle"
)

const chunkSize = 256 << 10

// rewrite reads the first size bytes of src in chunks, passes each through edit, and writes the results to dst in
// order.
func rewrite(dst io.WriterAt, src io.ReaderAt, size int64, edit func(chunk []byte) []byte) error {
	buffer, out := make([]byte, min(size, chunkSize)), io.NewOffsetWriter(dst, 0)
	for offset := int64(0); offset < size; offset += chunkSize {
		chunk := buffer[:min(chunkSize, size-offset)]
		if n, err := src.ReadAt(chunk, offset); n < len(chunk) {
			return err
		}
		if _, err := out.Write(edit(chunk)); err != nil {
			return err
		}
	}
	return nil
}

// negate is the step that applies a tensor's lazy conj and neg flags. In every period bytes, it changes the sign of the
// number of width bytes that starts at first.
type negate struct {
	size, width   int64
	first, period int64
	integer       bool
}

// negation returns the step for those flags. It reports false for a type that torch cannot negate.
func negation(e *element, size int64, conj, neg bool) (tensor.Step, bool) {
	width := e.width / e.components
	step := negate{size: size, width: width, period: width}
	if e.components == 2 {
		if conj {
			step.period = e.width
		}
		if !neg {
			step.first = width
		}
		return step, true
	}
	switch e.dtype {
	case tensor.Float16, tensor.BFloat16, tensor.Float32, tensor.Float64:
		return step, true
	case tensor.Uint8, tensor.Int8, tensor.Int16, tensor.Int32, tensor.Int64:
		step.integer = true
		return step, true
	}
	return nil, false
}

func (s negate) Name() string { return "negate" }
func (s negate) Size() int64  { return s.size }

func (s negate) Key() string {
	return fmt.Sprintf("negate(%d,%d,%d,%d,%t)", s.size, s.width, s.first, s.period, s.integer)
}

func (s negate) Decode(dst io.WriterAt, src *io.SectionReader) error {
	return rewrite(dst, src, s.size, func(chunk []byte) []byte {
		for group := range slices.Chunk(chunk, int(s.period)) {
			s.flip(group[s.first:][:s.width])
		}
		return chunk
	})
}

func (s negate) flip(number []byte) {
	if !s.integer {
		number[len(number)-1] ^= 0x80
		return
	}
	carry := 1
	for i, b := range number {
		sum := int(^b) + carry
		number[i], carry = byte(sum), sum>>8
	}
}

// latin1 is the step that turns text into size bytes, one per character. Pickle's protocols 0 to 2 store bytes that
// way.
type latin1 struct {
	size    int64
	escaped bool // as in protocol 0; else the text is UTF-8
}

func (s latin1) Key() string { return fmt.Sprintf("%s(%d)", s.Name(), s.size) }
func (s latin1) Size() int64 { return s.size }

func (s latin1) Name() string {
	if s.escaped {
		return "unescape"
	}
	return "latin1"
}

func (s latin1) next(in *bufio.Reader) (rune, error) {
	if s.escaped {
		return pickle.ReadEscaped(in)
	}
	character, _, err := in.ReadRune()
	return character, err
}

func (s latin1) Decode(dst io.WriterAt, src *io.SectionReader) error {
	buffer := int(min(src.Size(), chunkSize))
	in := bufio.NewReaderSize(src, buffer)
	out := bufio.NewWriterSize(io.NewOffsetWriter(dst, 0), buffer)
	for left := s.size; ; left-- {
		character, err := s.next(in)
		ended := err == io.EOF //nolint:errorlint // a broken connection wraps it
		switch {
		case err != nil && !ended && !errors.Is(err, pickle.ErrEscape):
			return err
		case err != nil && !ended || ended != (left == 0) || character > 0xff:
			return fault.Corrupt("the array's text does not spell %d bytes", s.size)
		case ended:
			return out.Flush()
		}
		if err := out.WriteByte(byte(character)); err != nil {
			return err
		}
	}
}

// toBFloat16 is the step that rounds float32 to bfloat16, to nearest even. Its value is the size of the output.
type toBFloat16 int64

func (s toBFloat16) Name() string { return "bfloat16" }
func (s toBFloat16) Key() string  { return fmt.Sprintf("bfloat16(%d)", int64(s)) }
func (s toBFloat16) Size() int64  { return int64(s) }

func (s toBFloat16) Decode(dst io.WriterAt, src *io.SectionReader) error {
	const sign, infinity, quiet = 1 << 31, 0x7f80_0000, 0x0040_0000
	return rewrite(dst, src, 2*s.Size(), func(chunk []byte) []byte {
		for i := 0; i < len(chunk); i += 4 {
			bits := binary.LittleEndian.Uint32(chunk[i:])
			if bits&^sign > infinity { // rounding could make a NaN infinite
				bits |= quiet
			} else {
				bits += 0x7fff + bits>>16&1
			}
			binary.LittleEndian.PutUint16(chunk[i/2:], uint16(bits>>16))
		}
		return chunk[:len(chunk)/2]
	})
}
