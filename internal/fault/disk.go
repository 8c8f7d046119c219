package fault

import (
	"errors"
	"syscall"
)

// IsDiskFull reports whether a write failed for lack of space, on the disk or in the user's quota.
func IsDiskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}
