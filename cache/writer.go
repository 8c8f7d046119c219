package cache

import (
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"
)

// writer is what a fill writes to.
type writer struct {
	part    *part
	sum     checksum
	written atomic.Int64
	failure atomic.Pointer[error] // spoils the entry even if the fill ignores it

	mu     sync.RWMutex // shared by writes, so that seal waits for them
	sealed bool
}

func (w *writer) WriteAt(data []byte, off int64) (n int, err error) {
	w.mu.RLock()
	defer w.mu.RUnlock()
	switch size := w.part.size; {
	case w.sealed:
		err = fs.ErrClosed
	case off < 0 || int64(len(data)) > size-off:
		err = fmt.Errorf("write of %d bytes at %d is outside an entry of %d bytes", len(data), off, size)
	default:
		n, err = w.part.file.WriteAt(data, off)
		w.sum.add(data[:n], off)
		if err != nil {
			failure := w.part.cache.wrap(err)
			w.failure.CompareAndSwap(nil, &failure)
		}
	}
	w.written.Add(int64(n))
	w.part.cache.bytesWritten.Add(int64(n))
	return n, w.part.cache.wrap(err)
}

// seal refuses all later writes.
func (w *writer) seal() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sealed = true
}

// result returns the checksum of the sealed entry, or why it is not whole.
func (w *writer) result() (uint32, error) {
	if failure := w.failure.Load(); failure != nil {
		return 0, *failure
	}
	switch written, size := w.written.Load(), w.part.size; {
	case written < size:
		return 0, w.part.cache.wrap(fmt.Errorf("only %d of an entry's %d bytes were written", written, size))
	case written > size: // some bytes were written twice, which the running checksum cannot follow
		sum, err := checksumOf(w.part.file, size)
		return sum, w.part.cache.wrap(err)
	}
	return w.sum.value.Load(), nil
}
