package fs

import (
	"sync/atomic"

	"tensorfs/internal/content"
)

// The kernel cuts a large read into requests; one that starts inside a page is a page short.
const largeRequest = requestSize - 4096

// warmer readies the mapped bytes that a large read will ask for next.
type warmer struct {
	spare *spareCore
	slots chan struct{} // more work than spare cores would only be in the way
}

// warm has the MiB at offset brought into the processor's cache.
func (w warmer) warm(slicer content.Slicer, offset, size int64) {
	select {
	case w.slots <- struct{}{}:
		w.spare.run(func() {
			defer func() { <-w.slots }()
			slicer.Warm(offset, min(requestSize, size-offset))
		})
	default:
	}
}

// puller keeps the disk busy ahead of a reader that goes through a file. Left to
// page faults, the disk would wait for the reader and the reader for the disk.
type puller struct {
	next, run atomic.Int64 // where the last read ended, and how much was read in order up to there
	pulled    atomic.Int64
	busy      atomic.Bool
}

func (p *puller) after(slicer content.Slicer, offset, length, size int64) {
	const mostLead = 64 << 20
	end := offset + length
	if p.next.Swap(end) != offset {
		p.run.Store(0)
		p.pulled.Store(end)
	}
	run := p.run.Add(length)
	lead, from := min(8*run, mostLead), max(p.pulled.Load(), end)
	if run < largeRequest || from >= size || from-end > lead/2 || !p.busy.CompareAndSwap(false, true) {
		return
	}
	to := min(end+lead, size)
	p.pulled.Store(to)
	go func() {
		defer p.busy.Store(false)
		slicer.Pull(from, to-from)
	}()
}
