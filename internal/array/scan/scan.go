// Package scan goes through tensors on all cores, for the commands that summarise, compare or check them.
//
// An array is cut into stripes by its size alone, and their results come in order, so sums are the same on any machine.
// Each core reduces its own stripes; for bytes that one writer needs in order, see package stream.
// A scan ends when its context does, or once a server has stopped answering, since every further tensor
// would wait for that server again.
package scan

import (
	"context"
	"errors"
	"iter"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sync/errgroup"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
)

const (
	// MinStripe is the fewest elements that a core takes at a time. It keeps the cost of starting small.
	MinStripe  = 2 << 20
	maxStripes = 1024 // bounds the memory of the results
	// chunkBytes of each array stay in the processor's cache between being read and being summed.
	chunkBytes = 128 << 10
	// maxCores bounds memory, as each has its own buffers.
	maxCores = 64
)

// A Scanner is one run of a command.
type Scanner struct {
	ctx      context.Context
	store    *array.Store
	progress func(bytes int64)
	cores    chan struct{} // holds a token for each stripe at work
}

// New returns a scanner that opens arrays in store, and calls progress with the bytes of each stripe that is done.
func New(ctx context.Context, store *array.Store, progress func(bytes int64)) *Scanner {
	cores := make(chan struct{}, min(runtime.GOMAXPROCS(0), maxCores))
	return &Scanner{ctx: ctx, store: store, progress: progress, cores: cores}
}

// Each runs work for count tensors concurrently, and returns the error of each.
func (s *Scanner) Each(count int, work func(s *Scanner, i int) error) []error {
	ctx, stop := context.WithCancelCause(s.ctx)
	defer stop(nil)
	inner := &Scanner{ctx: ctx, store: s.store, progress: s.progress, cores: s.cores}
	errs := make([]error, count)
	var group errgroup.Group
	group.SetLimit(cap(s.cores))
	for i := range count {
		errs[i] = context.Cause(ctx)
		if errs[i] == nil {
			group.Go(func() error {
				errs[i] = fault.Catch("a scan", func() error { return work(inner, i) })
				if errors.Is(errs[i], fault.ErrUnreachable) {
					stop(errs[i])
				}
				return nil
			})
		}
	}
	_ = group.Wait() // the errors are in errs
	return errs
}

// Context ends when the scan does.
func (s *Scanner) Context() context.Context { return s.ctx }

// Open opens arrays for [Stripes]. The caller closes them.
func (s *Scanner) Open(arrays ...*array.Array) (array.Readers, error) {
	return s.store.OpenAll(s.ctx, arrays...)
}

// Chunks yields the position of a chunk's first element, and that chunk of each array.
// The elements may be overwritten, and are valid until the next chunk.
type Chunks[T any] = iter.Seq2[int64, [][]T]

// Stripes shares arrays of one size among the cores, as elements of type T, and returns what work made
// of each stripe. The pass counts as weight bytes of progress. Work that breaks out of its chunks has
// found what it looked for, and ends the pass for all stripes.
func Stripes[T tensor.Number, R any](
	s *Scanner, in array.Readers, weight int64, work func(Chunks[T]) R,
) ([]R, error) {
	width := int64(unsafe.Sizeof(*new(T)))
	length, chunk := in[0].Size/width, chunkBytes/width
	stripe := max(MinStripe, length/maxStripes/chunk*chunk)
	results := make([]R, (length+stripe-1)/stripe)
	done := func(elements int64) int64 { return int64(float64(elements) / float64(length) * float64(weight)) }
	group, ctx := errgroup.WithContext(s.ctx)
	for i := 0; i < len(results) && ctx.Err() == nil; i++ {
		s.cores <- struct{}{}
		group.Go(func() (err error) {
			defer func() { <-s.cores }()
			defer fault.Contain("a scan", &err)
			start := int64(i) * stripe
			end := min(start+stripe, length)
			chunks := func(yield func(int64, [][]T) bool) { err = readChunks(ctx, in, start, end, chunk, yield) }
			results[i] = work(chunks)
			s.progress(done(end) - done(start))
			return err
		})
	}
	if err := group.Wait(); err != nil && !errors.Is(err, errFound) {
		return nil, err
	}
	return results, context.Cause(s.ctx)
}

var errFound = errors.New("the pass was ended early")

var buffers = sync.Pool{New: func() any { return new([chunkBytes / 8]uint64) }} // aligned for any type

func readChunks[T tensor.Number](
	ctx context.Context, in array.Readers, first, end, chunk int64, yield func(int64, [][]T) bool,
) error {
	chunks := make([][]T, len(in))
	for i := range chunks {
		buffer := buffers.Get().(*[chunkBytes / 8]uint64)
		defer buffers.Put(buffer)
		chunks[i] = unsafe.Slice((*T)(unsafe.Pointer(buffer)), chunk)
	}
	for ; first < end && ctx.Err() == nil; first += chunk {
		for i, r := range in {
			chunks[i] = chunks[i][:min(chunk, end-first)]
			if err := array.Elements(ctx, r, chunks[i], first); err != nil {
				return err
			}
		}
		if !yield(first, chunks) {
			return errFound
		}
	}
	return context.Cause(ctx)
}
