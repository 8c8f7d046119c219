package stream

import (
	"cmp"
	"context"
	"iter"
	"runtime"

	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/memory"
)

// A segment is the next bytes of an array, or the error of opening it.
type segment struct {
	reader         *array.Reader
	offset, length int64
	chunk          *chunk // or nil, if the writer is to read the bytes itself
	isLast         bool   // of its array
	err            error
}

// Copy gives write the bytes of the arrays, in order. Those that are computed or decoded are made on all cores,
// ahead of write and across the ends of arrays. It returns how many arrays were written whole.
func Copy(
	ctx context.Context, store *array.Store, arrays iter.Seq[*array.Array], write func([]byte) error,
) (whole int, err error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	work := scheduler{budget: memory.Shared}
	defer work.running.Wait()

	// Besides those in the queue, one chunk waits to enter it, and the writer waits for another.
	maxQueued := int(work.budget.MaxReadahead()/ChunkSize) - 2
	queue := make(chan segment, min(2*runtime.GOMAXPROCS(0)+2, maxQueued))
	go func() {
		defer close(queue)
		panicked := fault.Catch("a copy", func() error {
			for a := range arrays {
				if !work.enqueue(ctx, store, a, queue) {
					break
				}
			}
			return nil
		})
		if panicked != nil {
			queue <- segment{err: panicked}
		}
	}()

	spare := buffers.Get().(*[ChunkSize]byte)
	defer buffers.Put(spare)
	for s := range queue { // to its end, so that every reader gets closed
		if s.chunk != nil {
			<-s.chunk.done
			s.chunk.handOver()
		}
		if err == nil {
			err = s.deliver(ctx, spare[:], write)
		}
		if err != nil {
			stop(err)
		} else if s.isLast {
			whole++
		}
		s.close()
	}
	return whole, err
}

// enqueue opens an array and queues its segments. It reports whether to go on; if not, the last segment has an error.
func (s *scheduler) enqueue(ctx context.Context, store *array.Store, a *array.Array, queue chan<- segment) bool {
	reader, err := store.Open(ctx, a)
	for offset := int64(0); ; offset += ChunkSize {
		if err = cmp.Or(err, context.Cause(ctx)); err != nil {
			queue <- segment{reader: reader, isLast: true, err: err}
			return false
		}
		if a.IsMapped() { // stored bytes are quickest read by the core that writes them
			queue <- segment{reader: reader, length: a.Size, isLast: true}
			return true
		}
		length := min(a.Size-offset, ChunkSize)
		next := segment{reader: reader, offset: offset, length: length, isLast: offset+length == a.Size}
		next.chunk = s.start(ctx, reader, offset, length)
		queue <- next
		if next.isLast {
			return true
		}
	}
}

// deliver writes the segment. One that has no chunk is read through spare.
func (s *segment) deliver(ctx context.Context, spare []byte, write func([]byte) error) error {
	if err := cmp.Or(context.Cause(ctx), s.err); err != nil {
		return err
	}
	if s.chunk != nil {
		if s.chunk.err != nil {
			return s.chunk.err
		}
		return write(s.chunk.data())
	}
	for done := int64(0); done < s.length; done += ChunkSize {
		data := spare[:min(s.length-done, ChunkSize)]
		readErr := read(ctx, s.reader, data, s.offset+done)
		if err := cmp.Or(context.Cause(ctx), readErr); err != nil {
			return err
		}
		if err := write(data); err != nil {
			return err
		}
	}
	return nil
}

func (s *segment) close() {
	if s.chunk != nil {
		s.chunk.release()
	}
	if s.isLast && s.reader != nil {
		s.reader.Close()
	}
}
