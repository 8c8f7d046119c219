//go:build linux && !portable

package sys

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// DescriptorFolder has an entry for each of the process's open descriptors, named by its number.
const DescriptorFolder = "/proc/self/fd"

// procPath leads to an open file, even to one that has no name.
func procPath(file *os.File) string { return descriptorPath(int(file.Fd())) }

func descriptorPath(fd int) string { return DescriptorFolder + "/" + strconv.Itoa(fd) }

// control runs work on the descriptor of a file that another goroutine may close at any time.
func control(file *os.File, work func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	if closed := raw.Control(func(fd uintptr) { err = work(int(fd)) }); closed != nil {
		return closed
	}
	return err
}

// Reopen opens a file again for reading, even if it has lost its name. Read the result with ReadAt:
// that of the portable twin shares its offset with the original.
func Reopen(file *os.File) (reopened *os.File, err error) {
	err = control(file, func(fd int) (err error) {
		reopened, err = os.Open(descriptorPath(fd))
		return err
	})
	return reopened, err
}

// SetModTime sets the modification time of an open file.
func SetModTime(file *os.File, modified time.Time) error {
	return os.Chtimes(procPath(file), time.Time{}, modified)
}

// RealPath returns an existing path as an absolute one without symlinks. Unlike filepath.EvalSymlinks,
// it asks nothing of a file system that is mounted there, whose server may be stuck.
func RealPath(path string) (string, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", err
	}
	defer func() { _ = unix.Close(fd) }()
	resolved, err := os.Readlink(descriptorPath(fd))
	const deleted = " (deleted)" // the kernel adds this if the file was removed after it was opened
	if !strings.HasSuffix(path, deleted) {
		resolved = strings.TrimSuffix(resolved, deleted)
	}
	return resolved, err
}

// HasWriter reports whether anyone is known to have a file open for writing. file itself is read-only.
// Only the file's owner and root can find out, and not on a network file system.
func HasWriter(file *os.File) bool { return isLeaseRefused(file, unix.F_RDLCK) }

// IsOpenElsewhere reports whether a file is known to be open through another descriptor, within the limits of
// [HasWriter]. While it looks, opening the file with O_NONBLOCK fails with EWOULDBLOCK.
func IsOpenElsewhere(file *os.File) bool { return isLeaseRefused(file, unix.F_WRLCK) }

func isLeaseRefused(file *os.File, lease int) bool {
	_, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, lease)
	if err == nil {
		_, _ = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_UNLCK)
	}
	// NFS and SMB refuse leases for reasons of their own.
	return errors.Is(err, unix.EAGAIN) && FileSystemOf(file) != OtherFileSystem
}
