// Package payload checks and copies the arrays that the writers are given.
package payload

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault/limit"
)

// Check returns an error that matches [fs.ErrInvalid] unless the array's size agrees with its type and shape.
func Check(a *tensor.Array) error {
	_, known := a.DType.Block()
	size, fits := a.DType.Size(a.Shape)
	switch _, valid := a.Shape.Elements(); {
	case a.Open == nil || a.Size < 0:
		return fmt.Errorf("%w: it has no data", fs.ErrInvalid)
	case !valid || known && !fits:
		return fmt.Errorf("%w: the shape %v is negative or overflows", fs.ErrInvalid, a.Shape)
	case known && size != a.Size:
		return fmt.Errorf("%w: it has %d bytes, but %s %v takes %d", fs.ErrInvalid, a.Size, a.DType, a.Shape, size)
	}
	return limit.Rank.Check(uint64(len(a.Shape)))
}

var buffers = sync.Pool{New: func() any { return new([1 << 20]byte) }}

// Copy writes the array's bytes to w, and fails if its stream is shorter or longer than its size.
func Copy(w io.Writer, a *tensor.Array) error {
	stream, err := a.Open()
	if err != nil {
		return err
	}
	defer stream.Close()
	buffer := buffers.Get().(*[1 << 20]byte)
	defer buffers.Put(buffer)
	// The wrapper hides w's ReadFrom, which would make CopyBuffer ignore the buffer.
	n, err := io.CopyBuffer(struct{ io.Writer }{w}, io.LimitReader(stream, a.Size), buffer[:])
	if err != nil {
		return err
	}
	if n < a.Size {
		return fmt.Errorf("%w: its stream ends after %d of %d bytes", fs.ErrInvalid, n, a.Size)
	}
	if _, err = io.ReadFull(stream, buffer[:1]); err == nil {
		return fmt.Errorf("%w: its stream has more than %d bytes", fs.ErrInvalid, a.Size)
	} else if !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// Counter counts what is written through it.
type Counter struct {
	io.Writer
	N int64
}

func (c *Counter) Write(p []byte) (int, error) {
	n, err := c.Writer.Write(p)
	c.N += int64(n)
	return n, err
}
