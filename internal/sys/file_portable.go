//go:build !linux || portable

package sys

import (
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// DescriptorFolder has an entry for each of the process's open descriptors, named by its number.
const DescriptorFolder = "/dev/fd"

// Reopen returns a second descriptor for a file. Read it with ReadAt: it shares its offset with the original.
func Reopen(file *os.File) (*os.File, error) { return Dup(file) }

// SetModTime sets the modification time of an open file, and its access time with it, to the microsecond.
func SetModTime(file *os.File, modified time.Time) error {
	at := unix.NsecToTimeval(modified.UnixNano())
	return unix.Futimes(int(file.Fd()), []unix.Timeval{at, at})
}

// RealPath returns an existing absolute path without its symlinks.
func RealPath(path string) (string, error) { return filepath.EvalSymlinks(path) }

// HasWriter cannot find out, and says no.
func HasWriter(*os.File) bool { return false }

// IsOpenElsewhere cannot find out, and says no.
func IsOpenElsewhere(*os.File) bool { return false }
