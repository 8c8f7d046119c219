// Package cache keeps decoded or fetched bytes on disk. It is bounded in size, and evicts the least recently used
// entries first.
//
// All processes of one user that name the same folder share its entries and its limit. The folder may be deleted
// at any time. Every entry has a checksum, so one that was edited, or torn by a power cut, is filled again.
// A process that is stopped holds up the others for a few seconds at most.
//
// Locks are taken in this order: an entry's flight, the flock of its part, Cache.ledgerMu, the flock of the ledger.
package cache

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"tensorfs/internal/lru"
	"tensorfs/internal/sys"
)

// Cache is one process's handle on a cache folder. It is safe for concurrent use.
type Cache struct {
	dir       string // empty if it is the default and the user has no home
	dirErr    error  // why dir could not be made absolute; reported only when the cache is needed
	isDefault bool   // the user named no folder, so a temporary one may stand in
	checkHome sync.Once
	temporary atomic.Pointer[temporaryFolder] // in use in place of dir, if set

	limit        int64       // 0 to follow the folder's
	limitOffered atomic.Bool // limit has had its one chance to raise the folder's
	closed       atomic.Bool

	flights  flights
	verified verifiedEntries
	ledgerMu sync.Mutex // queues goroutines here, since each one that waits in flock takes a thread

	hits, misses, evictions, bytesWritten atomic.Int64
}

// Usage is what a cache folder holds, whichever process wrote it.
type Usage struct {
	Entries int64 // finished entries
	Bytes   int64 // as charged against the limit: in whole 4 KiB blocks, unfinished entries included
}

// Stats holds a Cache's settings and this process's counters.
type Stats struct {
	Dir          string
	Limit        int64 // in force: the Cache's own, or else the folder's
	Hits         int64 // calls of Get served without a fill of their own
	Misses       int64 // fills started
	Evictions    int64 // entries removed to make room
	BytesWritten int64 // by fills, failed ones included
}

// New returns a cache of at most limit bytes under dir, and touches no disk.
//
// An empty dir means tensorfs under [os.UserCacheDir]. If that cannot be written, the cache uses a private folder
// under [os.TempDir], which [Cache.Close] removes.
//
// A limit of zero or less follows the one that the folder remembers, which is 10 GiB at first. A larger limit
// raises the folder's, at the first fill or Tidy. A smaller one is enforced by this Cache alone, on the whole folder.
// With a limit below 4 KiB it keeps nothing, and evicts nothing that others keep.
func New(dir string, limit int64) *Cache {
	c := &Cache{limit: max(limit, 0), isDefault: dir == ""}
	c.verified.sums = lru.New[entryVersion, uint32](maxVerified, nil)
	if c.isDefault {
		base, err := os.UserCacheDir()
		if err != nil {
			return c
		}
		dir = filepath.Join(base, "tensorfs")
	}
	c.dir, c.dirErr = filepath.Abs(dir)
	return c
}

// Get returns the entry for key, exactly size bytes, open for ReadAt. The caller closes it. It stays readable
// after eviction or deletion.
//
// If the entry is absent or damaged, fill must write all of it, in any order and from any number of goroutines.
// Others who ask meanwhile wait for that fill, and try their own if it fails or its process is stopped. Its error
// is returned as it is. A fill may call Get for other keys.
//
// An entry that exceeds the limit, alone or with the fills under way, is served but neither kept nor shared with
// other processes. One that cannot fit on the disk gives an error matching [syscall.ENOSPC] before fill is called.
func (c *Cache) Get(key string, size int64, fill func(io.WriterAt) error) (*os.File, error) {
	if size < 0 {
		return nil, c.wrap(fmt.Errorf("negative entry size %d", size))
	}
	id := entryID{hash: hashKey(key), size: size}
	flight := c.flights.acquire(id)
	defer c.flights.release(id, flight)
	if c.closed.Load() {
		return nil, c.wrap(fs.ErrClosed)
	}
	if flight.file != nil {
		c.hits.Add(1)
		file, err := sys.Reopen(flight.file)
		return file, c.wrap(err)
	}

	file, part, err := c.findOrClaim(id)
	if err != nil {
		return nil, c.wrap(err)
	}
	if file != nil {
		c.hits.Add(1)
		return file, nil
	}
	defer part.release()
	c.misses.Add(1)
	sum, err := part.fill(fill)
	if err != nil {
		return nil, err
	}
	if flight.file, err = sys.Reopen(part.file.File); err != nil {
		return nil, c.wrap(err)
	}
	part.publish(sum)
	file, err = sys.Reopen(flight.file)
	return file, c.wrap(err)
}

