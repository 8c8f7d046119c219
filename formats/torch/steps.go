package torch

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

const chunkSize = 256 << 10

// negate resolves the conj and neg flags. It changes the sign of one number in
// every period bytes, or of all.
type negate struct {
	size, width   int64
	first, period int64
	integer       bool
}

// negation reports false for a type that torch cannot negate.
func negation(e *element, size int64, conj, neg bool) (tensor.Step, bool) {
	width := e.width / e.numbers
	step := negate{size: size, width: width, period: width}
	if e.numbers == 2 {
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
	buffer := make([]byte, min(s.size, chunkSize))
	for offset := int64(0); offset < s.size; offset += chunkSize {
		chunk := buffer[:min(chunkSize, s.size-offset)]
		if n, err := src.ReadAt(chunk, offset); n < len(chunk) {
			return err
		}
		for group := range slices.Chunk(chunk, int(s.period)) {
			s.flip(group[s.first:][:s.width])
		}
		if _, err := dst.WriteAt(chunk, offset); err != nil {
			return err
		}
	}
	return nil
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

// latin1 gives so many bytes from text that has a character for each, as pickle's protocol 2 spells them.
type latin1 int64

func (s latin1) Name() string { return "latin1" }
func (s latin1) Key() string  { return fmt.Sprintf("latin1(%d)", int64(s)) }
func (s latin1) Size() int64  { return int64(s) }

func (s latin1) Decode(dst io.WriterAt, src *io.SectionReader) error {
	buffer := int(min(src.Size(), chunkSize))
	in, out := bufio.NewReaderSize(src, buffer), bufio.NewWriterSize(io.NewOffsetWriter(dst, 0), buffer)
	for left := s.Size(); ; left-- {
		character, _, err := in.ReadRune()
		ended := errors.Is(err, io.EOF)
		switch {
		case err != nil && !ended:
			return err
		case ended != (left == 0) || character > 0xff:
			return fault.Corrupt("the array's text does not spell %d bytes", s.Size())
		case ended:
			return out.Flush()
		}
		if err := out.WriteByte(byte(character)); err != nil {
			return err
		}
	}
}
