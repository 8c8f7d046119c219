// Package daemon runs a server from opening the model to removing the mount
// point, in this process or in the background. Its errors carry an exit status.
package daemon

import (
	"context"
	"errors"
	"runtime"
	"time"

	"tensorfs/fs"
	"tensorfs/internal/cli/exit"
	"tensorfs/internal/model/load"
	"tensorfs/internal/mount/mounts"
	"tensorfs/internal/recipe"
)

// grace is how long a server that was told to stop goes on answering for files that are still open.
const grace = time.Second

// ErrInterrupted says that a signal came before the mount was ready.
var ErrInterrupted = exit.Mount.Wrap(errors.New("interrupted; nothing was mounted"))

// Config says what to mount, where and how.
type Config struct {
	Source, Dir string
	Model       load.Options
	Recipe      recipe.Recipe
	All         bool // Source is a folder of models
	FS          fs.Options
}

// Ready describes a mount that can be read.
type Ready struct {
	Dir, Source string
	Format      string
	Tensors     int
	Notes       []string
}

// Serve mounts, calls ready, and returns once the mount is gone. It unmounts
// when ctx ends or ready fails. If the same mount is there already, it only calls ready.
// The process should exit afterwards: only that releases the clients of a busy mount.
func Serve(ctx context.Context, config Config, ready func(Ready) error) error {
	settle := tuneProcess()
	start := mountOne
	if config.All {
		start = mountAll
	}
	s, err := start(ctx, config)
	if s.point != nil {
		defer s.point.Release()
	}
	if errors.Is(err, errSameMount) {
		return ready(s.ready)
	} else if err != nil {
		return err
	}
	done := make(chan struct{})
	go func() {
		s.server.Wait()
		s.close() // only now, since replies point into the model's mapped files
		close(done)
	}()
	// A descriptor's mount is unknown here, and a proxy's may be in another namespace. Those end with this process.
	var mount mounts.Mount
	if s.point != nil {
		mount, _ = s.point.Mounted()
	}

	time.AfterFunc(settleDelay, settle)
	err = ready(s.ready)
	if err == nil {
		select {
		case <-done:
			return nil
		case <-ctx.Done():
		}
	}
	if mount.Dir == "" {
		return exit.Mount.Wrap(err)
	}
	if err := mount.Detach(); err != nil {
		return exit.Mount.Wrap(err)
	}
	select {
	case <-done:
	case <-time.After(grace):
	}
	return exit.Mount.Wrap(err)
}

// tuneProcess readies the runtime for serving. Call settle a moment after the server is ready.
func tuneProcess() (settle func()) {
	// A thread in a long system call, or waiting for work, must not hold up the next request.
	if cores := runtime.GOMAXPROCS(0); cores > 1 {
		runtime.GOMAXPROCS(cores + 1)
	}
	return tuneCollector()
}
