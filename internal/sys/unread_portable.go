//go:build !linux || portable

package sys

import (
	"context"
	"errors"
	"net"
)

// Unread would return how many of the bytes written to a connection its peer has not read yet.
func Unread(*net.TCPConn) (int, error) { return 0, errors.ErrUnsupported }

// AwaitRead would wait until [Unread] is at most a number of bytes.
func AwaitRead(context.Context, *net.TCPConn, int) error { return errors.ErrUnsupported }
