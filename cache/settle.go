package cache

import (
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	settleDelay = 10 * time.Second
	flushStep   = 8 << 20
)

// settler makes fresh entries lasting, in the background, so that no reader waits for the disk.
// What it has not reached when the process ends is picked up after a later Tidy in the same boot.
type settler struct {
	delay   time.Duration
	working sync.Mutex // held while it may change the folder

	mu    sync.Mutex
	queue []unsettled
	armed bool // a timer is set or its function is running
}

type unsettled struct {
	hash string
	due  time.Time
}

func (c *Cache) settleLater(hash string) {
	s := &c.settler
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queue = append(s.queue, unsettled{hash, time.Now().Add(s.delay)})
	if !s.armed {
		s.armed = true
		time.AfterFunc(s.delay, c.settleDue)
	}
}

func (c *Cache) settleDue() {
	c.settler.working.Lock()
	defer c.settler.working.Unlock()
	for hash, ok := c.nextDue(); ok; hash, ok = c.nextDue() {
		// An entry that fails to settle is only lost at the next boot.
		_ = c.inExistingFolder(func(f *folder) error { return c.settle(f, hash) })
	}
}

// nextDue takes an entry off the queue, or sets the timer for the first that is not due yet.
func (c *Cache) nextDue() (hash string, ok bool) {
	s := &c.settler
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.queue) == 0 || c.closed.Load() {
		s.queue, s.armed = nil, false
		return "", false
	}
	next := s.queue[0]
	if wait := time.Until(next.due); wait > 0 {
		time.AfterFunc(wait, c.settleDue)
		return "", false
	}
	s.queue = s.queue[1:]
	return next.hash, true
}

func (c *Cache) settle(f *folder, hash string) error {
	name := f.freshName(hash)
	file, err := f.openEntry(name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	flushErr := c.flush(file, info.Size())
	if c.closed.Load() || !f.leadsTo(name, file) {
		return nil // if cleared meanwhile, do not bring the ledger back
	}
	return c.withLedger(f, func(l *ledger) error {
		if flushErr != nil && f.leadsTo(name, file) {
			return l.remove(name, info.Size()) // its bytes would go wrong once they left the page cache
		}
		return f.rename(file, name, hash)
	})
}

// flush works in steps because a process cannot end while one of its threads is in fsync.
func (c *Cache) flush(file *os.File, size int64) error {
	for off := int64(0); off < size; off += flushStep {
		if c.closed.Load() {
			return os.ErrClosed
		}
		err := uninterrupted(func() error {
			return unix.SyncFileRange(int(file.Fd()), off, flushStep, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT)
		})
		if err != nil && !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
	}
	return file.Sync()
}
