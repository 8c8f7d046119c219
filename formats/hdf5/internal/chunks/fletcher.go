package chunks

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
)

const fletcherSize = 4

// fletcherReader passes on all but the last four bytes, and compares those with the Fletcher checksum of the rest.
type fletcherReader struct {
	src       *bufio.Reader
	low, high uint64
	odd       bool // the latest byte was the first of a big-endian word
	err       error
}

func (f *fletcherReader) Read(p []byte) (int, error) {
	if f.err != nil {
		return 0, f.err
	}
	ahead, err := f.src.Peek(fletcherSize + 1)
	switch {
	case err == nil:
		ahead, _ = f.src.Peek(f.src.Buffered())
		n := copy(p, ahead[:len(ahead)-fletcherSize])
		f.add(p[:n])
		return f.src.Discard(n)
	case err != io.EOF:
		f.err = err
	case len(ahead) < fletcherSize:
		f.err = io.ErrUnexpectedEOF
	default:
		f.err = f.compare(binary.LittleEndian.Uint32(ahead))
	}
	return 0, f.err
}

// add updates the sums. p is at most one buffer long, so they cannot overflow.
func (f *fletcherReader) add(p []byte) {
	low, high := f.low, f.high
	if f.odd && len(p) > 0 {
		low += uint64(p[0])
		high += low
		p, f.odd = p[1:], false
	}
	for ; len(p) >= 2; p = p[2:] {
		low += uint64(binary.BigEndian.Uint16(p))
		high += low
	}
	if len(p) == 1 {
		low += uint64(p[0]) << 8
		f.odd = true
	}
	f.low, f.high = fold(low), fold(high)
}

func (f *fletcherReader) compare(stored uint32) error {
	if f.odd {
		f.high = fold(f.high + f.low)
	}
	sum := uint32(f.high<<16 | f.low)
	// Before 1.6.3, the library swapped the bytes of each half on little-endian machines.
	if stored != sum && stored != sum&0x00ff00ff<<8|sum>>8&0x00ff00ff {
		return fmt.Errorf("fletcher32 mismatch: the data gives %08x, the file says %08x", sum, stored)
	}
	return io.EOF
}

func fold(sum uint64) uint64 {
	for sum > 0xffff {
		sum = sum&0xffff + sum>>16
	}
	return sum
}
