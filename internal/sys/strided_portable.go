//go:build !linux || portable

package sys

import "errors"

// CopyStrided fails, since POSIX has no call that copies within a process.
func CopyStrided(_, _ []byte, _, _ int) error { return errors.ErrUnsupported }
