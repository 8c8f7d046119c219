//go:build !linux || portable

package fs

import (
	"context"

	"tensorfs/internal/sys"
)

// A connection never exists in a build that cannot mount.
type connection struct{}

func connect(string, *Options, coreOpener) (*connection, error) {
	return nil, sys.ErrNeedsLinux
}

func (*connection) notes() []string { return nil }
func (*connection) wait()           {}
func (*connection) unmount() error  { return sys.ErrNeedsLinux }

func isOwnRequest(context.Context) bool { return false }
