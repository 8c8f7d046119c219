package catalog

import (
	"context"
	"fmt"
	"os"
	"syscall"
	"time"

	"tensorfs/internal/model"
	"tensorfs/internal/source/remote"
	"tensorfs/internal/sys"
)

// quietPeriod is how long a model's files must have been left unmodified. A writer can
// give a file its full length first, and then no header shows that it is unfinished.
const quietPeriod = time.Second

// An Opener opens the model at a source.
type Opener func(ctx context.Context, source string) (*model.Model, error)

// OpenFinished opens a model, unless something is still writing it. It may wait a moment to find out.
func OpenFinished(ctx context.Context, n Node, open Opener) (*model.Model, error) {
	if n.Err != nil {
		return nil, n.Err
	}
	for attempt := 1; ; attempt++ {
		m, err := open(ctx, n.Source)
		if err != nil {
			return nil, err
		}
		busy, wait := findUnfinished(m)
		if busy == "" {
			return m.Derive(model.Change{Notes: n.Notes}), nil
		}
		_ = m.Close()
		if attempt > 1 || wait == 0 {
			return nil, fmt.Errorf("%s is still being written", busy)
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// findUnfinished returns the path of a file that may be incomplete, or "". If the file is only very
// recent, wait is the rest of its quiet period. If a program has it open for writing, wait is 0.
func findUnfinished(m *model.Model) (busy string, wait time.Duration) {
	for _, file := range m.Files() {
		if remote.IsAddress(file.Path()) {
			continue // an object on a server appears whole
		}
		if hasWriter(file.Path()) {
			return file.Path(), 0
		}
		age := time.Since(file.ModTime()) // negative if a file server's clock is ahead of ours
		if age.Abs() < quietPeriod && quietPeriod-age > wait {
			busy, wait = file.Path(), quietPeriod-age
		}
	}
	return busy, wait
}

func hasWriter(path string) bool {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	return sys.HasWriter(file)
}
