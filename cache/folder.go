package cache

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/internal/lazy"
)

// state is how far an entry has come. Its file's name tells.
type state int

const (
	partial state = iota // HASH.part: being filled, by whoever holds its lock
	fresh                // HASH.BOOT: whole, but perhaps only in this boot's page cache
	stale                // HASH.BOOT of another boot: not to be trusted
	lasting              // HASH: whole on the disk
)

const partSuffix = ".part"

var entryName = lazy.Regexp(`^([0-9a-f]{64})(\.part|\.[0-9a-f-]{36})?$`)

var bootID = sync.OnceValues(func() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
})

// errReplaced says that a name no longer leads to the file that was opened by it.
var errReplaced = fmt.Errorf("replaced while in use: %w", fs.ErrNotExist)

type entryID struct {
	hash string
	size int64
}

func identify(key string, size int64) entryID {
	sum := sha256.Sum256([]byte(key))
	return entryID{hex.EncodeToString(sum[:]), size}
}

// folder is our own subfolder of the cache directory, held open so that it cannot be swapped once checked.
type folder struct {
	*os.Root
	boot string
}

// item is a file of ours in the folder.
type item struct {
	entryID
	name  string
	state state
	used  time.Time
	disk  int64 // bytes that it really occupies
}

// folderPath has the user's id in it so that several users can name the same directory.
func (c *Cache) folderPath() string {
	return filepath.Join(c.dir, fmt.Sprintf("tensorfs-v1-%d", os.Geteuid()))
}

func (c *Cache) openFolder() (*folder, error) {
	if c.dirErr != nil {
		return nil, c.dirErr
	}
	boot, err := bootID()
	if err != nil {
		return nil, errors.New(err.Error()) // a missing /proc must not pass for a missing folder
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
	f := &folder{root, boot}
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

func (c *Cache) makeFolder() (*folder, error) {
	f, err := c.openFolder()
	if errors.Is(err, fs.ErrNotExist) && c.dirErr == nil {
		// MkdirAll says "exists" of a folder that another made and that is gone again.
		if err = os.MkdirAll(c.folderPath(), 0o700); err == nil || errors.Is(err, fs.ErrExist) {
			return c.openFolder()
		}
	}
	return f, err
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

func (f *folder) freshName(hash string) string { return hash + "." + f.boot }

// wholeNames is in the order in which an entry bears them, so that a search cannot miss one that is being renamed.
func (f *folder) wholeNames(hash string) []string { return []string{f.freshName(hash), hash} }

// openEntry fails with EWOULDBLOCK where Open would wait for a process that was stopped in isOpen, with its lease.
func (f *folder) openEntry(name string) (*os.File, error) {
	return f.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
}

// find opens a whole entry and marks it as used. It returns no file and no error if there is none.
func (f *folder) find(id entryID) (*os.File, error) {
	for _, name := range f.wholeNames(id.hash) {
		file, err := f.openEntry(name)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EWOULDBLOCK) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if info, err := file.Stat(); err == nil && info.Size() == id.size {
			f.touch(name)
			return file, nil
		}
		_ = file.Close()
	}
	return nil, nil
}

// touch gives the time itself, as the kernel's file clock is too coarse to order hits.
// A failure costs only the entry's place in the queue.
func (f *folder) touch(name string) {
	now := time.Now()
	_ = f.Chtimes(name, now, now)
}

// list returns the files that are ours, and passes over anything else.
func (f *folder) list() ([]item, error) {
	dir, err := f.Open(".")
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	names, err := dir.Readdirnames(0)
	if err != nil {
		return nil, err
	}
	items := make([]item, 0, len(names))
	for _, name := range names {
		match := entryName().FindStringSubmatch(name)
		if match == nil {
			continue
		}
		info, err := f.Lstat(name)
		if errors.Is(err, fs.ErrNotExist) || err == nil && !info.Mode().IsRegular() {
			continue
		}
		if err != nil {
			return nil, err
		}
		items = append(items, item{
			entryID: entryID{match[1], info.Size()},
			name:    name,
			state:   f.stateOf(match[2]),
			used:    info.ModTime(),
			disk:    info.Sys().(*syscall.Stat_t).Blocks * 512,
		})
	}
	return items, nil
}

func (f *folder) stateOf(suffix string) state {
	switch suffix {
	case "":
		return lasting
	case partSuffix:
		return partial
	case "." + f.boot:
		return fresh
	default:
		return stale
	}
}

// leadsTo reports whether name is still the name of file.
func (f *folder) leadsTo(name string, file *os.File) bool {
	named, err := f.Lstat(name)
	if err != nil {
		return false
	}
	held, err := file.Stat()
	return err == nil && os.SameFile(named, held)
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

// reopen gives a read-only file with an offset of its own, even if the original has no name.
func reopen(file *os.File) (*os.File, error) {
	return os.Open(fmt.Sprintf("/proc/self/fd/%d", file.Fd()))
}

func uninterrupted(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
