package pickle

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"

	"tensorfs/internal/fault"
)

const bufferSize = 16 << 10

// input reads operands. After its first failure it keeps that error and gives zeros.
type input struct {
	source    io.Reader
	buffer    *bufio.Reader
	pos, size int64
	err       error
}

func (in *input) fail(err error) {
	if err == io.EOF || err == io.ErrUnexpectedEOF { //nolint:errorlint // a broken connection wraps these
		err = fault.Truncated("its pickle breaks off at byte %d", in.pos)
	}
	if in.err == nil {
		in.err = err
	}
}

func (in *input) malformed(what string) {
	in.fail(fault.Malformed("its pickle has %s before byte %d", what, in.pos))
}

// take returns the next n bytes, which must fit the buffer. They are valid until the next read.
func (in *input) take(n int) []byte {
	data, err := in.buffer.Peek(n)
	if err != nil {
		in.fail(err)
		return make([]byte, n)
	}
	_, _ = in.buffer.Discard(n) // they are buffered
	in.pos += int64(n)
	return data
}

func (in *input) byte() byte {
	b, err := in.buffer.ReadByte()
	if err != nil {
		in.fail(err)
		return 0
	}
	in.pos++
	return b
}

func (in *input) uint(width int) uint64 {
	if width == 1 {
		return uint64(in.byte())
	}
	var padded [8]byte
	copy(padded[:], in.take(width))
	return binary.LittleEndian.Uint64(padded[:])
}

func (in *input) line() string {
	line, err := in.buffer.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		in.malformed("an endless line")
	} else if err != nil {
		in.fail(err)
	}
	if err != nil {
		return ""
	}
	in.pos += int64(len(line))
	return string(line[:len(line)-1])
}

// counted reads a length of width bytes and then the string. It skips the content of a long one.
func (in *input) counted(width int, kind StringKind) *String {
	length := in.uint(width)
	if length > uint64(max(in.size-in.pos, 0)) {
		in.fail(fault.Truncated("its pickle claims %d bytes at byte %d of %d", length, in.pos, in.size))
		return &String{}
	}
	s := &String{Offset: in.pos, Length: int64(length), Kind: kind}
	switch {
	case length <= bufferSize:
		s.Value = string(in.take(int(length)))
		return s
	case length <= MaxString:
		data := make([]byte, length)
		_, err := io.ReadFull(in.buffer, data)
		in.fail(err)
		s.Value = string(data)
	default:
		in.fail(in.skip(s.Length))
	}
	in.pos += s.Length
	return s
}

// skip skips n bytes, which must be more than the buffer holds.
func (in *input) skip(n int64) (err error) {
	if seeker, ok := in.source.(io.Seeker); ok {
		_, err = seeker.Seek(n-int64(in.buffer.Buffered()), io.SeekCurrent)
		in.buffer.Reset(in.source)
	} else {
		_, err = io.CopyN(io.Discard, in.buffer, n)
	}
	return err
}
