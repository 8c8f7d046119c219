package catalog

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/internal/model"
	"tensorfs/internal/source"
	"tensorfs/internal/source/remote"
)

// quiet is how long a model's files must have lain untouched. A writer can give a file its full length first, and then no header shows that it is unfinished.
const quiet = time.Second

// OpenFinished opens an entry's model with open, unless something is still writing it. It may wait a moment to see.
func OpenFinished(ctx context.Context, e Entry, open func(context.Context, string) (*model.Model, error)) (*model.Model, error) {
	for isFirst := true; e.Err == nil; isFirst = false {
		m, err := open(ctx, e.Source)
		if err != nil {
			return nil, err
		}
		busy, wait := unfinished(m)
		if busy == "" {
			return m.Derive(model.Change{Notes: e.Notes}), nil
		}
		if _ = m.Close(); !isFirst || wait == 0 {
			return nil, fmt.Errorf("%s is still being written", busy)
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	return nil, e.Err
}

// unfinished returns a file that may not be complete and, unless a writer is known to have it open, how long until that is clear.
func unfinished(m *model.Model) (busy string, wait time.Duration) {
	for _, file := range m.Files() {
		if remote.IsAddress(file.Path()) {
			continue // an object appears whole
		}
		if hasWriter(file.Path()) {
			return file.Path(), 0
		}
		// A server's clock may be ahead of ours.
		if age := time.Since(file.ModTime()); age.Abs() < quiet && quiet-age > wait {
			busy, wait = file.Path(), quiet-age
		}
	}
	return busy, wait
}

// hasWriter asks for a lease, which the kernel refuses while the file is open for writing here. It answers only the file's owner and root.
func hasWriter(path string) bool {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	var disk unix.Statfs_t
	if unix.Fstatfs(fd, &disk) != nil || slices.Contains([]uint32{unix.NFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC}, uint32(disk.Type)) {
		return false // these refuse leases for reasons of their own
	}
	_, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK)
	return errors.Is(err, unix.EAGAIN)
}

// A Stamp tells whether the files that a model was read from are still the ones at their paths.
type Stamp struct {
	paths []string
	sum   [sha256.Size]byte
	// Files is the same for two opens that found the same files, and so the same tree.
	Files [sha256.Size]byte
}

// StampOf covers the model's files, its side files and, if it was read from a folder, that folder, which may gain files.
func StampOf(m *model.Model) *Stamp {
	files, identities := m.Files(), sha256.New()
	for _, side := range m.SideFiles() {
		fmt.Fprintln(identities, side.Path, side.Err)
		if file, isStored := side.File.(source.File); isStored && side.Err == nil {
			files = append(files, file)
		}
	}
	s := &Stamp{paths: []string{m.Source()}}
	var all []string
	for _, file := range files {
		if all = append(all, file.Identity()); filepath.IsAbs(file.Path()) {
			s.paths = append(s.paths, file.Path())
		}
	}
	slices.Sort(all) // a checkpoint's files open in any order
	fmt.Fprintln(identities, all)
	s.sum, s.Files = s.now(), [sha256.Size]byte(identities.Sum(nil))
	return s
}

func (s *Stamp) now() [sha256.Size]byte {
	var text []byte
	for _, path := range s.paths {
		var stat unix.Stat_t
		_ = unix.Stat(path, &stat) // one that is gone has only zeros
		text = fmt.Appendln(text, stat.Dev, stat.Ino, stat.Size, stat.Mtim)
	}
	return sha256.Sum256(text)
}

// Holds reports whether nothing has changed.
func (s *Stamp) Holds() bool { return s.now() == s.sum }

// Descriptors returns about how many files the model keeps open.
func (s *Stamp) Descriptors() int { return len(s.paths) }
