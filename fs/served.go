package fs

import (
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/internal/array/prefetch"
	"tensorfs/internal/model"
	"tensorfs/internal/vfs/tree"
)

// The bits of a node id from slotShift up say which tree it belongs to, and the rest is that tree's own node.
// Slot 0 is a plain mount's only tree, or else the folders that change.
const slotShift = 43

// served is one model's tree, which never changes.
type served struct {
	model    *model.Model
	tree     *tree.Tree
	slot     uint64
	prefix   string // of its paths in the mount
	modified time.Time
	follower *prefetch.Follower
	cached   sync.Map // the nodes that [cachePolicy] has learnt to send through the page cache

	users int    // guarded by the lock of trees
	close func() // or nil; runs when the last user has gone
}

func newServed(m *model.Model, paths *tree.Tree) *served {
	s := &served{model: m, tree: paths, modified: m.ModTime(), follower: m.Follow(m.Header().Tensors)}
	s.tree.Facts = *m.Facts()
	return s
}

func (s *served) end() {
	if s.follower.Close(); s.close != nil {
		s.close()
	}
}

func (s *served) id(node tree.Node) uint64 { return s.slot<<slotShift | uint64(node) }

// trees are those that the kernel may ask about. Each stays for as long as it has a user: whoever
// added it, a request or an open file. The kernel may remember its ids for longer, and then gets ESTALE, upon which it looks the path up again.
type trees struct {
	mu     sync.Mutex
	bySlot map[uint64]*served
	next   uint64
	// revive, if set, opens the tree of a slot again. It returns nil, or the tree for the caller to leave.
	revive func(slot uint64) *served
}

// add gives s a slot that no tree has had for a long time, and its first user.
func (t *trees) add(s *served) *served {
	t.mu.Lock()
	defer t.mu.Unlock()
	advance := func() { t.next = max((t.next+1)%(1<<(64-slotShift)), 1) }
	for t.bySlot[t.next] != nil {
		advance()
	}
	defer advance()
	s.slot, s.users, t.bySlot[t.next] = t.next, 1, s
	return s
}

// restore puts s, which is laid out as a slot's earlier tree was, in that slot. If that tree is still there, it is returned instead.
func (t *trees) restore(s *served, slot uint64) *served {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.bySlot[slot] == nil {
		s.slot, t.bySlot[slot] = slot, s
	}
	t.bySlot[slot].users++
	return t.bySlot[slot]
}

// use returns the tree and the node that an id stands for, or nil. The caller leaves the tree.
func (t *trees) use(id uint64) (*served, tree.Node) {
	s := t.useOpen(id >> slotShift)
	if s == nil && t.revive != nil {
		s = t.revive(id >> slotShift)
	}
	return s, tree.Node(id & (1<<slotShift - 1))
}

func (t *trees) useOpen(slot uint64) *served {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.bySlot[slot]
	if s != nil {
		s.users++
	}
	return s
}

func (t *trees) leave(s *served) {
	t.mu.Lock()
	s.users--
	isLast := s.users == 0
	if isLast {
		delete(t.bySlot, s.slot)
	}
	t.mu.Unlock()
	if isLast {
		s.end()
	}
}

const stale = fuse.Status(unix.ESTALE)
