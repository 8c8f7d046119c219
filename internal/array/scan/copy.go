package scan

import (
	"cmp"
	"context"
	"iter"
	"runtime"
	"sync"

	"tensorfs/internal/array"
	"tensorfs/internal/fault"
)

const (
	// copyBytes makes the cost of a system call, and of starting a goroutine, small.
	copyBytes = 1 << 20
	// mostAhead bounds memory. So many cores compute far more than one writer takes.
	mostAhead = 48
)

var copyBuffers = sync.Pool{New: func() any { return new([copyBytes]byte) }}

// A stretch is the next bytes of an array, or the error of opening it.
// Stored bytes are quicker read by the core that writes them, so such an array is one stretch, with no buffer.
type stretch struct {
	reader         *array.Reader
	offset, length int64
	isLast         bool

	filling sync.WaitGroup
	buffer  *[copyBytes]byte
	err     error
}

// Copy gives write the bytes of the arrays, in order. Those that are computed or decoded are made on all cores,
// ahead of write and across the ends of arrays. It returns how many arrays were written whole.
func Copy(ctx context.Context, store *array.Store, arrays iter.Seq[*array.Array], write func([]byte) error) (whole int, err error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	queue := make(chan *stretch, min(2*runtime.GOMAXPROCS(0)+2, mostAhead))
	go func() {
		defer close(queue)
		for a := range arrays {
			if !enqueue(ctx, store, a, queue) {
				return
			}
		}
	}()
	own := copyBuffers.Get().(*[copyBytes]byte)
	defer copyBuffers.Put(own)
	for s := range queue { // to its end, so that nothing reads once Copy has returned
		if s.filling.Wait(); err == nil {
			if err = s.deliver(ctx, own[:], write); err != nil {
				stop(err)
			} else if s.isLast {
				whole++
			}
		}
		if s.buffer != nil {
			copyBuffers.Put(s.buffer)
		}
		if s.isLast && s.reader != nil {
			s.reader.Close()
		}
	}
	return whole, err
}

// enqueue reports whether to go on. If not, the last stretch that it has queued fails.
func enqueue(ctx context.Context, store *array.Store, a *array.Array, queue chan<- *stretch) bool {
	reader, err := store.Open(ctx, a)
	for offset := int64(0); ; offset += copyBytes {
		if err == nil {
			err = context.Cause(ctx)
		}
		if err != nil {
			queue <- &stretch{reader: reader, isLast: true, err: err}
			return false
		}
		if a.IsMapped() {
			queue <- &stretch{reader: reader, length: a.Size, isLast: true}
			return true
		}
		isLast := a.Size-offset <= copyBytes
		s := &stretch{reader: reader, offset: offset, length: min(a.Size-offset, copyBytes), isLast: isLast}
		s.filling.Go(func() { s.fill(ctx) })
		if queue <- s; isLast {
			return true
		}
	}
}

func (s *stretch) fill(ctx context.Context) {
	s.buffer = copyBuffers.Get().(*[copyBytes]byte)
	s.err = s.read(ctx, s.buffer[:s.length], s.offset)
}

func (s *stretch) read(ctx context.Context, p []byte, offset int64) (err error) {
	defer fault.Contain("a copy", &err)
	return s.reader.Read(ctx, p, offset)
}

// deliver writes the stretch. One that has no buffer is read through spare.
func (s *stretch) deliver(ctx context.Context, spare []byte, write func([]byte) error) error {
	if err := cmp.Or(context.Cause(ctx), s.err); err != nil {
		return err
	}
	if s.buffer != nil {
		return write(s.buffer[:s.length])
	}
	for offset := int64(0); offset < s.length; offset += copyBytes {
		next := spare[:min(s.length-offset, copyBytes)]
		err := s.read(ctx, next, offset)
		if err = cmp.Or(context.Cause(ctx), err); err == nil {
			err = write(next)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
