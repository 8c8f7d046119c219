package source

import (
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"tensorfs/internal/lru"
)

// Descriptors returns how many files one purpose may keep open: a quarter of the process's limit. The purposes are
// a model's own files, fetched blocks and decoded pieces. The last quarter is for connections and open readers.
var Descriptors = sync.OnceValue(func() int {
	limit := unix.Rlimit{Cur: 1024}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return int(max(min(limit.Cur, 1<<20)/4, 8))
})

// A descriptor is an open file that is closed when too many are, and opened again when it is needed.
type descriptor struct {
	reopen  func() (*os.File, error)
	wasUsed atomic.Bool // since the pool last looked; a flag, so that reads need not take the pool's lock

	mu       sync.RWMutex // shared while the file is in use
	file     *os.File     // or nil
	isClosed bool         // permanently
}

// pool holds the descriptors that are open. Its lock is taken after a descriptor's, so it only tries the others'.
var pool = struct {
	sync.Mutex
	open *lru.Cache[*descriptor, struct{}]
}{open: lru.New[*descriptor, struct{}](lru.Unbounded, nil)}

// use runs work while the file is open.
func (d *descriptor) use(work func(*os.File) error) error {
	d.wasUsed.Store(true)
	d.mu.RLock()
	if d.file != nil {
		defer d.mu.RUnlock()
		return work(d.file)
	}
	d.mu.RUnlock()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.isClosed {
		return os.ErrClosed
	}
	if d.file == nil {
		d.addToPool()
		var err error
		if d.file, err = d.reopen(); err != nil {
			d.removeFromPool()
			return err
		}
	}
	return work(d.file)
}

// addToPool first closes files that have not been used lately, if the pool is full.
// Those that are in use stay open, even past the limit.
func (d *descriptor) addToPool() {
	pool.Lock()
	defer pool.Unlock()
	for tries := 2 * pool.open.Len(); pool.open.Len() >= Descriptors() && tries > 0; tries-- {
		oldest, _, _ := pool.open.Oldest()
		wasUsed := oldest.wasUsed.Swap(false)
		if !wasUsed && oldest.closeIfIdle() {
			pool.open.Remove(oldest)
		} else {
			pool.open.Get(oldest) // makes it the most recently used
		}
	}
	pool.open.Add(d, struct{}{}, 1)
}

func (d *descriptor) removeFromPool() {
	pool.Lock()
	defer pool.Unlock()
	pool.open.Remove(d)
}

// closeIfIdle closes the file until its next use, and reports whether it could.
func (d *descriptor) closeIfIdle() bool {
	if !d.mu.TryLock() {
		return false
	}
	defer d.mu.Unlock()
	d.file.Close()
	d.file = nil
	return true
}

func (d *descriptor) close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.isClosed = true
	file := d.file
	if file == nil {
		return nil
	}
	d.file = nil
	d.removeFromPool()
	return file.Close()
}
