package source

import (
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// Pull reads part of the file into the page cache. It is a hint, which may be given at any time.
//
// It sends the bytes to /dev/null, which copies nothing and gets the kernel's
// full readahead; POSIX_FADV_WILLNEED and touching a mapping are both slower.
// Readahead follows one reader for each open file, so a pull opens its own.
func (m *Mapping) Pull(offset, length int64) {
	connection, err := m.SyscallConn()
	if err != nil {
		return
	}
	var own *os.File
	_ = connection.Control(func(fd uintptr) {
		if !isCached(fd, offset, length) {
			own, _ = os.Open(fmt.Sprint("/proc/self/fd/", fd))
		}
	})
	if own == nil {
		return
	}
	defer own.Close()
	sink, err := devNull()
	if err != nil {
		return
	}
	pulling.Lock()
	defer pulling.Unlock()
	const step = 2 << 20
	_ = unix.Fadvise(int(own.Fd()), 0, 0, unix.FADV_SEQUENTIAL)
	for end := offset + length; offset < end; {
		if n, _ := unix.Sendfile(int(sink.Fd()), int(own.Fd()), &offset, int(min(step, end-offset))); n <= 0 {
			return
		}
	}
}

// pulling makes pulls take turns, so that the bytes needed first come first.
var pulling sync.Mutex

var devNull = sync.OnceValues(func() (*os.File, error) { return os.OpenFile(os.DevNull, os.O_WRONLY, 0) })

// isCached says no where the kernel does not tell. Pulling cached bytes costs little.
func isCached(fd uintptr, offset, length int64) bool {
	var stat unix.Cachestat_t
	err := unix.Cachestat(uint(fd), &unix.CachestatRange{Off: uint64(offset), Len: uint64(length)}, &stat, 0)
	return length == 0 || err == nil && int64(stat.Cache)*int64(os.Getpagesize()) >= length
}
