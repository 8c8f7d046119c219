// Package prefetch notices a reader that goes through a model's tensors in order, and has the next ones
// decoded, fetched or read from the disk, on idle cores. A reader of one tensor starts nothing.
//
// A walk is a sequence of opens that follow each other in the file, by name or by layer. Its prefetch window
// is how many bytes of the next tensors get this work. The results wait in the disk cache and in the kernel's
// page cache, so they take nothing from the memory budget. Readahead within one file is package stream's job.
package prefetch

import (
	"context"
	"slices"
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/names"
)

const (
	// The window is windowFactor times what the walk has read, so a walk that stops soon wastes little.
	windowFactor = 4
	minWindow    = 64 << 20  // keeps all cores decoding
	maxWindow    = 512 << 20 // some seconds of reading
	// Bytes that need no decoding arrive sooner, and need a smaller window.
	maxRawWindow = 128 << 20
	// A part that the window covers only partly is prefetched again each time that it covers edgeStep more bytes.
	edgeStep = 1 << 20

	// Over a network, a walk gets the full window once it has read 1/committedShare of the model, as it is then
	// likely to read the rest. Until then it gets 1/cautiousShare, about one layer. One of eight machines that each
	// read their own share then fetches a third more than that share, and not the whole model.
	committedShare = 3
	cautiousShare  = 24

	// These bound the time and memory of planning for a model of many tiny tensors.
	maxPlannedTensors = 128
	maxWaitingOpens   = 256
	maxQueuedTasks    = 2 * maxPlannedTensors
	maxStartedTasks   = 4 * maxQueuedTasks
	// Once a plan has maxPlannedTensors, the next one waits until the walk has advanced by this many.
	replanStep = maxPlannedTensors / 8
)

// Func prefetches the first length bytes of a part, as [array.Store.Prefetch] does.
type Func func(ctx context.Context, part *tensor.Part, length int64)

// Limits bound the prefetching.
type Limits struct {
	// MaxDecoded is how many bytes may be decoded ahead, so that the cache keeps them until they are read.
	MaxDecoded int64
	Workers    int
	// Metered says that the bytes cross a network. Several machines may then each
	// want a share of the model, so what one fetches needlessly is kept small.
	Metered bool
}

// A Follower follows the readers of one model, and prefetches ahead of them.
type Follower struct {
	Limits
	tensors    []tensor.Tensor
	prefetch   Func
	totalBytes int64 // of all tensors; set once a second tensor is opened

	opens chan int // the positions of tensors that readers are opening
	ctx   context.Context
	stop  func()

	mu      sync.Mutex
	queue   []task // in the order in which readers will need them
	started []task // recently, by a worker or by a reader
	running int    // workers
	// lastFullPlan is where the last plan began, if the number of its tensors ended it before the window did.
	lastFullPlan cursor
}

// A cursor is a position in one order of the tensors.
type cursor struct {
	order    *order
	position int
}

// isJustAfter reports whether a walk has come fewer than replanStep tensors from start.
func (c cursor) isJustAfter(start cursor) bool {
	return c.order == start.order && c.position > start.position && c.position < start.position+replanStep
}

// A task is to prefetch the first length bytes of a part.
type task struct {
	part   *tensor.Part
	length int64
}

// New follows tensors, which are sorted by name, until Close.
func New(tensors []tensor.Tensor, prefetch Func, limits Limits) *Follower {
	f := &Follower{Limits: limits, tensors: tensors, prefetch: prefetch, opens: make(chan int, maxWaitingOpens)}
	f.ctx, f.stop = context.WithCancel(context.Background())
	go f.follow()
	return f
}

// Opened says that a reader is opening the tensor of that name. It does not wait.
func (f *Follower) Opened(name string) {
	index, _ := names.Search(f.tensors, name)
	select {
	case f.opens <- index:
	default:
	}
}

// Close starts no more work. What has begun goes on.
func (f *Follower) Close() { f.stop() }

func (f *Follower) follow() {
	defer fault.Contain("a prefetch", new(error)) // reads go on without it
	var orders []*order
	first := -1
	for {
		select {
		case <-f.ctx.Done():
			return
		case index := <-f.opens:
			switch {
			case orders != nil:
				f.recordOpen(orders, index)
			case first < 0 || index == first: // a reader of one tensor does not pay for sorting a large model
				first = index
			default:
				orders = newOrders(f.tensors)
				for i := range f.tensors {
					f.totalBytes += f.tensors[i].Size()
				}
				f.recordOpen(orders, first)
				f.recordOpen(orders, index)
			}
		}
	}
}

