package values

import (
	"context"

	"tensorfs/internal/array"
)

// cursor reads a range of elements one by one. They mean nothing once err is set.
type cursor[T number] struct {
	ctx          context.Context
	from         *array.Reader
	first, end   int64 // the range that is not yet read
	buffer, rest []T
	err          error
}

func newCursor[T number](ctx context.Context, from *array.Reader, first, count int64) *cursor[T] {
	return &cursor[T]{ctx: ctx, from: from, first: first, end: first + count}
}

// next must not be called past the end of the range.
func (c *cursor[T]) next() T {
	if len(c.rest) == 0 {
		c.refill()
	}
	element := c.rest[0]
	c.rest = c.rest[1:]
	return element
}

func (c *cursor[T]) refill() {
	count := min(c.end-c.first, 16<<10)
	if c.buffer == nil {
		c.buffer = make([]T, count)
	}
	c.rest = c.buffer[:count]
	if err := array.Elements(c.ctx, c.from, c.rest, c.first); err != nil {
		c.err = err
	}
	c.first += count
}

// lastIndex returns the index, in its part, of the element that next gave last.
func (c *cursor[T]) lastIndex() int64 { return c.first - int64(len(c.rest)) - 1 }
