package fs

import (
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/internal/array/prefetch"
	"tensorfs/internal/model"
	"tensorfs/internal/tree"
)

// The bits of a node id from slotShift up say which tree it belongs to, and the rest is that tree's own node.
// Slot 0 is a plain mount's only tree, or else the folders that change.
const slotShift = 43

// served is one model's tree, which never changes.
type served struct {
	model    *model.Model
	tree     *tree.Tree
	slot     uint64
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

func (s *served) id(node tree.Node) uint64 { return s.slot<<slotShift | uint64(node) }

// trees are those that the kernel may ask about. Each stays for as long as it has a user: whoever
// added it, a request or an open file. The kernel may remember its ids for longer, and then gets ESTALE, upon which it looks the path up again.
type trees struct {
	mu     sync.Mutex
	bySlot map[uint64]*served
	next   uint64
}

// add gives s a slot, and its first user.
func (t *trees) add(s *served) *served {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.bySlot == nil {
		t.bySlot = map[uint64]*served{}
	}
	for t.bySlot[t.next] != nil {
		t.next = max((t.next+1)%(1<<(64-slotShift)), 1)
	}
	s.slot, s.users, t.bySlot[t.next] = t.next, 1, s
	t.next = max((t.next+1)%(1<<(64-slotShift)), 1)
	return s
}

// use returns the tree and the node that an id stands for, or nil. The caller leaves the tree.
func (t *trees) use(id uint64) (*served, tree.Node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.bySlot[id>>slotShift]
	if s != nil {
		s.users++
	}
	return s, tree.Node(id & (1<<slotShift - 1))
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
		if s.follower.Close(); s.close != nil {
			s.close()
		}
	}
}

const stale = fuse.Status(unix.ESTALE)
