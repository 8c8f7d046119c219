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
	file, err := f.lock(ledgerName, os.O_CREATE, 0)
	for errors.Is(err, errReplaced) {
		file, err = f.lock(ledgerName, os.O_CREATE, 0)
	}
	if err != nil {
		return err
	}
	defer unlock(file)
	l := &ledger{cache: c, folder: f, file: file}
	l.load()
	defer l.store()
	return work(l)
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
	file, err := l.folder.lock(it.name, 0, unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer unlock(file)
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
	target := l.cache.limit - charge(size)
	if target < 0 {
		return false, nil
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
	if len(entries) > manyEntries {
		floor := target - l.cache.limit/spareShare
		for _, e := range entries[victims:min(victims+len(entries)/spareShare, len(entries))] {
			if left-charge(e.size) < floor {
				break
			}
			left -= charge(e.size)
		}
	}
	return true, l.evictDownTo(left, entries)
}
