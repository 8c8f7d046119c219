package chunks

import (
	"encoding/binary"
	"io"
	"slices"
)

// unshuffler undoes the shuffle filter, which stores the first byte of every element, then the second, and so on,
// and last any bytes that make no whole element. Data too large to hold is read with a cursor in each of these planes.
type unshuffler struct {
	cursors           []io.Reader // the last one goes on to the end
	width, left, tail int64       // left counts elements
	batch             int64       // elements at a time
	planes, out       []byte
	ready             []byte
	err               error
}

func (u *unshuffler) reset(open func() (io.Reader, error), size, width, room int64) error {
	*u = unshuffler{
		cursors: u.cursors[:0], planes: u.planes, out: u.out,
		width: width, left: size / width, tail: size % width, batch: size / width,
	}
	cursors := int64(1)
	if size > room {
		if err := shuffledWidth.Check(uint64(width)); err != nil {
			return err
		}
		cursors, u.batch = width, ceilDiv(min(room, pieceBytes), width)
	}
	for plane := range cursors {
		r, err := open()
		if err == nil && plane > 0 {
			_, err = io.CopyN(io.Discard, r, plane*u.left)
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
	if u.left == 0 {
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
	count := min(u.left, u.batch)
	size := int(count * u.width)
	u.planes, u.out = slices.Grow(u.planes[:0], size)[:size], slices.Grow(u.out[:0], size)[:size]
	share := size / len(u.cursors)
	for i, r := range u.cursors {
		if err := fill(r, u.planes[i*share:][:share]); err != nil {
			return err
		}
	}
	interleave(u.out, u.planes, int(u.width))
	u.left, u.ready = u.left-count, u.out
	return nil
}

// fill is io.ReadFull for a reader in the middle of a pipeline, whose early end must not pass for a proper one.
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
		a, b, c, d := from[:count], from[count:][:count], from[2*count:][:count], from[3*count:][:count]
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
