// Package progressbar shows how far a long command has come, on a terminal only.
package progressbar

import (
	"io"
	"sync/atomic"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"tensorfs/internal/cli/term"
)

const (
	// A command that is quicker than delay shows nothing.
	delay   = 500 * time.Millisecond
	refresh = 100 * time.Millisecond
)

// Bar counts bytes. It is safe for concurrent use, and a nil Bar does nothing.
type Bar struct {
	done, total atomic.Int64
	stop        chan struct{}
	stopped     chan struct{}
}

// Start shows a bar on w from the first call of Set until Stop. It returns nil if w is no terminal.
func Start(w io.Writer, label string) *Bar {
	if term.Columns(w) == 0 {
		return nil
	}
	b := &Bar{stop: make(chan struct{}), stopped: make(chan struct{})}
	go b.show(w, label)
	return b
}

func (b *Bar) show(w io.Writer, label string) {
	defer close(b.stopped)
	start := time.Now()
	for b.total.Load() == 0 || time.Since(start) < delay {
		if !b.sleep() {
			return
		}
	}
	screen := mpb.New(mpb.WithOutput(w))
	bar := screen.AddBar(b.total.Load(), mpb.BarRemoveOnComplete(),
		mpb.PrependDecorators(decor.Name(label+" "), decor.CountersKibiByte("% .1f / % .1f")),
		mpb.AppendDecorators(decor.NewAverageETA(decor.ET_STYLE_MMSS, start, nil)))
	bar.SetCurrent(b.done.Load())
	for b.sleep() {
		bar.SetCurrent(b.done.Load())
	}
	bar.Abort(true)
	screen.Wait()
}

// sleep waits for the next refresh. It reports false once the bar is stopped.
func (b *Bar) sleep() bool {
	select {
	case <-b.stop:
		return false
	case <-time.After(refresh):
		return true
	}
}

// Set records how many of total bytes are done. It fits progress.Func.
func (b *Bar) Set(done, total int64) {
	if b != nil {
		b.done.Store(done)
		b.total.Store(total)
	}
}

// Stop takes the bar off the screen.
func (b *Bar) Stop() {
	if b != nil {
		close(b.stop)
		<-b.stopped
	}
}
