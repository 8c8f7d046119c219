package vfs

import (
	"context"
	"sync"
	"syscall"

	"tensorfs/internal/vfs/tree"
)

// A NodeID identifies a file or folder of a snapshot.
// Its high bits are the snapshot's ID, and the rest its tree's node.
type NodeID uint64

const (
	snapshotShift = 43

	// RootID is the root of a file system made by [New].
	RootID = NodeID(tree.Root)
	// FreeIDs is the number of IDs, from 0, that a file system with mutable nodes never uses.
	// A front end may give them to those nodes.
	FreeIDs = 1 << snapshotShift
)

func (id NodeID) snapshot() snapshotID { return snapshotID(id >> snapshotShift) }
func (id NodeID) inTree() tree.Node    { return tree.Node(id % FreeIDs) }

type snapshotID uint64

const maxSnapshotID = 1<<(64-snapshotShift) - 1

// snapshotTable finds the live snapshots by their IDs. A front end may remember
// a NodeID for longer than its snapshot lives, and then gets ESTALE.
type snapshotTable struct {
	// reopen, if set, opens a closed snapshot again under its old ID, and returns a reference to it.
	reopen func(context.Context, snapshotID) (*snapshot, error)

	mu   sync.Mutex
	live map[snapshotID]*snapshot
	next snapshotID
}

// add gives s a new ID, and the caller a reference. IDs repeat only after two million snapshots.
func (t *snapshotTable) add(s *snapshot) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.live[t.next] != nil {
		t.advance()
	}
	t.insert(s, t.next)
	t.advance()
}

func (t *snapshotTable) advance() { t.next = t.next%maxSnapshotID + 1 }

func (t *snapshotTable) insert(s *snapshot, id snapshotID) {
	if t.live == nil {
		t.live = map[snapshotID]*snapshot{}
	}
	s.table = t
	s.id = id
	s.references = 1
	t.live[id] = s
}

// restore gives s the ID of an earlier snapshot with the same content, and returns a reference to it.
// If an open file has kept the earlier one alive, it returns that one instead.
func (t *snapshotTable) restore(s *snapshot, id snapshotID) *snapshot {
	t.mu.Lock()
	defer t.mu.Unlock()
	if earlier := t.live[id]; earlier != nil {
		earlier.references++
		return earlier
	}
	t.insert(s, id)
	return s
}

// acquire returns a reference to a snapshot, which it reopens if it can.
func (t *snapshotTable) acquire(ctx context.Context, id snapshotID) (*snapshot, error) {
	if s := t.acquireOpen(id); s != nil {
		return s, nil
	}
	if t.reopen == nil {
		return nil, syscall.ESTALE
	}
	return t.reopen(ctx, id)
}

// acquireOpen returns a reference to a live snapshot, or nil.
func (t *snapshotTable) acquireOpen(id snapshotID) *snapshot {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.live[id]
	if s != nil {
		s.references++
	}
	return s
}

// retain adds a reference. The caller must have one already.
func (s *snapshot) retain() {
	s.table.mu.Lock()
	defer s.table.mu.Unlock()
	s.references++
}

// release drops a reference, and closes the snapshot with the last.
func (s *snapshot) release() {
	s.table.mu.Lock()
	s.references--
	isLast := s.references == 0
	if isLast {
		delete(s.table.live, s.id)
	}
	s.table.mu.Unlock()
	if isLast {
		s.close()
	}
}
