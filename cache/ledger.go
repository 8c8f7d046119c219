package cache

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"tensorfs/internal/sys"
)

const (
	ledgerName   = "ledger"
	ledgerFormat = "%s %20d\n" // boot id and total, of fixed width so that one write replaces the last
	blockSize    = 4096

	// A full cache of more than manyEntries evicts up to 1/extraShare more than it must,
	// so that one scan of the folder serves many inserts.
	manyEntries = 256
	extraShare  = 32
)

// ledger is a file with the folder's total size, which all processes share. Its lock covers every change to the
// names and sizes in the folder, so a scan under it is exact. A crash or a deletion leaves the total too high,
// which costs one scan.
type ledger struct {
	cache  *Cache
	folder *folder
	file   *os.File
	total  int64
	known  bool // total can be trusted
}

// charge is what size bytes count against the limit.
func charge(size int64) int64 {
	return (min(size, math.MaxInt64-blockSize) + blockSize - 1) / blockSize * blockSize
}

func bootID() string { return cmp.Or(sys.BootID(), "unknown") }

// withLedger runs work while it holds the ledger's lock.
func (c *Cache) withLedger(f *folder, work func(*ledger) error) error {
	c.ledgerMu.Lock()
	defer c.ledgerMu.Unlock()
	replaced, err := c.lockLedger(f, os.O_CREATE, work)
	for replaced { // the new ledger may have missed this work
		replaced, _ = c.lockLedger(f, 0, func(l *ledger) error {
			l.known = false
			return nil
		})
	}
	return err
}

// lockLedger is one attempt of withLedger. If a stopped process has the lock, it removes that ledger and starts
// another. It reports whether another process did the same to this one while work ran.
func (c *Cache) lockLedger(f *folder, openFlags int, work func(*ledger) error) (replaced bool, err error) {
	file, err := f.lock(ledgerName, openFlags)
	for errors.Is(err, errReplaced) || errors.Is(err, errStalled) {
		if errors.Is(err, errStalled) {
			if err := f.removeIfPresent(ledgerName); err != nil {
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
	l.known = err == nil && boot == bootID() && l.total >= 0
}

// store empties the file if it has no total or cannot write it, so that the next process counts.
func (l *ledger) store() {
	if l.known {
		if _, err := l.file.WriteAt(fmt.Appendf(nil, ledgerFormat, bootID(), l.total), 0); err == nil {
			return
		}
	}
	_ = l.file.Truncate(0)
}

// recount scans the folder, removes what is left over and sets the total.
// It returns the finished entries, least recently used first.
func (l *ledger) recount() ([]dataFile, error) {
	found, err := l.folder.list()
	if err != nil {
		return nil, err
	}
	l.total = found.charge()
	l.known = true
	for _, part := range found.parts {
		if err := l.removeIfAbandoned(part); err != nil {
			return nil, err
		}
	}
	for _, name := range found.orphans {
		_ = l.folder.Remove(name) // it takes no space
	}
	return found.entries, nil
}

// removeIfAbandoned removes a part whose lock is free, as its writer has died.
func (l *ledger) removeIfAbandoned(part dataFile) error {
	file, err := l.folder.tryLock(part.name, 0)
	if errors.Is(err, unix.EWOULDBLOCK) || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer file.unlock()
	return l.remove(part)
}

func (l *ledger) remove(file dataFile) error {
	if err := l.folder.removeIfPresent(file.name); err != nil {
		return err
	}
	l.total -= charge(file.size)
	for _, name := range file.checksums {
		_ = l.folder.Remove(name) // or else the next recount does
	}
	return nil
}

func (l *ledger) evict(e dataFile) error {
	err := l.remove(e)
	if err == nil {
		l.cache.evictions.Add(1)
	}
	return err
}

func (l *ledger) evictDownTo(target int64, entries []dataFile) error {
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

// evictForLimit evicts until size more bytes fit under the limit. If they never would, it evicts nothing.
func (l *ledger) evictForLimit(size int64) (fits bool, err error) {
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
	remaining := l.total
	victims := 0
	for ; victims < len(entries) && remaining > target; victims++ {
		remaining -= charge(entries[victims].size)
	}
	if remaining > target {
		return false, nil
	}
	for _, e := range extraVictims(entries, victims, limit/extraShare-(target-remaining)) {
		remaining -= charge(e.size)
	}
	return true, l.evictDownTo(remaining, entries)
}

// extraVictims returns entries of at most maxBytes to evict in advance, after the first few that are needed.
func extraVictims(entries []dataFile, needed int, maxBytes int64) []dataFile {
	if len(entries) <= manyEntries {
		return nil
	}
	extra := entries[needed:min(needed+len(entries)/extraShare, len(entries))]
	for i, e := range extra {
		maxBytes -= charge(e.size)
		if maxBytes < 0 {
			return extra[:i]
		}
	}
	return extra
}
