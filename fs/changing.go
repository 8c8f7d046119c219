package fs

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/internal/vfs/tree"
)

// A namespace is folders whose entries come and go. Its paths are relative, with "." for the top.
type namespace interface {
	stat(ctx context.Context, path string) (entry, error)
	entries(ctx context.Context, folder string) ([]fuse.DirEntry, error)
}

// An entry of a namespace is its own file or folder, or a node of a tree that never changes.
type entry struct {
	mode     uint32
	size     int64
	modified time.Time

	served *served // which the caller leaves
	node   tree.Node

	holds time.Duration // how long the kernel may take the name to mean this without asking
}

// changing answers the kernel for a namespace, whose ids are in slot 0, and hands the rest on.
// The kernel learns of changes that it did not make itself by asking again when an entry's time is up.
type changing struct {
	*fileSystem
	namespace namespace
	inodes    *inodes
	listings  handles[*listing]
}

// A listing is an open folder. It keeps its entries, so that a reader meets each once, whatever it removes on the way.
type listing struct{ entries []fuse.DirEntry }

func isChanging(id uint64) bool { return id>>slotShift == 0 }

// refuse returns the errno of what a plain folder refuses too. Anything else is a failure, and goes into status.json.
func (c *changing) refuse(ctx context.Context, path string, err error) fuse.Status {
	errno, isErrno := errors.AsType[syscall.Errno](err)
	switch {
	case err == nil:
		return fuse.OK
	case isErrno && slices.Contains(ordinaryErrors, errno) && !errors.Is(err, errUnreadable):
		return fuse.Status(errno)
	}
	return c.fail(ctx, path, err)
}

// errUnreadable marks the error of a model, whose errno is about some other path.
var errUnreadable = errors.New("the model cannot be read")

var ordinaryErrors = []syscall.Errno{
	unix.ENOENT, unix.EEXIST, unix.ENOTDIR, unix.EISDIR, unix.ENOTEMPTY, unix.EPERM, unix.EACCES, unix.EINVAL,
	unix.ENAMETOOLONG, unix.EILSEQ, unix.EFBIG, unix.EOPNOTSUPP, unix.ESTALE, unix.EROFS,
}

// at runs work on the path of an id, or of a name in it.
func (c *changing) at(cancel <-chan struct{}, in *fuse.InHeader, name string, work func(ctx context.Context, path string) error) fuse.Status {
	if !isChanging(in.NodeId) {
		return fuse.EROFS
	}
	ctx := c.newRequest(cancel, in.Pid)
	defer ctx.answer()
	path, err := c.inodes.path(in.NodeId, name)
	if err == nil {
		err = work(ctx, path)
	}
	return c.refuse(ctx, path, err)
}

func (c *changing) Lookup(cancel <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	if !isChanging(in.NodeId) {
		return c.fileSystem.Lookup(cancel, in, name, out)
	}
	return c.at(cancel, in, name, func(ctx context.Context, path string) error { return c.enter(ctx, in.NodeId, path, out) })
}

// enter tells the kernel of the entry at a path in that folder.
func (c *changing) enter(ctx context.Context, folder uint64, at string, out *fuse.EntryOut) error {
	e, err := c.namespace.stat(ctx, at)
	if err != nil {
		return err
	}
	if e.served != nil {
		defer c.trees.leave(e.served)
		c.describeEntry(e.served, e.node, out)
	} else {
		out.NodeId = c.inodes.lookup(folder, path.Base(at), e.mode&unix.S_IFMT == unix.S_IFDIR)
		out.Attr = c.attributes(out.NodeId, e.mode, e.size, e.modified)
	}
	out.SetEntryTimeout(e.holds)
	return nil
}

func (c *changing) Forget(id, lookups uint64) {
	if isChanging(id) {
		c.inodes.forget(id, lookups)
	}
}

