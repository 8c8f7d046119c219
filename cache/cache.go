// Package cache keeps decoded or fetched bytes on disk, bounded in size, least recently used out first.
//
// All processes of one user that name the same folder share its entries and its bound. An entry is whole or
// absent, even after a kill or a power cut, and the folder may be deleted at any time. A process that is stopped
// holds up the others for a few seconds at most.
package cache

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Cache is one process's handle on a cache folder. It is safe for concurrent use and needs no closing.
type Cache struct {
	dir     string
	dirErr  error       // why there is no dir; reported only when the cache is needed
	limit   int64       // 0 to follow the folder's
	offered atomic.Bool // the folder has had its chance to take on limit
	closed  atomic.Bool

	flights  flights
	settler  settler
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
// An empty dir means tensorfs under [os.UserCacheDir].
//
// A limit of zero or less follows the one that the folder remembers, which is 10 GiB at first. A larger limit
// raises the folder's, at the first fill or Tidy. A smaller one is enforced by this Cache alone, on the whole folder.
// One below 4 KiB keeps nothing, and leaves what others keep.
func New(dir string, limit int64) *Cache {
	c := &Cache{limit: max(limit, 0), settler: settler{delay: settleDelay}}
	if dir == "" {
		base, err := os.UserCacheDir()
		if err != nil {
			c.dirErr = err
			return c
		}
		dir = filepath.Join(base, "tensorfs")
	}
	c.dir, c.dirErr = filepath.Abs(dir)
	return c
}

// Get returns the entry for key, exactly size bytes, open for reading. The caller closes it. It stays readable
// after eviction or deletion.
//
// If the entry is absent, fill must write all of it, in any order and from any number of goroutines. Others who
// ask meanwhile wait for that fill, and try their own if it fails or its process is stopped. Its error is returned
// as it is. A fill may call Get for other keys.
//
// An entry that exceeds the limit, alone or with the fills under way, is served but neither kept nor shared with
// other processes. One that cannot fit on the disk gives an error matching [syscall.ENOSPC] before fill is called.
func (c *Cache) Get(key string, size int64, fill func(io.WriterAt) error) (*os.File, error) {
	if size < 0 {
		return nil, c.wrap(fmt.Errorf("negative entry size %d", size))
	}
	id := identify(key, size)
	flight := c.flights.join(id)
	defer c.flights.leave(id, flight)
	if c.closed.Load() {
		return nil, c.wrap(fs.ErrClosed)
	}
	if flight.file != nil {
		c.hits.Add(1)
		file, err := reopen(flight.file)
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
	if err := part.run(fill); err != nil {
		return nil, err
	}
	if flight.file, err = reopen(part.file.File); err != nil {
		return nil, c.wrap(err)
	}
	part.publish()
	file, err = reopen(flight.file)
	return file, c.wrap(err)
}

// Has reports whether a whole entry for key is there now.
func (c *Cache) Has(key string) (found bool) {
	_ = c.inExistingFolder(func(f *folder) error { // without a folder, it is not
		found = slices.ContainsFunc(f.wholeNames(identify(key, 0).hash), func(name string) bool {
			_, err := f.Lstat(name)
			return err == nil
		})
		return nil
	})
	return found
}

// Tidy removes what dead writers and earlier boots left, and enforces the limit.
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
		defer c.offered.Store(true) // a folder that is made later starts with at least as much
	}
	return c.maintain(func(l *ledger) error {
		entries, err := l.recount()
		if err != nil {
			return err
		}
		for _, e := range entries {
			if e.state == fresh {
				c.settleLater(e.hash)
			}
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
		items, err := f.list()
		for _, it := range items {
			usage.Bytes += charge(it.size)
			if it.state == fresh || it.state == lasting {
				usage.Entries++
			}
		}
		return err
	})
	return usage, err
}

// Clear removes every entry. Open files, fills under way and the folder's limit are not disturbed.
func (c *Cache) Clear() error {
	return c.maintain(func(l *ledger) error {
		entries, err := l.recount()
		if err != nil {
			return err
		}
		for _, e := range entries {
			if err := l.remove(e.name, e.size); err != nil {
				return err
			}
		}
		return l.folder.Remove(ledgerName)
	})
}

// Stats returns the settings and this process's counters.
func (c *Cache) Stats() Stats {
	return Stats{
		Dir:          c.dir,
		Limit:        c.limitInForce(),
		Hits:         c.hits.Load(),
		Misses:       c.misses.Load(),
		Evictions:    c.evictions.Load(),
		BytesWritten: c.bytesWritten.Load(),
	}
}

// Close ends the flushing of new entries, which goes on in the background, and makes later calls of Get fail. It
// gives those under way a second to end. Only a program that removes the folder afterwards needs it.
func (c *Cache) Close() {
	c.closed.Store(true)
	for start := time.Now(); c.flights.any() && time.Since(start) < time.Second; {
		time.Sleep(time.Millisecond)
	}
	c.settler.working.Lock()
	defer c.settler.working.Unlock()
}

func (c *Cache) maintain(work func(*ledger) error) error {
	return c.inExistingFolder(func(f *folder) error { return c.withLedger(f, work) })
}

// inExistingFolder takes a folder that is missing, or vanishes meanwhile, for an empty one.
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

func (c *Cache) wrap(err error) error {
	switch {
	case err == nil:
		return nil
	case c.dirErr != nil:
		return fmt.Errorf("no cache folder: %w", err)
	default:
		return fmt.Errorf("cache %q: %w", c.dir, err)
	}
}
