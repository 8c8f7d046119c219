package fs

import (
	"runtime"
	"sync/atomic"
	"time"
)

const (
	// lingerTime covers one round trip of a large read.
	lingerTime = 600 * time.Microsecond
	// A reader is alone once this many large reads in a row were its own.
	aloneAfter = 4
)

// spareCore runs the work that is done ahead of a reader. A reader and the
// server take turns, so a lone reader leaves a core idle for it.
//
// Between jobs it spins for a moment. That saves waking it, and while it keeps
// its core busy, the kernel runs reader and server on the other one, where
// handing over costs no interrupt and the data is in the processor's cache.
type spareCore struct {
	slot   atomic.Pointer[func()] // nil, &waiting, or a job for the one who waits
	reader atomic.Uint32
	streak atomic.Int64
}

var waiting = func() {}

// sawLargeRead learns whether a reader is alone.
func (s *spareCore) sawLargeRead(thread uint32) {
	if s.reader.Swap(thread) == thread {
		s.streak.Add(1)
	} else {
		s.streak.Store(0)
	}
}

func (s *spareCore) run(job func()) {
	if !s.slot.CompareAndSwap(&waiting, &job) {
		go func() {
			for next := &job; next != nil; next = s.linger() {
				(*next)()
			}
		}()
	}
}

func (s *spareCore) linger() *func() {
	if s.streak.Load() < aloneAfter || runtime.GOMAXPROCS(0) < 2 || !s.slot.CompareAndSwap(nil, &waiting) {
		return nil
	}
	for start := time.Now(); s.slot.Load() == &waiting; {
		if time.Since(start) > lingerTime && s.slot.CompareAndSwap(&waiting, nil) {
			return nil
		}
	}
	return s.slot.Swap(nil)
}
