// Package readahead notices reads that go through a file in order, and says which bytes to prefetch for them.
//
// What prefetching means is up to the caller: reading from the disk, fetching or computing.
// The next tensors of a model are the job of package prefetch.
package readahead

import (
	"runtime"
	"slices"
	"sync"
)

// Cores is how many chunks are worth computing at once ahead of one reader.
var Cores = int64(min(max(runtime.NumCPU(), 2), 16))

// A Policy says how far to go ahead.
type Policy struct {
	// Nothing is done until MinRun bytes have been read in order.
	MinRun int64
	// Reads still count as in order if they skip Slack bytes, or go back 16 times as far,
	// as the kernel's do when it has that many under way.
	Slack int64
	// The prefetch window is Factor times what has been read in order, and at most MaxWindow bytes.
	Factor    float64
	MaxWindow int64
}

// maxRuns is enough for a thread on each core of a usual machine, each in its own range of the file.
const maxRuns = 16

// A Window follows the reads of one file. It is safe for concurrent use.
type Window struct {
	Policy

	mu   sync.Mutex
	runs []run // least recent first
}

// A run is a row of reads that each began about where the last ended.
type run struct {
	next       int64 // where the next read is expected
	length     int64 // the bytes read so far
	prefetched int64 // the end of what has been read or returned for prefetching
}

// Advance records a read from start to end. It returns the range to prefetch now, which is
// usually empty, overlaps none returned for this run before, and stops at limit.
func (w *Window) Advance(start, end, limit int64) (from, to int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	r := w.takeRun(start)
	r.length += max(end-max(start, r.next), 0)
	r.next = max(r.next, end)
	r.prefetched = max(r.prefetched, end)

	size := int64(min(w.Factor*float64(r.length), float64(w.MaxWindow)))
	windowEnd := min(r.next+size, limit)
	// Refilling only when half of the window is used makes for long requests.
	isDue := r.prefetched-r.next <= size/2 || windowEnd == limit
	if r.length >= w.MinRun && windowEnd > r.prefetched && isDue {
		from, to = r.prefetched, windowEnd
		r.prefetched = windowEnd
	}
	w.runs = append(w.runs, r)
	return from, to
}

// takeRun removes and returns the run that a read at start continues, or else makes room for a new one.
func (w *Window) takeRun(start int64) run {
	for i, r := range w.runs {
		if r.next-16*w.Slack <= start && start <= r.next+w.Slack {
			w.runs = slices.Delete(w.runs, i, i+1)
			return r
		}
	}
	if len(w.runs) == maxRuns {
		w.runs = slices.Delete(w.runs, 0, 1)
	}
	return run{next: start}
}