func (c *changing) GetAttr(cancel <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	if !isChanging(in.NodeId) {
		return c.fileSystem.GetAttr(cancel, in, out)
	}
	return c.at(cancel, &in.InHeader, "", func(ctx context.Context, path string) error {
		e, err := c.namespace.stat(ctx, path)
		if e.served != nil { // it has been replaced
			c.trees.leave(e.served)
			return unix.ESTALE
		}
		out.Attr = c.attributes(in.NodeId, e.mode, e.size, e.modified)
		return err
	})
}

func (c *changing) OpenDir(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	if !isChanging(in.NodeId) {
		return c.fileSystem.OpenDir(cancel, in, out)
	}
	out.Fh = c.listings.add(new(listing))
	return fuse.OK
}

func (c *changing) ReleaseDir(in *fuse.ReleaseIn) {
	if isChanging(in.NodeId) {
		c.listings.take(in.Fh)
	}
}

func (c *changing) ReadDir(cancel <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	if !isChanging(in.NodeId) {
		return c.fileSystem.ReadDir(cancel, in, out)
	}
	return c.listOpen(cancel, in, out.AddDirEntry)
}

// ReadDirPlus describes no entry of a namespace: the kernel would have to ask again all the same.
func (c *changing) ReadDirPlus(cancel <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	if !isChanging(in.NodeId) {
		return c.fileSystem.ReadDirPlus(cancel, in, out)
	}
	return c.listOpen(cancel, in, func(entry fuse.DirEntry) bool { return out.AddDirLookupEntry(entry) != nil })
}

func (c *changing) listOpen(cancel <-chan struct{}, in *fuse.ReadIn, add func(fuse.DirEntry) bool) fuse.Status {
	l := c.listings.get(in.Fh)
	if in.Offset == 0 || l.entries == nil {
		status := c.at(cancel, &in.InHeader, "", func(ctx context.Context, path string) error {
			entries, err := c.namespace.entries(ctx, path)
			l.entries = append([]fuse.DirEntry{{Name: ".", Mode: unix.S_IFDIR}, {Name: "..", Mode: unix.S_IFDIR}}, entries...)
			return err
		})
		if !status.Ok() {
			return status
		}
	}
	for _, entry := range l.entries[min(in.Offset, uint64(len(l.entries))):] {
		if !add(entry) {
			break
		}
	}
	return fuse.OK
}

func dirEntry(name string, isFolder bool) fuse.DirEntry {
	if isFolder {
		return fuse.DirEntry{Name: name, Mode: unix.S_IFDIR}
	}
	return fuse.DirEntry{Name: name, Mode: unix.S_IFREG}
}

// find returns the node at a path of the tree, in the views too.
func (s *served) find(path string) (node tree.Node, err error) {
	node = tree.Root
	for name := range strings.SplitSeq(path, "/") {
		if found := name == "."; !found {
			if node, found = s.tree.Lookup(node, name); !found {
				return 0, unix.ENOENT
			}
		}
	}
	return node, nil
}

// entries lists a folder of the tree for a namespace.
func (s *served) entries(folder string) (entries []fuse.DirEntry, err error) {
	node, err := s.find(folder)
	if err != nil {
		return nil, err
	}
	for name, child := range s.tree.List(node, 0) {
		entries = append(entries, dirEntry(name, s.tree.Kind(child) == tree.Folder))
	}
	return entries, nil
}

// entryAt describes a path of a tree for a namespace, and takes over the caller's use of the tree. The folders
// are the namespace's own, so that a program whose working folder is in one sees the tree that replaces this one.
func (f *fileSystem) entryAt(s *served, path string, holds time.Duration) (entry, error) {
	node, err := s.find(path)
	if err == nil && s.tree.Kind(node) != tree.Folder {
		return entry{served: s, node: node, holds: holds}, nil
	}
	defer f.trees.leave(s)
	return entry{mode: unix.S_IFDIR | 0o755, modified: s.modified, holds: holds}, err
}
