package cache

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	ledgerName   = "ledger"
	ledgerFormat = "%s %20d\n" // boot id and total, of fixed width so that one write replaces the last
	blockSize    = 4096

	// A full cache of more than manyEntries evicts up to 1/spareShare extra, so that one scan serves many inserts.
	manyEntries = 256
	spareShare  = 32
)

// ledger is the running total that all processes share. Its lock covers every change to the names and sizes in
// the folder, so a scan under it is exact. A crash or a deletion leaves the total too high, which costs one scan.
type ledger struct {
	cache  *Cache
	folder *folder
	file   *os.File
	total  int64
	known  bool
}

// charge is what size bytes count against the limit.
func charge(size int64) int64 {
	return (min(size, math.MaxInt64-blockSize) + blockSize - 1) / blockSize * blockSize
}

func (c *Cache) withLedger(f *folder, work func(*ledger) error) error {
	c.ledgerMu.Lock()
	defer c.ledgerMu.Unlock()
	overtaken, err := c.holdLedger(f, os.O_CREATE, work)
	for overtaken { // the ledger in its place may have missed this work
		overtaken, _ = c.holdLedger(f, 0, func(l *ledger) error {
			l.known = false
			return nil
		})
	}
	return err
}

// holdLedger removes a ledger whose holder has stopped, and starts another. It reports whether that befell its own.
func (c *Cache) holdLedger(f *folder, openFlags int, work func(*ledger) error) (overtaken bool, err error) {
	file, err := f.lock(ledgerName, openFlags)
	for errors.Is(err, errReplaced) || errors.Is(err, errStalled) {
		if errors.Is(err, errStalled) {
			if err := f.Remove(ledgerName); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return false, err
			}
		}
		file, err = f.lock(ledgerName, openFlags)
	}
	if err != nil {
		return false, err
	}
	defer file.unlock()
	l := &ledger{cache: c, folder: f, file: file.File}
	l.load()
	defer l.store()
	err = work(l)
	return !f.leadsTo(ledgerName, l.file), err
}

// load distrusts another boot's total, which may not have reached the disk.
func (l *ledger) load() {
	var text [64]byte
	var boot string
	n, _ := l.file.ReadAt(text[:], 0)
	_, err := fmt.Sscanf(string(text[:n]), ledgerFormat, &boot, &l.total)
	l.known = err == nil && boot == l.folder.boot && l.total >= 0
}

// store empties the file if it has no total or cannot write it, so that the next holder counts.
func (l *ledger) store() {
	if l.known {
		if _, err := l.file.WriteAt(fmt.Appendf(nil, ledgerFormat, l.folder.boot, l.total), 0); err == nil {
			return
		}
	}
	_ = l.file.Truncate(0)
}

// recount sweeps the folder, sets the total and returns the whole entries, least recently used first.
func (l *ledger) recount() ([]item, error) {
	items, err := l.folder.list()
	if err != nil {
		return nil, err
	}
	l.total, l.known = 0, true
	for _, it := range items {
		l.total += charge(it.size)
	}
	entries := items[:0]
	for _, it := range items {
		switch it.state {
		case partial:
			err = l.sweepPart(it)
		case stale:
			err = l.remove(it.name, it.size)
		case fresh, lasting:
			entries = append(entries, it)
		}
		if err != nil {
			return nil, err
		}
	}
	slices.SortFunc(entries, func(a, b item) int { return a.used.Compare(b.used) })
	return entries, nil
}

func (l *ledger) sweepPart(it item) error {
	file, err := l.folder.tryLock(it.name, 0)
	if errors.Is(err, unix.EWOULDBLOCK) || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer file.unlock()
	return l.remove(it.name, it.size)
}

func (l *ledger) remove(name string, size int64) error {
	if err := l.folder.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	l.total -= charge(size)
	return nil
}

func (l *ledger) evict(e item) error {
	err := l.remove(e.name, e.size)
	if err == nil {
		l.cache.evictions.Add(1)
	}
	return err
}

func (l *ledger) evictDownTo(target int64, entries []item) error {
	for _, e := range entries {
		if l.total <= target {
			break
		}
		if err := l.evict(e); err != nil {
			return err
		}
	}
	return nil
}

// makeRoom evicts until size more bytes fit under the limit. If they never would, it evicts nothing.
func (l *ledger) makeRoom(size int64) (fits bool, err error) {
	limit, err := l.limit()
	target := limit - charge(size)
	if err != nil || target < 0 || limit < blockSize {
		return false, err
	}
	if l.known && l.total <= target {
		return true, nil
	}
	entries, err := l.recount()
	if err != nil || l.total <= target {
		return err == nil, err
	}
	victims, left := 0, l.total
	for ; victims < len(entries) && left > target; victims++ {
		left -= charge(entries[victims].size)
	}
	if left > target {
		return false, nil
	}
	for _, e := range spare(entries, victims, limit/spareShare-(target-left)) {
		left -= charge(e.size)
	}
	return true, l.evictDownTo(left, entries)
}

// spare returns the entries to evict beyond the first few that must go, of at most so many bytes.
func spare(entries []item, needed int, bytes int64) []item {
	if len(entries) <= manyEntries {
		return nil
	}
	extra := entries[needed:min(needed+len(entries)/spareShare, len(entries))]
	for i, e := range extra {
		if bytes -= charge(e.size); bytes < 0 {
			return extra[:i]
		}
	}
	return extra
}
