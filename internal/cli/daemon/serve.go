// Package daemon runs a server from opening the model to removing the mount
// point, in this process or in the background. Its errors carry an exit status.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"time"

	"tensorfs/cache"
	"tensorfs/formats"
	"tensorfs/formats/tensor"
	"tensorfs/fs"
	"tensorfs/internal/array"
	"tensorfs/internal/cli/exit"
	"tensorfs/internal/cli/listing"
	"tensorfs/internal/model"
	"tensorfs/internal/model/load"
	"tensorfs/internal/mount/mounts"
	"tensorfs/internal/transform/recipe"
)

// How long a server that was told to stop goes on answering for files that are still open.
const grace = time.Second

var errInterrupted = exit.Mount.Wrap(errors.New("interrupted; nothing was mounted"))

// Config says what to mount, where and how.
type Config struct {
	Source, Dir string
	Model       load.Options
	Recipe      recipe.Recipe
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
// when ctx ends or ready fails. The process should exit afterwards: that is what
// lets go of the clients of a busy mount.
func Serve(ctx context.Context, config Config, ready func(Ready) error) error {
	// A thread in a long system call, or waiting for work, must not hold up the next request.
	if cores := runtime.GOMAXPROCS(0); cores > 1 {
		runtime.GOMAXPROCS(cores + 1)
	}
	settle := steerCollector()
	m, err := open(ctx, config)
	if err != nil {
		return err
	}
	dropHeader(len(m.Header().Tensors))
	point, dir, err := claim(config, m.Source())
	if err != nil {
		_ = m.Close()
		return exit.Mount.Wrap(err)
	}
	defer point.Release()
	server, err := fs.Mount((*formats.Model)(m), dir, &config.FS)
	if err != nil {
		_ = m.Close()
		if errors.Is(err, os.ErrInvalid) {
			return exit.Usage.Wrap(err)
		}
		return exit.Mount.Wrap(err)
	}
	done := make(chan struct{})
	go func() {
		server.Wait()
		_ = m.Close() // no sooner: replies are slices of its mappings
		close(done)
	}()
	mount, err := point.Mounted()
	if err != nil {
		_ = server.Unmount()
		return exit.Mount.Wrap(err)
	}

	time.AfterFunc(settleDelay, settle)
	header := m.Header()
	if err = ready(Ready{dir, m.Source(), listing.Format(header), len(header.Tensors), append(notes(m), server.Notes()...)}); err == nil {
		select {
		case <-done:
			return nil
		case <-ctx.Done():
		}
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

// notes adds to the model's notes what the mount cannot serve: a side file, or what needs a cache if there can be none.
func notes(m *model.Model) []string {
	notes, sideFiles := m.Notes(), m.SideFiles()
	for _, file := range sideFiles {
		if file.Note != "" {
			notes = append(notes, file.Note)
		}
	}
	if i := slices.IndexFunc(sideFiles, func(file model.SideFile) bool { return file.Err != nil }); i >= 0 {
		notes.Addf("%s does not open in the safetensors view: %v", sideFiles[i].Path, sideFiles[i].Err)
	}
	if slices.ContainsFunc(m.Header().Tensors, needsDecoding) {
		if _, err := m.Cache().Usage(); err != nil {
			notes.Addf("tensors that need decoding cannot be read: %v; mount with --cache-dir DIR", err)
		}
	}
	return notes
}

// needsDecoding judges a tensor in pieces by its first few, as there may be millions.
func needsDecoding(t tensor.Tensor) bool {
	looks := len(t.Parts) + 8
	for part := range array.Stored([]tensor.Tensor{t}) {
		if looks--; len(part.Steps) > 0 || looks == 0 {
			return len(part.Steps) > 0
		}
	}
	return false
}

// open opens the model. No context ends a system call on a disk that does not answer,
// so a second signal kills the process. Once there is a mount to remove, it must not.
func open(ctx context.Context, config Config) (*model.Model, error) {
	disarm := context.AfterFunc(ctx, func() { signal.Reset(syscall.SIGINT, syscall.SIGTERM) })
	m, err := config.Recipe.Open(ctx, config.Source, config.Model)
	if disarm() {
		return m, exit.OfOpening(err)
	}
	if err == nil {
		_ = m.Close()
	}
	return nil, errInterrupted
}

// claim takes the mount point, unless the mount would cover something that the
// server reads: a server that asks its own mount can wait for ever.
func claim(config Config, source string) (*mounts.Point, string, error) {
	dir, err := mounts.Resolve(config.Dir)
	if err != nil {
		return nil, "", err
	}
	covers := func(path string) bool {
		resolved, err := mounts.Resolve(path)
		return err == nil && mounts.Within(resolved, dir)
	}
	// The source may be a symlink, with the files that it names beside the link.
	if filepath.IsAbs(source) && (covers(source) || covers(filepath.Dir(source))) {
		return nil, "", fmt.Errorf("cannot mount on %s: that would hide the source, %s; choose another folder", dir, source)
	}
	if cacheDir := cache.New(config.Model.CacheDir, config.Model.CacheSize).Stats().Dir; covers(cacheDir) {
		return nil, "", fmt.Errorf(
			"cannot mount on %s: that would hide the cache, %s; choose another folder or --cache-dir", dir, cacheDir)
	}
	point, err := mounts.Claim(dir)
	return point, dir, err
}
