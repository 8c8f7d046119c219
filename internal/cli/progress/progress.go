// Package progress shows how far a long command has come, on a terminal only.
package progress

import (
	"io"
	"sync/atomic"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"tensorfs/internal/cli/term"
)

// A command that is quicker than this shows nothing.
const delay = 500 * time.Millisecond

// Bar counts bytes. It is safe for concurrent use, and a nil Bar does nothing.
type Bar struct {
	done    atomic.Int64
	stop    chan struct{}
	stopped chan struct{}
}

// Start shows a bar on w until Stop. It returns nil if w is no terminal.
func Start(w io.Writer, label string, total int64) *Bar {
	if term.Columns(w) == 0 {
		return nil
	}
	b := &Bar{stop: make(chan struct{}), stopped: make(chan struct{})}
	go b.show(w, label, total)
	return b
}

func (b *Bar) show(w io.Writer, label string, total int64) {
	defer close(b.stopped)
	start := time.Now()
	select {
	case <-b.stop:
		return
	case <-time.After(delay):
	}
	screen := mpb.New(mpb.WithOutput(w))
	bar := screen.AddBar(total, mpb.BarRemoveOnComplete(),
		mpb.PrependDecorators(decor.Name(label+" "), decor.CountersKibiByte("% .1f / % .1f")),
		mpb.AppendDecorators(decor.NewAverageETA(decor.ET_STYLE_MMSS, start, nil)))
	for {
		bar.SetCurrent(b.done.Load())
		select {
		case <-b.stop:
			bar.Abort(true)
			screen.Wait()
			return
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// Add counts more bytes as done.
func (b *Bar) Add(bytes int64) {
	if b != nil {
		b.done.Add(bytes)
	}
}

// Stop takes the bar off the screen.
func (b *Bar) Stop() {
	if b != nil {
		close(b.stop)
		<-b.stopped
	}
}
