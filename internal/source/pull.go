package source

import (
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// pull sends part of a file to /dev/null, which copies nothing and gets the kernel's
// full readahead; POSIX_FADV_WILLNEED and touching a mapping are both slower.
// Readahead follows one reader for each open file, so a pull opens its own.
func pull(from user, offset, length int64) {
	withDescriptor := func(work func(fd uintptr)) {
		_ = from.use(func(file *os.File) error {
			connection, err := file.SyscallConn()
			if err != nil {
				return err
			}
			return connection.Control(work)
		})
	}
	cached := true
	withDescriptor(func(fd uintptr) { cached = isCached(fd, offset, length) })
	if cached {
		return
	}
	pulling.Lock()
	defer pulling.Unlock()
	sink, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return
	}
	defer sink.Close()
	var own *os.File
	withDescriptor(func(fd uintptr) { own, _ = os.Open(fmt.Sprint("/proc/self/fd/", fd)) })
	if own == nil {
		return
	}
	defer own.Close()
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

// isCached says no where the kernel does not tell. Pulling cached bytes costs little.
func isCached(fd uintptr, offset, length int64) bool {
	var stat unix.Cachestat_t
	err := unix.Cachestat(uint(fd), &unix.CachestatRange{Off: uint64(offset), Len: uint64(length)}, &stat, 0)
	return length == 0 || err == nil && int64(stat.Cache)*int64(os.Getpagesize()) >= length
}
