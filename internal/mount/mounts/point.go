package mounts

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/internal/names"
)

const (
	// marker is a file in a folder that was made for a mount, which then covers it. It holds how many levels of
	// folders were made, so that they can be removed even after the server is killed.
	marker = ".tensorfs-made"

	// A server holds the lock while it mounts, which for a large or remote model takes seconds.
	lockTimeout = 20 * time.Second
	// Each attempt that fails has met another server coming or going.
	claimAttempts = 16
)

// errMoved says that a folder was removed or mounted on while we waited for it.
var errMoved = errors.New("the folder keeps changing")

// Point is the folder beneath a mount. Whoever mounts on it or removes it holds
// its lock, so the clean-up after one mount cannot take it from the next.
type Point struct {
	dir    string
	folder *os.File
}

// Claim readies the resolved path dir for a mount and locks it. It makes a
// missing folder, clears a dead tensorfs mount and refuses any other of ours.
func Claim(dir string) (*Point, error) {
	for attempt := 1; ; attempt++ {
		if err := clearDeadMount(dir); err != nil {
			return nil, err
		}
		point, err := claim(dir)
		if err == nil {
			return point, nil
		}
		if attempt == claimAttempts || !errors.Is(err, errMoved) && !errors.Is(err, fs.ErrNotExist) {
			if pathErr, ok := errors.AsType[*fs.PathError](err); ok && pathErr.Path == dir {
				err = pathErr.Err
			}
			return nil, fmt.Errorf("cannot mount on %s: %w", dir, err)
		}
	}
}

// clearDeadMount detaches a tensorfs mount on dir whose server is gone, and fails for any other tensorfs mount.
func clearDeadMount(dir string) error {
	table, err := readTable()
	mount := table[dir]
	if err != nil || mount.Type != fsType {
		return err
	}
	health := mount.probe()
	if health.State == Dead {
		return mount.Detach()
	}
	if !mount.Current() {
		return nil
	}
	return &TakenError{Health: health}
}

// A TakenError says that a folder has a tensorfs mount whose server is not dead.
type TakenError struct {
	Health
	// IsOtherVersion says that the mount has the source that was asked for, and yet is not the same.
	IsOtherVersion bool
}

func (e *TakenError) Error() string {
	var difference string
	if e.IsOtherVersion {
		difference = ", with other flags or from before it changed"
	}
	return fmt.Sprintf("%s: %s is already mounted there%s; run `tensorfs unmount %s` first",
		e.Mountpoint, e.Source, difference, names.ShellWord(e.Mountpoint))
}

func claim(dir string) (*Point, error) {
	made, err := makeFolders(dir)
	if err == nil && made > 0 {
		err = os.WriteFile(filepath.Join(dir, marker), fmt.Appendln(nil, made), 0o644)
		if err != nil {
			_ = os.Remove(filepath.Join(dir, marker))
			removeFolders(dir, made)
		}
	}
	if err != nil {
		return nil, err
	}
	point, err := openPoint(dir)
	if err != nil {
		return nil, err
	}
	if err := point.lock(); err != nil {
		_ = point.folder.Close()
		return nil, err
	}
	return point, nil
}

// makeFolders is [os.MkdirAll] that counts the levels it made, and leaves none if it fails.
func makeFolders(dir string) (made int, err error) {
	err = os.Mkdir(dir, 0o755)
	if errors.Is(err, fs.ErrNotExist) {
		if made, err = makeFolders(filepath.Dir(dir)); err != nil {
			return 0, err
		}
		err = os.Mkdir(dir, 0o755)
	}
	if err == nil {
		return made + 1, nil
	}
	removeFolders(filepath.Dir(dir), made)
	if errors.Is(err, fs.ErrExist) {
		return 0, nil
	}
	return 0, err
}

// removeFolders removes up to levels folders, first dir and then its parents. It stops at one that is not empty.
func removeFolders(dir string, levels int) {
	for range levels {
		if err := unix.Rmdir(dir); err != nil {
			return
		}
		dir = filepath.Dir(dir)
	}
}

func openPoint(dir string) (*Point, error) {
	folder, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	return &Point{dir: dir, folder: folder}, nil
}

// lock takes the folder's lock, and checks that its path still leads to it.
func (p *Point) lock() error {
	deadline := time.Now().Add(lockTimeout)
	// Any other error comes from a filesystem without locks, which is no reason not to mount.
	for errors.Is(unix.Flock(int(p.folder.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		if time.Now().After(deadline) {
			return errors.New("another program holds a lock on the folder")
		}
		time.Sleep(2 * time.Millisecond)
	}
	table, err := readTable()
	if err != nil {
		return err
	}
	if table[p.dir].Type == fsType {
		return errMoved
	}
	held, err := p.folder.Stat()
	if err != nil {
		return err
	}
	if named, err := os.Stat(p.dir); err != nil || !os.SameFile(held, named) {
		return errMoved
	}
	return nil
}

// Mounted gives up the lock, and returns the mount that now covers the folder.
func (p *Point) Mounted() (Mount, error) {
	defer func() { _ = unix.Flock(int(p.folder.Fd()), unix.LOCK_UN) }()
	return Find(p.dir)
}

// Release removes the folder if it was made for a mount and no other mount has taken it over.
func (p *Point) Release() {
	defer func() { _ = p.folder.Close() }()
	path := filepath.Join(p.dir, marker)
	if err := p.lock(); err != nil {
		return
	}
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() || info.Size() > 8 {
		return
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return
	}
	if err := os.Remove(path); err != nil {
		return
	}
	levels, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	removeFolders(p.dir, levels)
}

// Sweep clears what a killed server left on dir: a dead mount, and a folder made for it.
func Sweep(dir string) {
	dir, err := Resolve(dir)
	if err == nil {
		err = clearDeadMount(dir)
	}
	if err == nil {
		removeMadeFolder(dir)
	}
}

// removeMadeFolder does for an unmounted folder what its server would, or waits until that has.
func removeMadeFolder(dir string) {
	table, err := readTable()
	if _, mounted := table[dir]; mounted || err != nil {
		return
	}
	if point, err := openPoint(dir); err == nil {
		point.Release()
	}
}
