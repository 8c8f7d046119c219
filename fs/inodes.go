//go:build linux && !portable

package fs

import (
	"cmp"
	"path"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// An inode is a mutable file or folder whose id the kernel knows.
type inode struct {
	id       uint64
	parent   *inode // nil for the top, and for one that is gone
	name     string
	isFolder bool
	children map[string]*inode
	lookups  uint64 // how often the kernel was given the id, less what it has forgotten
}

// inodes gives ids to paths.
// It holds only those that the kernel has looked up and not forgotten, whatever the model's size.
type inodes struct {
	mu   sync.Mutex
	byID map[uint64]*inode
	last uint64
}

func newInodes() *inodes {
	root := &inode{id: fuse.FUSE_ROOT_ID, isFolder: true}
	return &inodes{byID: map[uint64]*inode{root.id: root}, last: root.id}
}

// path returns the path of an id, with a name below it if that is not empty. It fails if the node is gone.
func (t *inodes) path(id uint64, name string) (string, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.byID[id]
	for ; n != nil && n.id != fuse.FUSE_ROOT_ID; n = n.parent {
		name = path.Join(n.name, name)
	}
	if n == nil {
		return "", unix.ENOENT
	}
	return cmp.Or(name, "."), nil
}

// lookup returns the id of a folder's entry, which the kernel is about to be given.
func (t *inodes) lookup(folder uint64, name string, isFolder bool) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	parent := t.byID[folder]
	n := parent.children[name]
	if n == nil || n.isFolder != isFolder {
		t.last++
		n = &inode{id: t.last, isFolder: isFolder}
		parent.attach(n, name)
	}
	t.byID[n.id] = n
	n.lookups++
	return n.id
}

func (n *inode) attach(child *inode, name string) {
	n.children[name].detach()
	if n.children == nil {
		n.children = map[string]*inode{}
	}
	child.parent, child.name = n, name
	n.children[name] = child
}

func (n *inode) detach() {
	if n != nil && n.parent != nil {
		delete(n.parent.children, n.name)
		n.parent = nil
	}
}

func (t *inodes) remove(folder uint64, name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.byID[folder].children[name].detach()
}

func (t *inodes) move(folder uint64, name string, newFolder uint64, newName string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n := t.byID[folder].children[name]; n != nil {
		n.detach()
		t.byID[newFolder].attach(n, newName)
	}
}

func (t *inodes) forget(id, lookups uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n := t.byID[id]; n != nil && id != fuse.FUSE_ROOT_ID {
		n.lookups -= lookups
		if n.lookups == 0 {
			delete(t.byID, id)
			t.drop(n)
		}
	}
}

// drop frees a forgotten inode. FORGETs come in any order, so a folder stays until its children are gone.
func (t *inodes) drop(n *inode) {
	for n != nil && t.byID[n.id] == nil && len(n.children) == 0 {
		parent := n.parent
		n.detach()
		n = parent
	}
}
