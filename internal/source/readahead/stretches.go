package readahead

import (
	"maps"
	"runtime"
	"sync"
)

const (
	stretchBytes = 4 << 20
	// gapBytes is two of the kernel's own windows, at the size that POSIX_FADV_SEQUENTIAL gives them.
	// The kernel asks for no more than that while its reader waits for the first.
	gapBytes = 512 << 10
)

// Cores is how many pieces of work ahead of one reader are worth having at once.
var Cores = int64(min(max(runtime.NumCPU(), 2), 16))

// pushAhead starts after eight of the kernel's reads in a row, which a reader of a few rows never makes.
var pushAhead = Policy{Least: 1 << 20, Slack: gapBytes / 2, Factor: 4, Most: max(Cores, 4) * stretchBytes}

// Stretches follows the reads that fill one file's page cache, and has the pages ahead of them pushed there.
//
// Pushed pages cause no reads, so each stretch starts with a gap that is left to the kernel. A read of
// the gap shows how far the reader has come, and waits until the rest of its stretch is there. That keeps
// the kernel from locking pages that are about to be pushed. It is safe for concurrent use.
type Stretches struct {
	window Window

	mu    sync.Mutex
	known map[int64]*Push // by number; nil for one that is left to the kernel
}

// A Push fills the pages From to To.
type Push struct {
	From, To int64
	Done     <-chan struct{}
	Stop     func()
}

// NewStretches returns those of a file that nobody has read.
func NewStretches() *Stretches {
	return &Stretches{window: Window{Policy: pushAhead}, known: map[int64]*Push{}}
}

// Follow records the kernel's read from start to end, and calls begin for each range before limit that
// is to be pushed now. begin may decline with nil. Follow returns where the reader's last read ended if pushed
// pages lie between, or else start. The read must not be answered before await is closed, unless that is nil.
func (s *Stretches) Follow(start, end, limit int64, begin func(from, to int64) *Push) (since int64, await <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	since, isInTheWay := start, false
	if before := s.known[(start-1)/stretchBytes]; before != nil && before.To == start {
		since = before.From
	}
	for n := start / stretchBytes; n*stretchBytes+gapBytes < end; n++ {
		isInTheWay = s.yield(n, start) || isInTheWay
	}
	if last := (end - 1) / stretchBytes; s.known[last] != nil && start <= last*stretchBytes && !isInTheWay {
		await = s.known[last].Done
	}
	if end-start > gapBytes/2 { // read_ahead_kb has been raised, and no gap would hold the kernel back
		return since, await
	}
	from, to := s.window.Advance(since, end, limit)
	for n := (from + stretchBytes - 1) / stretchBytes; n*stretchBytes < to; n++ {
		if _, isKnown := s.known[n]; !isKnown && n*stretchBytes+gapBytes < limit {
			s.known[n] = begin(n*stretchBytes+gapBytes, min((n+1)*stretchBytes, limit))
		}
	}
	return since, await
}

// yield leaves a stretch to the kernel, which reads beyond its gap from start on. It reports whether a push may be waiting for that read.
func (s *Stretches) yield(n, start int64) bool {
	push := s.known[n]
	switch {
	case push != nil && start >= push.To:
		return false
	case push != nil && push.isDone(): // its pages have been dropped, and so may those of the others
		maps.DeleteFunc(s.known, func(_ int64, other *Push) bool { return other == nil || other.isDone() })
	case push != nil:
		push.Stop()
	}
	s.known[n] = nil
	return push != nil
}

func (p *Push) isDone() bool {
	select {
	case <-p.Done:
		return true
	default:
		return false
	}
}

// Pushing is held for reading during each system call that pushes pages. A process takes it before it exits:
// such a call may be waiting, beyond the reach of signals, for a read that only this process can answer.
var Pushing sync.RWMutex
