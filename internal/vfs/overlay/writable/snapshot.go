package writable

import (
	"context"
	"time"

	"tensorfs/internal/model"
	"tensorfs/internal/vfs/tree"
)

// snapshotLease is how long a snapshot stays after it was last handed out, even if it is outdated by then.
// A reader needs that time between looking a view up and opening it.
const snapshotLease = time.Second

// A Snapshot is the edited model, or one tensor of it, at one moment. Its bytes never change.
// A tensor whose files disagree has an error.
type Snapshot struct {
	Model   *model.Model
	Tree    *tree.Tree // its user sets the Facts
	ModTime time.Time  // of the last edit

	folder  *Folder
	version uint64
	held    []*heldFile
	copies  []*heldFile // of files that were being written

	// These are guarded by folder.mu.
	refs      int // the folder has one until the snapshot expires
	handedOut time.Time
	isExpired bool
	onExpiry  []func()
}

// A snapshotKey says what a snapshot is of. The zero value is the whole model.
type snapshotKey struct {
	stem      string // of its only tensor
	isListing bool
}

// A snapshotCache has the snapshots that have not expired. The folder's lock guards it.
type snapshotCache struct {
	current  map[snapshotKey]*Snapshot
	outdated []*Snapshot
}

func (c *snapshotCache) outdateAll() {
	for _, s := range c.current {
		c.outdated = append(c.outdated, s)
	}
	c.current = nil
}

func (d *Folder) cachedSnapshot(key snapshotKey) *Snapshot {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := d.snapshots.current[key]
	if s != nil {
		s.refs++
		s.handedOut = time.Now()
	}
	return s
}

func (d *Folder) cacheSnapshot(key snapshotKey, s *Snapshot) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s.refs++
	s.handedOut = time.Now()
	if s.version != d.version {
		d.snapshots.outdated = append(d.snapshots.outdated, s)
		return
	}
	if d.snapshots.current == nil {
		d.snapshots.current = map[snapshotKey]*Snapshot{}
	}
	d.snapshots.current[key] = s
}

func (d *Folder) expirePeriodically(ctx context.Context) {
	ticker := time.NewTicker(snapshotLease / 2)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			d.expireSnapshots(snapshotLease)
		case <-ctx.Done():
			return
		}
	}
}

// expireSnapshots lets the outdated snapshots expire that have not been handed out within the lease.
func (d *Folder) expireSnapshots(lease time.Duration) {
	var kept, expired []*Snapshot
	d.mu.Lock()
	cutoff := time.Now().Add(-lease)
	for _, s := range d.snapshots.outdated {
		s.isExpired = !s.handedOut.After(cutoff)
		if s.isExpired {
			expired = append(expired, s)
		} else {
			kept = append(kept, s)
		}
	}
	d.snapshots.outdated = kept
	d.mu.Unlock()
	for _, s := range expired {
		for _, notify := range s.onExpiry {
			notify()
		}
		s.Release()
	}
}

// OnExpiry calls notify once the folder no longer hands the snapshot out, which may be at once.
// Whoever keeps the snapshot for readers that have yet to open it releases it then.
func (s *Snapshot) OnExpiry(notify func()) {
	s.folder.mu.Lock()
	isExpired := s.isExpired
	if !isExpired {
		s.onExpiry = append(s.onExpiry, notify)
	}
	s.folder.mu.Unlock()
	if isExpired {
		notify()
	}
}

// Release ends one use of the snapshot. The last one frees the files that only it has held.
func (s *Snapshot) Release() {
	d := s.folder
	d.mu.Lock()
	defer d.mu.Unlock()
	s.refs--
	if s.refs > 0 {
		return
	}
	if s.Model != nil {
		_ = s.Model.Close()
	}
	for _, f := range s.held {
		d.releaseFile(f)
	}
	for _, f := range s.copies {
		f.removeHidden()
	}
}