// recordOpen finds the longest walk that the open of a tensor continues, and starts work ahead of that.
func (f *Follower) recordOpen(orders []*order, index int) {
	stride := maxStride
	if f.Metered {
		stride = 1
	}
	var best *order
	var longest walk
	for _, o := range orders {
		if w := o.recordOpen(index, f.tensors[index].Size(), stride); w.opens > longest.opens {
			best, longest = o, w
		}
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	for _, part := range appendInputs(nil, &f.tensors[index]) {
		f.markStarted(task{part: part, length: part.Size})
	}
	here := cursor{order: best, position: longest.position}
	if longest.opens < 2 || here.isJustAfter(f.lastFullPlan) {
		return
	}
	f.lastFullPlan = cursor{}
	if f.plan(best.tensors[longest.position+1:], f.window(longest.bytes)) {
		f.lastFullPlan = here
	}
	for f.running < min(f.Workers, len(f.queue)) {
		f.running++
		go f.work()
	}
}

// window returns how far to work ahead of a walk that has read bytesRead.
func (f *Follower) window(bytesRead int64) int64 {
	if f.Metered {
		earned := windowFactor * min(bytesRead-f.totalBytes/committedShare, maxWindow)
		return min(max(earned, f.totalBytes/cautiousShare), maxWindow, f.MaxDecoded)
	}
	earned := windowFactor * min(bytesRead, maxWindow)
	return min(max(earned, minWindow), maxWindow)
}

// plan queues tasks for the next tensors, as far as the window reaches.
// It reports whether that covered maxPlannedTensors.
func (f *Follower) plan(next []int32, window int64) (isFull bool) {
	var planned int64
	var parts []*tensor.Part
	for _, index := range next[:min(len(next), maxPlannedTensors)] {
		parts = appendInputs(parts[:0], &f.tensors[index])
		for _, part := range parts {
			limit, isDivisible := f.limitFor(part, window)
			length := part.Size
			if isDivisible {
				length = min(length, limit-planned)
			}
			if planned >= limit || length > f.maxLength(planned, limit) || len(f.queue) == maxQueuedTasks {
				return false
			}
			planned += length
			if length < part.Size {
				length -= length % edgeStep
			}
			f.enqueue(task{part: part, length: length})
		}
	}
	return len(next) >= maxPlannedTensors
}

// limitFor returns how much of the window applies to a part, and whether the part's start can be prefetched alone.
func (f *Follower) limitFor(part *tensor.Part, window int64) (limit int64, isDivisible bool) {
	switch {
	case array.HasManyExtents(part): // its pieces may need decoding
		return min(window, f.MaxDecoded, maxRawWindow), true
	case len(part.Steps) == 0 && part.Digest == nil:
		return min(window, maxRawWindow), true
	}
	return min(window, f.MaxDecoded), false
}

// maxLength returns the longest task that may be added to the planned bytes of a window. Only one core can decode
// a part, so a local part that is no larger than the window starts as soon as the window reaches it.
func (f *Follower) maxLength(planned, window int64) int64 {
	if f.Metered {
		return window - planned
	}
	return max(window-planned, min(window, min(maxWindow, f.MaxDecoded)-planned))
}

// enqueue adds a task, or updates the one that is queued for its part, unless its work has been started.
func (f *Follower) enqueue(t task) {
	for _, started := range slices.Backward(f.started) { // the tasks of the window are among the latest
		if started.part == t.part && started.length >= t.length {
			return
		}
	}
	if i := slices.IndexFunc(f.queue, t.hasSamePart); i >= 0 {
		f.queue[i] = t
	} else {
		f.queue = append(f.queue, t)
	}
}

func (t task) hasSamePart(other task) bool { return t.part == other.part }

// markStarted takes a part off the queue, since a worker or a reader is now reading it.
func (f *Follower) markStarted(t task) {
	f.queue = slices.DeleteFunc(f.queue, t.hasSamePart)
	f.started = append(f.started[max(len(f.started)-maxStartedTasks, 0):], t)
}

func (f *Follower) work() {
	for t, found := f.take(); found; t, found = f.take() {
		_ = fault.Catch("a prefetch", func() error { // the read itself will meet and report it
			f.prefetch(f.ctx, t.part, t.length)
			return nil
		})
	}
}

// take returns the most urgent task. That is usually the first, but a large decode
// must begin well before its turn, since only one core can work on it.
func (f *Follower) take() (task, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.queue) == 0 || f.ctx.Err() != nil {
		f.running--
		return task{}, false
	}
	// A task's slack is what each worker has to do before it, less its own length.
	urgent, minSlack := f.queue[0], int64(-minWindow/2)
	var bytesBefore int64
	for _, t := range f.queue {
		slack := bytesBefore/int64(f.Workers) - t.length
		if len(t.part.Steps) > 0 && f.running > 1 && slack < minSlack {
			urgent, minSlack = t, slack
		}
		bytesBefore += t.length
	}
	f.markStarted(urgent)
	return urgent, true
}

// appendInputs appends the extents that reading a tensor reads. A part with too many extents
// to plan one by one is appended in their place.
func appendInputs(parts []*tensor.Part, t *tensor.Tensor) []*tensor.Part {
	for i := range t.Parts {
		switch part := &t.Parts[i]; {
		case part.Err != nil:
		case array.HasManyExtents(part):
			parts = append(parts, part)
		default:
			parts = slices.AppendSeq(parts, part.Extents)
		}
	}
	return parts
}
