// Package prefetch notices a reader that goes through a model's tensors in
// order, and has the next ones decoded, or read from the disk, on idle cores.
// A reader of one tensor starts nothing.
package prefetch

import (
	"slices"
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/internal/names"
)

const (
	// The work ahead of a walk is four times what it has read, within these bounds.
	leastAhead, mostAhead = 64 << 20, 512 << 20
	// Bytes that need no decoding come sooner, and need less of a lead.
	mostRawAhead  = 128 << 20
	mostTensors   = 128
	waitingOpens  = 256
	mostWishes    = 2 * mostTensors
	rememberParts = 4 * mostWishes
)

// Prepare does for the first length bytes of a part what would keep its reader waiting.
type Prepare func(part *tensor.Part, length int64)

// Limits bound the work ahead.
type Limits struct {
	Room    int64 // how much may be decoded ahead, so that the cache keeps it until it is read
	Workers int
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
	stop  chan struct{}

	mu      sync.Mutex
	wishes  []wish         // in the order in which readers will need them
	started []*tensor.Part // lately, by a worker or by a reader
	workers int
}

type wish struct {
	part   *tensor.Part
	length int64
}

// New follows tensors, which are sorted by name, until Close.
func New(tensors []tensor.Tensor, prepare Prepare, limits Limits) *Follower {
	f := &Follower{
		tensors: tensors, prepare: prepare, Limits: limits,
		opens: make(chan int, waitingOpens), stop: make(chan struct{}),
	}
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
func (f *Follower) Close() { close(f.stop) }

func (f *Follower) follow() {
	var orders []*order
	for first := -1; ; {
		select {
		case <-f.stop:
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
	for i := range f.tensors[index].Parts {
		f.start(&f.tensors[index].Parts[i])
	}
	if longest.opens < 2 {
		return
	}
	f.wishFor(best.tensors[longest.position+1:], f.lead(longest.bytes))
	for ; f.workers < min(f.Workers, len(f.wishes)); f.workers++ {
		go f.work()
	}
}

// lead returns how far to work ahead of a walk that has read so much.
func (f *Follower) lead(walked int64) int64 {
	if f.Metered { // who has read a third of a model is likely to read the rest
		return min(max(4*min(walked-f.total/3, mostAhead), f.total/24), mostAhead, f.Room)
	}
	return min(max(4*min(walked, mostAhead), leastAhead), mostAhead)
}

func (f *Follower) wishFor(next []int32, budget int64) {
	var ahead int64
	for _, index := range next[:min(len(next), mostTensors)] {
		for i := range f.tensors[index].Parts {
			part := &f.tensors[index].Parts[i]
			w, most := wish{part, part.Size}, min(budget, f.Room)
			if len(part.Steps) == 0 && part.Digest == nil {
				most = min(budget, mostRawAhead)
				w.length = min(w.length, most-ahead)
			}
			if ahead >= most || w.length > most-ahead || len(f.wishes) == mostWishes {
				return
			}
			ahead += w.length
			if part.Err != nil || slices.Contains(f.started, part) {
				continue
			}
			if known := slices.IndexFunc(f.wishes, func(other wish) bool { return other.part == part }); known >= 0 {
				f.wishes[known] = w
			} else {
				f.wishes = append(f.wishes, w)
			}
		}
	}
}

// start takes a part off the list, as someone is now reading it.
func (f *Follower) start(part *tensor.Part) {
	f.wishes = slices.DeleteFunc(f.wishes, func(w wish) bool { return w.part == part })
	f.started = append(f.started[max(len(f.started)-rememberParts, 0):], part)
}

func (f *Follower) work() {
	for w, found := f.take(); found; w, found = f.take() {
		f.prepare(w.part, w.length)
	}
}

// take returns the most urgent wish. One core decodes a part, so a large one
// must begin well before its turn.
func (f *Follower) take() (wish, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	select {
	case <-f.stop:
		f.wishes = nil
	default:
	}
	if len(f.wishes) == 0 {
		f.workers--
		return wish{}, false
	}
	urgent, before, slack := f.wishes[0], int64(0), int64(0)
	for _, w := range f.wishes {
		if spare := before/int64(f.Workers) - w.length; len(w.part.Steps) > 0 && f.workers > 1 && spare < min(slack, -leastAhead/2) {
			urgent, slack = w, spare
		}
		before += w.length
	}
	f.start(urgent.part)
	return urgent, true
}
