package atomicfile

import (
	"os"

	"tensorfs/internal/sys"
)

// Writer is what a draft's content is written to.
// It starts the writeback as it goes, so that little is left for the final sync.
type Writer struct {
	file             *os.File
	written, flushed int64
}

func (w *Writer) Write(p []byte) (int, error) {
	n, err := w.file.Write(p)
	w.count(int64(n))
	return n, err
}

// CopyRange has the kernel append up to length bytes of another file, by sharing its blocks where the disk can.
func (w *Writer) CopyRange(from *os.File, offset, length int64) (int64, error) {
	n, err := sys.CopyRange(w.file, from, offset, length)
	if err != nil {
		return 0, err
	}
	w.count(n)
	return n, nil
}

func (w *Writer) count(bytes int64) {
	const writebackBytes = 16 << 20
	w.written += bytes
	if pending := w.written - w.flushed; pending >= writebackBytes {
		sys.StartWriteback(w.file, w.flushed, pending)
		w.flushed = w.written
	}
}
