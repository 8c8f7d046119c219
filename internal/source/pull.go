package source

import (
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

var devNull = sync.OnceValues(func() (*os.File, error) { return os.OpenFile(os.DevNull, os.O_WRONLY, 0) })

// Pull reads part of the file into the page cache. It is a hint, which may be given at any time.
//
// It sends the bytes to /dev/null, which copies nothing and gets the kernel's
// full readahead; POSIX_FADV_WILLNEED and touching a mapping are both slower.
func (m *Mapping) Pull(offset, length int64) {
	const step = 2 << 20
	sink, err := devNull()
	file, fileErr := m.SyscallConn()
	for end := offset + length; offset < end && err == nil && fileErr == nil; offset += step {
		err = file.Control(func(fd uintptr) {
			at, count := offset, min(step, end-offset)
			if _, err := unix.Preadv2(int(fd), [][]byte{{0}}, at+count-1, unix.RWF_NOWAIT); errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EOPNOTSUPP) {
				_, _ = unix.Sendfile(int(sink.Fd()), int(fd), &at, int(count))
			}
		})
	}
}
