package cache

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Besides the ledger and the limit, a folder holds these files, where HASH is that of an entry's key:
//
//	HASH.part          an entry that is being filled, by whoever holds its flock
//	HASH               a finished entry, and nothing but its bytes, as the kernel may be given the whole file
//	sum-HASH-SIZE-CRC  an empty file that vouches for those bytes; its time is that of the entry's last use
//
// Releases without checksums may share the folder. They hash their keys differently, so neither side serves the
// other's entries, but both count and evict all of them. Their newest entries are named HASH.BOOT-ID.
const partSuffix = ".part"

func hashKey(key string) string {
	sum := sha256.Sum256([]byte("with checksum: " + key))
	return hex.EncodeToString(sum[:])
}

type entryID struct {
	hash string
	size int64
}

func (id entryID) checksumName(sum uint32) string {
	return fmt.Sprintf("sum-%s-%d-%08x", id.hash, id.size, sum)
}

// errReplaced says that a name no longer leads to the file that was opened by it.
var errReplaced = fmt.Errorf("replaced while in use: %w", fs.ErrNotExist)

// folder is the folder that holds the entries, kept open so that it cannot be swapped once it has been checked.
type folder struct {
	*os.Root
	verified *verifiedEntries
}

// lastingPath has the user's id in it so that several users can name the same directory.
func (c *Cache) lastingPath() string {
	return filepath.Join(c.dir, fmt.Sprintf("tensorfs-v1-%d", os.Geteuid()))
}

func (c *Cache) folderPath() string {
	if temporary := c.temporaryInUse(); temporary != nil {
		return temporary.path
	}
	return c.lastingPath()
}

// dirInUse is the cache's folder as the user knows it.
func (c *Cache) dirInUse() string {
	if temporary := c.temporaryInUse(); temporary != nil {
		return temporary.path
	}
	return c.dir
}

func (c *Cache) openFolder() (*folder, error) {
	if c.dirErr != nil {
		return nil, c.dirErr
	}
	path := c.folderPath()
	info, err := os.Lstat(path)
	if err != nil {
		return nil, err
	}
	if err := checkPrivate(info); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(path)
	if err != nil {
		return nil, err
	}
	f := &folder{Root: root, verified: &c.verified}
	opened, err := f.Stat(".")
	if err == nil && (!os.SameFile(info, opened) || checkPrivate(opened) != nil) {
		err = errReplaced
	}
	if err != nil {
		f.close()
		return nil, err
	}
	return f, nil
}

// makeFolder opens the folder, and creates it if it is missing.
func (c *Cache) makeFolder() (*folder, error) {
	f, err := c.openFolder()
	if !errors.Is(err, fs.ErrNotExist) || c.dirErr != nil {
		return f, err
	}
	if err := c.createFolder(); err != nil {
		return nil, err
	}
	return c.openFolder()
}

func (c *Cache) createFolder() error {
	if c.temporaryInUse() == nil {
		err := os.MkdirAll(c.lastingPath(), 0o700)
		if errors.Is(err, fs.ErrNotExist) { // a folder above may have been deleted at that moment
			err = os.MkdirAll(c.lastingPath(), 0o700)
		}
		// MkdirAll says "exists" of a folder that another process made and that is gone again.
		if err == nil || errors.Is(err, fs.ErrExist) && !c.isDefault {
			return nil
		}
		if !c.isDefault {
			return err
		}
		c.switchToTemporary() // the permissions did not show it, as with a full quota or a dangling link
	}
	if c.closed.Load() {
		return fs.ErrClosed
	}
	return c.temporaryInUse().create()
}

func checkPrivate(info fs.FileInfo) error {
	switch owner := info.Sys().(*syscall.Stat_t).Uid; {
	case !info.IsDir():
		return fmt.Errorf("%q is a link or a file, not a folder", info.Name())
	case int(owner) != os.Geteuid():
		return fmt.Errorf("%q belongs to another user (uid %d)", info.Name(), owner)
	case info.Mode().Perm()&0o077 != 0:
		return fmt.Errorf("%q is open to other users (mode %04o, want 0700)", info.Name(), info.Mode().Perm())
	}
	return nil
}

func (f *folder) close() { _ = f.Close() }

func (f *folder) has(name string) bool {
	_, err := f.Lstat(name)
	return err == nil
}

// openEntry fails with EWOULDBLOCK where Open would wait for a process that was stopped in isOpen, with its lease.
func (f *folder) openEntry(name string) (*os.File, error) {
	return f.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0)
}

// find opens a finished entry, verifies it and marks it as used. It returns nil if there is none that can be served.
// Whatever then keeps a new one from being written is the error to report.
func (f *folder) find(id entryID) *os.File {
	file, err := f.openEntry(id.hash)
	if err != nil {
		return nil
	}
	info, err := file.Stat()
	if err == nil && info.Mode().IsRegular() && info.Size() == id.size {
		sum, err := f.verified.checksumOf(file, versionOf(id.hash, info))
		if err == nil && f.markUsed(id.checksumName(sum)) {
			return file
		}
	}
	_ = file.Close()
	return nil
}

// markUsed sets the time of a checksum's file, and reports whether that exists.
func (f *folder) markUsed(name string) (exists bool) {
	return f.touch(name) == nil || f.has(name) // a failure alone costs only the entry's turn to be evicted
}

// touch gives the time itself, as the kernel's file clock is too coarse to order hits.
func (f *folder) touch(name string) error {
	now := time.Now()
	return f.Chtimes(name, now, now)
}

// leadsTo reports whether name is still the name of file.
func (f *folder) leadsTo(name string, file *os.File) bool {
	named, err := f.Lstat(name)
	if err != nil {
		return false
	}
	opened, err := file.Stat()
	return err == nil && os.SameFile(named, opened)
}

// rename renames file and no other. Between the check and the renaming the user may empty the folder and a new
// writer take the name, so it checks afterwards too.
func (f *folder) rename(file *os.File, from, to string) error {
	if !f.leadsTo(from, file) {
		return errReplaced
	}
	if err := f.Rename(from, to); err != nil {
		return err
	}
	if !f.leadsTo(to, file) {
		return errors.Join(errReplaced, f.Remove(to))
	}
	return nil
}

// removeIfPresent is Remove, for which a missing file is no error.
func (f *folder) removeIfPresent(name string) error {
	if err := f.Remove(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
