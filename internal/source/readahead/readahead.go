// Package readahead notices reads that go through a file in order, and says which bytes to get ready ahead of them.
//
// What getting ready means is the caller's affair: reading from the disk, fetching or computing.
// The next tensors of a model are the job of package prefetch.
package readahead

import (
	"runtime"
	"slices"
	"sync"
)

// Cores is how many pieces of work ahead of one reader are worth having at once.
var Cores = int64(min(max(runtime.NumCPU(), 2), 16))

// A Policy says how far to go ahead.
type Policy struct {
	// Nothing is done until MinRun bytes have been read in order.
	MinRun int64
	// Reads still count as in order if they skip Slack bytes, or go back 16 times as far,
	// as the kernel's do when it has that many under way.
	Slack int64
	// The lead is Factor times what has been read in order, and at most MaxWindow bytes.
	Factor    float64
	MaxWindow int64
}

// mostRuns is enough for a thread on each core of a usual machine, each in its own stretch of the file.
const mostRuns = 16

// A Window follows the reads of one file. It is safe for concurrent use.
type Window struct {
	Policy

	mu   sync.Mutex
	runs []run // least recent first
}

// A run is a row of reads that each began about where the last ended.
type run struct{ next, length, ready int64 }

// Advance records a read from start to end. It returns the range to get ready now, which is
// empty as a rule, overlaps none given for this run before, and stops at limit.
func (w *Window) Advance(start, end, limit int64) (from, to int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	r := run{end, end - start, end}
	if i := slices.IndexFunc(w.runs, func(r run) bool { return r.next-16*w.Slack <= start && start <= r.next+w.Slack }); i >= 0 {
		last := w.runs[i]
		r = run{max(end, last.next), last.length + max(end-max(start, last.next), 0), max(end, last.ready)}
		w.runs = slices.Delete(w.runs, i, i+1)
	} else if len(w.runs) == mostRuns {
		w.runs = slices.Delete(w.runs, 0, 1)
	}
	lead := int64(min(w.Factor*float64(r.length), float64(w.MaxWindow)))
	// Topping up only when half of the lead is used makes for long requests.
	if edge := min(r.next+lead, limit); r.length >= w.MinRun && edge > r.ready && (r.ready-r.next <= lead/2 || edge == limit) {
		from, to, r.ready = r.ready, edge, edge
	}
	w.runs = append(w.runs, r)
	return from, to
}
