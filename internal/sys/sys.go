// Package sys holds the system calls that only Linux has. Each has a portable twin, written with POSIX calls alone.
//
// A twin does the same job more slowly, does nothing where the call is only a hint, or fails with
// [errors.ErrUnsupported], which the call may also do on Linux for some file systems. Callers need no build tags.
//
// Other systems get the twins. The build tag "portable" selects them on Linux, so that they can be tested there.
package sys

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// IgnoringEINTR repeats a system call for as long as a signal interrupts it.
func IgnoringEINTR(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// Dup returns a second descriptor for file, which shares its offset and its locks.
func Dup(file *os.File) (*os.File, error) {
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("dup", err)
	}
	return os.NewFile(uintptr(fd), file.Name()), nil
}

// renameIfAbsent is [RenameNoReplace] in two steps, between which another process may take the name.
func renameIfAbsent(from, to string) error {
	if _, err := os.Lstat(to); err == nil {
		return unix.EEXIST
	}
	return unix.Rename(from, to)
}
