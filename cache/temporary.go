package cache

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// A temporaryFolder stands in for the default cache where the user has no home that can be written, as under
// docker run --user. It belongs to one Cache, which holds its flock. If that process is killed, the next one to
// make such a folder finds the lock free and removes what was left.
type temporaryFolder struct {
	path string

	mu      sync.Mutex
	lock    *os.File // nil until the folder has been made
	removed bool
}

// temporaryFolders has a *temporaryFolder as a key for each one that exists.
var temporaryFolders sync.Map

// RemoveTemporary removes the temporary folders of all caches that are still open, for a process that is ending.
func RemoveTemporary() {
	for folder := range temporaryFolders.Range {
		folder.(*temporaryFolder).remove()
	}
}

// temporaryInUse returns the folder that stands in for the default one, or nil.
func (c *Cache) temporaryInUse() *temporaryFolder {
	c.checkHome.Do(func() {
		if c.isDefault && (c.dir == "" || !isWritable(c.lastingPath())) {
			c.switchToTemporary()
		}
	})
	return c.temporary.Load()
}

// switchToTemporary chooses a name for the folder, which is made only when there is something to put in it.
func (c *Cache) switchToTemporary() {
	path := filepath.Join(os.TempDir(), temporaryPrefix()+rand.Text())
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	c.temporary.CompareAndSwap(nil, &temporaryFolder{path: path})
}

func temporaryPrefix() string { return fmt.Sprintf("tensorfs-cache-%d-", os.Geteuid()) }

// isWritable reports whether files can be made in a folder or, if it is missing, in the nearest one above it.
func isWritable(path string) bool {
	err := unix.Access(path, unix.W_OK|unix.X_OK)
	if errors.Is(err, fs.ErrNotExist) && path != filepath.Dir(path) {
		return isWritable(filepath.Dir(path))
	}
	return err == nil
}

// create makes the folder, unless it is there.
func (t *temporaryFolder) create() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.removed {
		return fs.ErrClosed
	}
	if t.lock == nil {
		removeAbandoned(filepath.Dir(t.path))
	}
	temporaryFolders.Store(t, nil)
	if err := os.Mkdir(t.path, 0o700); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	lock, err := os.Open(t.path)
	if err != nil {
		return err
	}
	_ = flock(lock, unix.LOCK_NB) // where locks fail, they fail for removeAbandoned too
	if t.lock != nil {            // of a folder that someone has deleted
		unlockAndClose(t.lock)
	}
	t.lock = lock
	return nil
}

func (t *temporaryFolder) remove() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.removed = true
	if t.lock != nil {
		for range 10 { // a fill that is still under way may add a file
			if os.RemoveAll(t.path) == nil {
				break
			}
		}
		unlockAndClose(t.lock)
		t.lock = nil
	}
	temporaryFolders.Delete(t)
}

// removeAbandoned removes this user's temporary folders in parent whose processes have died.
func removeAbandoned(parent string) {
	found, _ := os.ReadDir(parent)
	for _, entry := range found {
		if !strings.HasPrefix(entry.Name(), temporaryPrefix()) {
			continue
		}
		path := filepath.Join(parent, entry.Name())
		dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
		if err != nil {
			continue
		}
		info, err := dir.Stat()
		if err == nil && checkPrivate(info) == nil && flock(dir, unix.LOCK_NB) == nil {
			_ = os.RemoveAll(path) // or else the next process tries again
		}
		unlockAndClose(dir)
	}
}