// Has reports whether a finished entry for key is there now. It does not verify the entry.
func (c *Cache) Has(key string) bool {
	found := false
	_ = c.inExistingFolder(func(f *folder) error { // without a folder, there is none
		found = f.has(hashKey(key))
		return nil
	})
	return found
}

// Tidy removes what dead writers left, and enforces the limit.
// It creates nothing if the cache does not exist, unless it has a larger limit to remember.
func (c *Cache) Tidy() error {
	if c.dirErr != nil {
		return nil
	}
	if c.limit > defaultLimit {
		f, err := c.makeFolder()
		if err != nil {
			return c.wrap(err)
		}
		f.close()
	} else {
		defer c.limitOffered.Store(true) // a folder that is made later starts with at least as much
	}
	return c.withExistingLedger(func(l *ledger) error {
		entries, err := l.recount()
		if err != nil {
			return err
		}
		limit, err := l.limit()
		if err != nil || c.keepsNothing() {
			return err
		}
		return l.evictDownTo(limit, entries)
	})
}

// Usage measures the cache folder, and changes nothing in it.
func (c *Cache) Usage() (Usage, error) {
	var usage Usage
	err := c.inExistingFolder(func(f *folder) error {
		found, err := f.list()
		usage = Usage{Entries: int64(len(found.entries)), Bytes: found.charge()}
		return err
	})
	return usage, err
}

// Clear removes every entry. Open files, fills under way and the folder's limit are not disturbed.
func (c *Cache) Clear() error {
	return c.withExistingLedger(func(l *ledger) error {
		entries, err := l.recount()
		if err != nil {
			return err
		}
		for _, e := range entries {
			if err := l.remove(e); err != nil {
				return err
			}
		}
		return l.folder.Remove(ledgerName)
	})
}

// Stats returns the settings and this process's counters.
func (c *Cache) Stats() Stats {
	return Stats{
		Dir:          c.dirInUse(),
		Limit:        c.limitInForce(),
		Hits:         c.hits.Load(),
		Misses:       c.misses.Load(),
		Evictions:    c.evictions.Load(),
		BytesWritten: c.bytesWritten.Load(),
	}
}

// Close makes later calls of Get fail, and gives those under way a second to end.
// It then removes the folder, if that is a temporary one.
func (c *Cache) Close() {
	c.closed.Store(true)
	for start := time.Now(); c.flights.any() && time.Since(start) < time.Second; {
		time.Sleep(time.Millisecond)
	}
	if temporary := c.temporary.Load(); temporary != nil {
		temporary.remove()
	}
}

func (c *Cache) withExistingLedger(work func(*ledger) error) error {
	return c.inExistingFolder(func(f *folder) error { return c.withLedger(f, work) })
}

// inExistingFolder treats a folder that is missing, or vanishes meanwhile, as an empty one.
func (c *Cache) inExistingFolder(work func(*folder) error) error {
	f, err := c.openFolder()
	if err == nil {
		defer f.close()
		err = work(f)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return c.wrap(err)
}

// wrap names the cache in an error.
func (c *Cache) wrap(err error) error {
	switch {
	case err == nil:
		return nil
	case c.dirErr != nil:
		return fmt.Errorf("no cache folder: %w", err)
	case c.temporary.Load() != nil:
		const advice = "the home folder cannot be written, so name a cache with --cache-dir or XDG_CACHE_HOME"
		return fmt.Errorf("temporary cache %q: %w; %s", c.dirInUse(), err, advice)
	default:
		return fmt.Errorf("cache %q: %w", c.dir, err)
	}
}
