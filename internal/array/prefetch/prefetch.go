// Package prefetch notices a reader that goes through a model's tensors in
// order, and has the next ones decoded, or read from the disk, on idle cores.
// A reader of one tensor starts nothing.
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
	// The work ahead of a walk is leadFactor times what it has read, so a walk that stops soon wastes little.
	// The least keeps all cores decoding, and the most is some seconds of reading.
	leadFactor            = 4
	leastAhead, mostAhead = 64 << 20, 512 << 20
	// Bytes that need no decoding come sooner, and need less of a lead.
	mostRawAhead = 128 << 20
	// The part at the edge of a lead is prepared again whenever the lead covers so much more of it.
	edgeStep = 1 << 20
	// Over a network, a walk gets the full lead once it has read a third of the model, as it is then likely
	// to read the rest. Until then it gets a 24th, about one layer: one of eight machines that each read
	// their own share then fetches a third more than that share, and not the whole model.
	committedShare, cautiousShare = 3, 24

	// These bound the time and memory of planning for a model of many tiny tensors.
	mostTensors   = 128
	waitingOpens  = 256
	mostTasks     = 2 * mostTensors
	rememberParts = 4 * mostTasks
)

// Prepare does for the first length bytes of a part what would keep its reader waiting.
type Prepare func(ctx context.Context, part *tensor.Part, length int64)

// Limits bound the work ahead.
type Limits struct {
	MaxDecoded int64 // how much may be decoded ahead, so that the cache keeps it until it is read
	Workers    int
	// Metered says that the bytes cross a network. Several machines may then each
	// want a share of the model, so what one fetches in vain is kept small.
	Metered bool
}

// Follower follows the readers of one model.
type Follower struct {
	tensors []tensor.Tensor
	prepare Prepare
	Limits
	total int64 // of all tensors, once a walk may begin

	opens chan int
	ctx   context.Context
	stop  func()

	mu      sync.Mutex
	queue   []task // in the order in which readers will need them
	started []task // lately, by a worker or by a reader
	workers int
}

type task struct {
	part   *tensor.Part
	length int64
}

// New follows tensors, which are sorted by name, until Close.
func New(tensors []tensor.Tensor, prepare Prepare, limits Limits) *Follower {
	f := &Follower{
		tensors: tensors, prepare: prepare, Limits: limits,
		opens: make(chan int, waitingOpens),
	}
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
	for first := -1; ; {
		select {
		case <-f.ctx.Done():
			return
		case index := <-f.opens:
			switch {
			case orders != nil:
				f.step(orders, index)
			case first < 0 || index == first: // sorting a large model is not for a reader of one tensor
				first = index
			default:
				orders = newOrders(f.tensors)
				for i := range f.tensors {
					f.total += f.tensors[i].Size()
				}
				f.step(orders, first)
				f.step(orders, index)
			}
		}
	}
}

func (f *Follower) step(orders []*order, index int) {
	var best *order
	var longest walk
	stride := maxStride
	if f.Metered {
		stride = 1
	}
	for _, o := range orders {
		if w := o.step(index, f.tensors[index].Size(), stride); w.opens > longest.opens {
			best, longest = o, w
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, part := range appendStored(nil, &f.tensors[index]) {
		f.start(task{part, part.Size})
	}
	if longest.opens < 2 {
		return
	}
	f.plan(best.tensors[longest.position+1:], f.lead(longest.bytes))
	for ; f.workers < min(f.Workers, len(f.queue)); f.workers++ {
		go f.work()
	}
}

// lead returns how far to work ahead of a walk that has read so much.
func (f *Follower) lead(walked int64) int64 {
	if f.Metered {
		return min(max(leadFactor*min(walked-f.total/committedShare, mostAhead), f.total/cautiousShare), mostAhead, f.MaxDecoded)
	}
	return min(max(leadFactor*min(walked, mostAhead), leastAhead), mostAhead)
}

func (f *Follower) plan(next []int32, budget int64) {
	var ahead int64
	var parts []*tensor.Part
	for _, index := range next[:min(len(next), mostTensors)] {
		parts = appendStored(parts[:0], &f.tensors[index])
		for _, part := range parts {
			w, most := task{part, part.Size}, min(budget, f.MaxDecoded)
			if array.HasManyExtents(part) { // its pieces may need decoding
				most = min(most, mostRawAhead)
				w.length = min(w.length, most-ahead)
			} else if len(part.Steps) == 0 && part.Digest == nil {
				most = min(budget, mostRawAhead)
				w.length = min(w.length, most-ahead)
			}
			if ahead >= most || w.length > f.fitting(ahead, most) || len(f.queue) == mostTasks {
				return
			}
			if ahead += w.length; w.length < part.Size {
				w.length -= w.length % edgeStep
			}
			if slices.ContainsFunc(f.started, func(other task) bool { return other.part == part && other.length >= w.length }) {
				continue
			}
			if known := slices.IndexFunc(f.queue, func(other task) bool { return other.part == part }); known >= 0 {
				f.queue[known] = w
			} else {
				f.queue = append(f.queue, w)
			}
		}
	}
}

// fitting returns the size of the largest part that may be planned when so much of a lead is taken. One core
// decodes a part, so one that is no larger than the lead begins as soon as that reaches it, and runs past its edge.
func (f *Follower) fitting(ahead, lead int64) int64 {
	if f.Metered {
		return lead - ahead
	}
	return max(lead-ahead, min(lead, min(mostAhead, f.MaxDecoded)-ahead))
}

// start takes a part off the list, as someone is now reading it.
func (f *Follower) start(begun task) {
	f.queue = slices.DeleteFunc(f.queue, func(w task) bool { return w.part == begun.part })
	f.started = append(f.started[max(len(f.started)-rememberParts, 0):], begun)
}

func (f *Follower) work() {
	for w, found := f.take(); found; w, found = f.take() {
		_ = fault.Catch("a prefetch", func() error { // the read itself will meet and report it
			f.prepare(f.ctx, w.part, w.length)
			return nil
		})
	}
}

// take returns the most urgent task. One core decodes a part, so a large one
// must begin well before its turn.
func (f *Follower) take() (task, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.queue) == 0 || f.ctx.Err() != nil {
		f.workers--
		return task{}, false
	}
	urgent, before, slack := f.queue[0], int64(0), int64(0)
	for _, w := range f.queue {
		if spare := before/int64(f.Workers) - w.length; len(w.part.Steps) > 0 && f.workers > 1 && spare < min(slack, -leastAhead/2) {
			urgent, slack = w, spare
		}
		before += w.length
	}
	f.start(urgent)
	return urgent, true
}

// appendStored adds what reading a tensor reads, be it stored or computed. One in pieces stands for them
// all: there are too many to plan one by one. Each open plans many tensors, so a stored one gets no array.
func appendStored(parts []*tensor.Part, t *tensor.Tensor) []*tensor.Part {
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
