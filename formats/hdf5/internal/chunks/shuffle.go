package chunks

import (
	"encoding/binary"
	"io"
	"slices"
)

// unshuffler undoes the shuffle filter. That stores the first byte of every element, then the second, and so on, each
// group forming a plane. Bytes that make no whole element come last. Data that is too large to hold in memory is read
// with one cursor in each plane.
type unshuffler struct {
	cursors     []io.Reader // the last one goes on to the end
	width       int64       // of an element, in bytes
	remaining   int64       // the elements that are yet to be read
	tail        int64       // the bytes after the last whole element
	batch       int64       // elements at a time
	planes, out []byte
	ready       []byte
	err         error
}

func (u *unshuffler) reset(open func() (io.Reader, error), size, width, maxBytes int64) error {
	*u = unshuffler{
		cursors: u.cursors[:0], planes: u.planes, out: u.out,
		width: width, remaining: size / width, tail: size % width, batch: size / width,
	}
	cursors := int64(1)
	if size > maxBytes {
		if err := maxShuffledWidth.Check(uint64(width)); err != nil {
			return err
		}
		cursors = width
		u.batch = ceilDiv(min(maxBytes, pieceBytes), width)
	}
	for plane := range cursors {
		r, err := open()
		if err == nil && plane > 0 {
			_, err = io.CopyN(io.Discard, r, plane*u.remaining)
		}
		if err != nil {
			return err
		}
		u.cursors = append(u.cursors, r)
	}
	return nil
}

func (u *unshuffler) Read(p []byte) (int, error) {
	if len(u.ready) == 0 && u.err == nil {
		u.err = u.refill()
	}
	if len(u.ready) == 0 {
		return 0, u.err
	}
	n := copy(p, u.ready)
	u.ready = u.ready[n:]
	return n, nil
}

func (u *unshuffler) refill() error {
	if u.remaining == 0 {
		last, tail := u.cursors[len(u.cursors)-1], make([]byte, u.tail)
		if err := fill(last, tail); err != nil {
			return err
		}
		if err := expectEnd(last); err != nil {
			return err
		}
		u.ready = tail
		return io.EOF
	}
	count := min(u.remaining, u.batch)
	size := int(count * u.width)
	u.planes = slices.Grow(u.planes[:0], size)[:size]
	u.out = slices.Grow(u.out[:0], size)[:size]
	share := size / len(u.cursors)
	for i, r := range u.cursors {
		if err := fill(r, u.planes[i*share:][:share]); err != nil {
			return err
		}
	}
	interleave(u.out, u.planes, int(u.width))
	u.remaining -= count
	u.ready = u.out
	return nil
}

// fill is like io.ReadFull, but reports io.EOF as io.ErrUnexpectedEOF, so that it is not mistaken for a proper end.
func fill(r io.Reader, p []byte) error {
	_, err := io.ReadFull(r, p)
	if err == io.EOF {
		return io.ErrUnexpectedEOF
	}
	return err
}

func interleave(out, planes []byte, width int) {
	count, plane := len(planes)/width, 0
	for ; plane+4 <= width; plane += 4 {
		from := planes[plane*count:]
		a := from[:count]
		b := from[count:][:count]
		c := from[2*count:][:count]
		d := from[3*count:][:count]
		for i := range a {
			at := i*width + plane
			binary.LittleEndian.PutUint32(out[at:at+4], uint32(a[i])|uint32(b[i])<<8|uint32(c[i])<<16|uint32(d[i])<<24)
		}
	}
	for ; plane < width; plane++ {
		for i, b := range planes[plane*count:][:count] {
			out[i*width+plane] = b
		}
	}
}
