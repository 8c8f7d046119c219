package daemon

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"

	"tensorfs/internal/cli/exit"
	"tensorfs/internal/fault"
	"tensorfs/internal/serve"
	"tensorfs/internal/vfs"
)

// ServeHTTP serves config's source on an address until ctx ends. It calls ready with the URL once that can be read.
func ServeHTTP(
	ctx context.Context, config Config, address, name string, ready func(url string, notes []string) error,
) error {
	settle := tuneProcess()
	// Listening comes first, so that a port in use is reported before a slow model is opened.
	listener, err := serve.Listen(address)
	if errors.Is(err, fault.ErrMisuse) {
		return exit.Usage.Wrap(err)
	} else if err != nil {
		return exit.Mount.Wrap(err)
	}
	defer closeListener(listener)

	// The core and its model stay open until the process ends, since replies may be under way until then.
	core, notes, err := openCore(ctx, config)
	if errors.Is(err, ErrInterrupted) {
		return exit.Mount.Errorf("interrupted; nothing was served")
	} else if err != nil {
		return err
	}
	time.AfterFunc(settleDelay, settle)
	if err := ready(serve.URL(listener, name), notes); err != nil {
		return err
	}
	return exit.Mount.Wrap(serve.Serve(ctx, listener, core, name))
}

func openCore(ctx context.Context, config Config) (_ *vfs.FS, modelNotes []string, _ error) {
	options := vfs.Options{Nest: config.FS.Nest, MaxShardSize: config.FS.MaxShardSize, Log: config.FS.ErrorLog}
	if !config.All {
		m, err := open(ctx, config)
		if err != nil {
			return nil, nil, err
		}
		return vfs.New(m, options), notes(m), nil
	}
	changes, err := config.Recipe.Anchored()
	if err != nil {
		return nil, nil, exit.WrapOpening(err)
	}
	core, err := vfs.NewAll(ctx, changes.Models(config.Source, config.Model), options)
	return core, nil, exit.WrapOpening(err)
}

// closeListener also removes the private folder of a socket that a parent has made, since it may have been killed.
func closeListener(listener net.Listener) {
	_ = listener.Close()
	if socket, isUnix := listener.Addr().(*net.UnixAddr); isUnix && HasLifeline() {
		_ = os.Remove(filepath.Dir(socket.Name)) // only if it is empty
	}
}
