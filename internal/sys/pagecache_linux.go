//go:build linux && !portable

package sys

import (
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// AdviseRandom turns the kernel's readahead off for an open file. It is a hint.
func AdviseRandom(file *os.File) { _ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_RANDOM) }

// AdviseSequential gives an open file the kernel's full readahead. It is a hint.
func AdviseSequential(file *os.File) { _ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_SEQUENTIAL) }

// IsCached reports whether a range of a file is known to be in the page cache.
func IsCached(file *os.File, offset, length int64) bool {
	var stat unix.Cachestat_t
	err := control(file, func(fd int) error {
		return unix.Cachestat(uint(fd), &unix.CachestatRange{Off: uint64(offset), Len: uint64(length)}, &stat, 0)
	})
	return err == nil && int64(stat.Cache)*int64(os.Getpagesize()) >= length
}

// Prefetch reads a range of a file into the page cache. It is a hint.
//
// It sends the range to /dev/null, which copies nothing and gets the kernel's full readahead.
// POSIX_FADV_WILLNEED and touching a mapping are both slower.
func Prefetch(file *os.File, offset, length int64) {
	sink, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return
	}
	defer func() { _ = sink.Close() }()
	AdviseSequential(file)
	const chunkSize = 2 << 20
	for end := offset + length; offset < end; {
		sent, _ := unix.Sendfile(int(sink.Fd()), int(file.Fd()), &offset, int(min(chunkSize, end-offset)))
		if sent <= 0 {
			return
		}
	}
}

// Populate enters a slice of a mapping in the page tables, which spares the kernel its page faults when it copies
// from there. It touches no byte, so it does no harm if the file has been cut or unmapped meanwhile. It is a hint.
func Populate(mapped []byte) {
	const chunkSize = 2 << 20 // each call holds up the process's other changes to its mappings
	for chunk := range slices.Chunk(mapped, chunkSize) {
		address := uintptr(unsafe.Pointer(unsafe.SliceData(chunk)))
		inPage := address % uintptr(os.Getpagesize())
		length := uintptr(len(chunk)) + inPage
		if _, _, errno := unix.Syscall(unix.SYS_MADVISE, address-inPage, length, unix.MADV_POPULATE_READ); errno != 0 {
			return
		}
	}
}

// UseHugePages asks for huge pages behind a large buffer that has not been touched yet, which spares most of its
// page faults. The buffer must start on a page. It is a hint.
func UseHugePages(buffer []byte) { _ = unix.Madvise(buffer, unix.MADV_HUGEPAGE) }
