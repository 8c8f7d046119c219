package daemon

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"tensorfs/formats"
	"tensorfs/fs"
	"tensorfs/internal/cli/exit"
	"tensorfs/internal/cli/listing"
	"tensorfs/internal/model"
	"tensorfs/internal/mount/mounts"
	"tensorfs/internal/mount/status"
	"tensorfs/internal/vfs"
	"tensorfs/internal/vfs/catalog"
)

// started is a mount that is being served. After a failure it has only its point, if that was claimed.
type started struct {
	point  *mounts.Point
	server *fs.Server
	ready  Ready
	close  func()
}

func mountOne(ctx context.Context, config Config) (s started, err error) {
	m, err := open(ctx, config)
	if err != nil {
		return s, err
	}
	header := m.Header()
	s.close = func() { _ = m.Close() }
	s.ready = Ready{Source: m.Source(), Format: listing.Format(header), Tensors: len(header.Tensors)}
	s.ready.Notes = notes(m)
	content, err := catalog.ContentOf(m)
	if err == nil {
		err = s.claim(&config, identityOf(config, m.Source(), content[:]))
	}
	if err == nil {
		s.server, err = fs.Mount((*formats.Model)(m), s.ready.Dir, &config.FS)
	}
	if err != nil {
		s.close()
		return s, mountStatus(err)
	}
	return s, nil
}

func mountAll(ctx context.Context, config Config) (s started, err error) {
	// The flags and the folder are checked first, since their errors have other exit statuses than those of mounting.
	anchored, err := config.Recipe.Anchored()
	if err != nil {
		return s, exit.WrapOpening(err)
	}
	config.Recipe = *anchored
	location, err := locateFolder(ctx, config.Recipe.Models(config.Source, config.Model))
	if err != nil {
		return s, exit.WrapOpening(err)
	}
	s.close = func() {}
	s.ready = Ready{Source: location, Format: status.ManyModels}
	err = s.claim(&config, identityOf(config, location, nil))
	if err == nil {
		options := formats.Options{
			CacheDir:  config.Model.CacheDir,
			CacheSize: config.Model.CacheSize,
			NoVerify:  config.Model.NoVerify,
			NoMmap:    config.Model.NoMmap,
		}
		s.server, err = fs.MountAll(ctx, config.Source, s.ready.Dir, &config.FS, &options, config.Recipe.Words()...)
	}
	return s, mountStatus(err)
}

// locateFolder checks a folder of models, and returns its absolute path or its address without secrets.
func locateFolder(ctx context.Context, models vfs.Models) (string, error) {
	defer models.Cache.Close()
	all, err := catalog.Open(ctx, models.Folder, models.Cache)
	if err != nil {
		return "", err
	}
	defer all.Close()
	return all.Location, nil
}

func mountStatus(err error) error {
	if errors.Is(err, os.ErrInvalid) {
		return exit.Usage.Wrap(err)
	}
	return exit.Mount.Wrap(err)
}

// open opens the model. A context cannot interrupt a system call on a disk that does not answer, so while opening,
// a second signal kills the process. Later it must not, since there is then a mount to remove.
func open(ctx context.Context, config Config) (*model.Model, error) {
	disarm := context.AfterFunc(ctx, func() { signal.Reset(syscall.SIGINT, syscall.SIGTERM) })
	m, err := config.Recipe.Open(ctx, config.Source, config.Model)
	isInterrupted := !disarm()
	if isInterrupted {
		if err == nil {
			_ = m.Close()
		}
		return nil, ErrInterrupted
	}
	if err != nil {
		return nil, exit.WrapOpening(err)
	}
	collectAfterOpening(len(m.Header().Tensors))
	return m, nil
}
