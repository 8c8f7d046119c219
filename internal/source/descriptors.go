package source

import (
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Descriptors returns how many files one kind of user may keep open: a quarter of the process's limit.
// The kinds are a model's own files, fetched blocks and decoded pieces; the rest is for connections and open readers.
var Descriptors = sync.OnceValue(func() int {
	limit := unix.Rlimit{Cur: 1024}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return int(max(min(limit.Cur, 1<<20)/4, 8))
})

// A descriptor is an open file that is closed when too many are, and opened again when it is needed.
type descriptor struct {
	reopen func() (*os.File, error)
	wanted atomic.Bool // since the pool last looked

	mu       sync.RWMutex
	file     *os.File // or nil
	isClosed bool     // for good
}

// pool holds the descriptors that are open, in the order in which they are looked at for closing.
var pool struct {
	sync.Mutex
	open []*descriptor
}

// use runs work while the file is open.
func (d *descriptor) use(work func(*os.File) error) error {
	d.wanted.Store(true)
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
		d.enterPool()
		var err error
		if d.file, err = d.reopen(); err != nil {
			d.leavePool()
			return err
		}
	}
	return work(d.file)
}

// enterPool makes room by closing files that have not been wanted lately. Those in use stay, even past the limit.
func (d *descriptor) enterPool() {
	pool.Lock()
	defer pool.Unlock()
	for tries := 2 * len(pool.open); len(pool.open) >= Descriptors() && tries > 0; tries-- {
		oldest := pool.open[0]
		if pool.open = pool.open[1:]; oldest.wanted.Swap(false) || !oldest.mu.TryLock() {
			pool.open = append(pool.open, oldest)
			continue
		}
		oldest.file.Close()
		oldest.file = nil
		oldest.mu.Unlock()
	}
	pool.open = append(pool.open, d)
}

func (d *descriptor) leavePool() {
	pool.Lock()
	defer pool.Unlock()
	// Files close in the order in which they were opened, or at once, so the search is short.
	if last := len(pool.open) - 1; pool.open[last] == d {
		pool.open = slices.Delete(pool.open, last, last+1)
	} else if i := slices.Index(pool.open, d); i >= 0 {
		pool.open[i] = pool.open[0]
		pool.open[0] = nil
		pool.open = pool.open[1:]
	}
}

func (d *descriptor) close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	file := d.file
	if d.file, d.isClosed = nil, true; file == nil {
		return nil
	}
	d.leavePool()
	return file.Close()
}
