// Package writable is a model's tree as a plain folder that programs may change. What they write goes to an
// overlay, and the source is never written. It knows nothing of FUSE: its paths are relative, with "." for the top,
// and its errors match an errno where a plain folder's would.
//
// A path has the overlay's own file if there is one, else the source's file that the journal has moved there, else
// the source's own unless the journal has removed it.
//
// # Drafts
//
// A draft is a hidden file that takes a path's place, by one rename, when it is published. A kill before that leaves
// the old file. There are two kinds. A copy starts with the file's bytes, and is made for a writer that may not change
// the file in place. A rewrite starts empty, for O_TRUNC. Both are made and given their disk space when the file is
// opened. That is the last moment at which a program that maps the file can be told of a full disk, and a copy inside
// the kernel's writeback would deadlock under a memory limit.
//
// A draft is published when its writer syncs or closes its handle. Closing one descriptor ([Handle.Flush]) does not end
// a handle, since numpy and shells close duplicates all the time. It publishes only a draft that is complete.
// A rewrite whose writer was killed before that is discarded ([Handle.Abandon]).
//
// # Snapshots
//
// The index and the views show a [Snapshot]. A file that a snapshot holds never changes: a writer gets a copy of it,
// and a snapshot takes a copy of a file that is being written.
//
// # Locks
//
// The order is file.opening, file.mu, Folder.mu, heldFile.mu. No mutex is held while a tensor is copied or the source
// is read, so writeback and other readers never wait for either.
package writable

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/model/sidecar"
	"tensorfs/internal/mount/mounts"
	"tensorfs/internal/sys"
	"tensorfs/internal/vfs/overlay"
	"tensorfs/internal/vfs/overlay/journal"
	"tensorfs/internal/vfs/tree"
)

// A Folder is safe for concurrent use.
type Folder struct {
	base    *overlay.Base
	paths   *tree.Tree // of the source
	dir     string
	root    *os.Root // all changes go through it, so that no link leads one out of the overlay
	started time.Time

	snapshotting *semaphore.Weighted // lets concurrent readers share one new snapshot
	stopExpiry   context.CancelFunc

	mu        sync.Mutex
	journal   *journal.Writer
	movedAt   map[string]time.Time // when a file of the source was moved to a path
	open      map[string]*file     // by path
	writers   map[*Handle]bool
	version   uint64
	modified  time.Time // when the version last changed
	snapshots snapshotCache
	held      heldFiles
}

// Open makes dir if it is missing, and becomes its only writer. m must stay open until Close.
func Open(ctx context.Context, m *model.Model, dir string, nest bool) (*Folder, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	realDir, err := sys.RealPath(dir)
	if err != nil {
		return nil, err
	}
	if err := refuseSourceWithin(realDir, m); err != nil {
		return nil, err
	}
	now := time.Now()
	d := &Folder{
		base:         overlay.NewBase(m.Borrowed()),
		dir:          realDir,
		started:      now,
		snapshotting: semaphore.NewWeighted(1),
		movedAt:      map[string]time.Time{},
		open:         map[string]*file{},
		writers:      map[*Handle]bool{},
		modified:     now,
		held:         heldFiles{byPath: map[string]*heldFile{}, byInode: map[uint64]int{}},
	}
	d.journal, err = journal.Lock(realDir)
	if err != nil {
		return nil, err
	}
	if err := d.start(ctx, nest); err != nil {
		_ = d.journal.Close()
		return nil, err
	}
	lifetime, stop := context.WithCancel(context.Background())
	d.stopExpiry = stop
	go d.expirePeriodically(lifetime)
	return d, nil
}

func refuseSourceWithin(dir string, m *model.Model) error {
	for _, file := range m.Paths() {
		realFile, err := sys.RealPath(file)
		if err == nil && mounts.Within(realFile, dir) {
			return fault.Misuse(
				"the overlay %s holds a file of the source, %s, which is never written; choose another folder",
				dir, file)
		}
	}
	return nil
}

func (d *Folder) start(ctx context.Context, nest bool) (err error) {
	if err := d.checkNest(nest); err != nil {
		return err
	}
	head := journal.Head{Nest: nest}
	if d.journal.Journal == nil {
		head.Origin, err = overlay.OriginOf(ctx, d.base.Model)
	} else {
		err = d.overlay().CheckOrigin(ctx, d.base.Model)
	}
	if err != nil {
		return err
	}
	d.root, err = os.OpenRoot(d.dir)
	if err != nil {
		return err
	}
	d.removeHiddenFiles() // first, since they may have filled the disk
	if err := d.journal.Start(head); err != nil {
		_ = d.root.Close()
		return err
	}
	d.paths = d.base.Tree(nest)
	for at, record := range d.journal.All {
		if record.From != "" { // git and some archives drop a folder that holds only moved files
			_ = d.makeParent(at)
		}
	}
	return nil
}

// checkNest refuses an overlay whose paths are those of the other layout.
func (d *Folder) checkNest(nest bool) error {
	if d.journal.Journal == nil {
		unfitting, err := d.base.OfOtherLayout(d.dir, nest)
		if unfitting == "" {
			return err
		}
	} else if d.journal.Nest == nest {
		return nil
	}
	other := "with"
	if nest {
		other = "without"
	}
	return fault.Misuse("the overlay %s has the paths of a mount %s --nest, and can be written only so", d.dir, other)
}

// removeHiddenFiles removes what a killed server has left.
func (d *Folder) removeHiddenFiles() {
	entries, _ := os.ReadDir(d.dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), hiddenPrefix) {
			_ = d.root.Remove(entry.Name())
		}
	}
}

// acquire takes a lock that is held for long, so that waiting for it must be interruptible. It looks at ctx only
// if it has to wait, since the context of a kernel's request starts a goroutine at the first look.
func acquire(ctx context.Context, lock *semaphore.Weighted) error {
	if lock.TryAcquire(1) {
		return nil
	}
	return lock.Acquire(ctx, 1)
}

// overlay needs d.mu for as long as its result is used.
func (d *Folder) overlay() *overlay.Overlay {
	return &overlay.Overlay{Dir: d.dir, Journal: d.journal.Journal}
}

// Dir returns where the overlay is.
func (d *Folder) Dir() string { return d.dir }

// Close lets all snapshots expire, and releases the overlay. Its handles must have been closed.
func (d *Folder) Close() error {
	d.stopExpiry()
	d.mu.Lock()
	d.snapshots.outdateAll()
	d.mu.Unlock()
	d.expireSnapshots(0)
	return errors.Join(d.root.Close(), d.journal.Close())
}

// changed is called with d.mu, after the file at a path has changed.
func (d *Folder) changed(at string) {
	if overlay.IsEdit(at) {
		d.newVersion()
	}
}

// newVersion is called with d.mu, after the model may have changed.
func (d *Folder) newVersion() {
	d.version++
	d.modified = time.Now()
	d.snapshots.outdateAll()
}

// IsReserved reports whether a path is not a plain file's: the index and the views, which show a [Snapshot],
// the journal and the hidden files.
func IsReserved(at string) bool {
	switch top, _, _ := strings.Cut(at, "/"); top {
	case sidecar.IndexName, sidecar.ViewsFolder, journal.Name:
		return true
	default:
		return strings.HasPrefix(top, hiddenPrefix)
	}
}
