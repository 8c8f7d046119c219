package atomicfile

import (
	"os"

	"golang.org/x/sys/unix"
)

// Writer is what a draft's content is given. It has the disk write while the program does, so that little is left for the final sync.
type Writer struct {
	file             *os.File
	written, flushed int64
}

func (w *Writer) Write(p []byte) (int, error) {
	n, err := w.file.Write(p)
	w.grew(n)
	return n, err
}

// CopyRange has the kernel append up to length bytes of another file, by sharing its blocks where the disk can.
func (w *Writer) CopyRange(from *os.File, offset, length int64) (int64, error) {
	n, err := unix.CopyFileRange(int(from.Fd()), &offset, int(w.file.Fd()), nil, int(length), 0)
	if err != nil {
		return 0, err
	}
	w.grew(n)
	return int64(n), nil
}

func (w *Writer) grew(n int) {
	const step = 16 << 20
	if w.written += int64(n); w.written-w.flushed >= step {
		_ = unix.SyncFileRange(int(w.file.Fd()), w.flushed, w.written-w.flushed, unix.SYNC_FILE_RANGE_WRITE) // Sync has the last word
		w.flushed = w.written
	}
}
