package writable

import (
	"context"
	"crypto/rand"
	"io"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"tensorfs/internal/array"
	"tensorfs/internal/vfs/tree"
)

// A file is what all who have one path open share. It starts as the source's, and is copied at its first write.
type file struct {
	folder *Folder
	node   tree.Node // the source's file, unless there is own

	// These are guarded by the folder's lock.
	path  string // or "", once it is removed
	users int

	mu     sync.RWMutex // taken before the folder's; own and draft change under both
	reader *array.Reader
	own    *os.File // the overlay's
	isLink bool     // own shares its bytes with a file that may be the source's, or cannot be written
	draft  *draft
}

// A draft is a file that is being written anew. It takes the old one's place when its writer closes or syncs it,
// so a full disk or a kill on the way leaves the old one.
type draft struct {
	*os.File
	name      string
	isWritten atomic.Bool
	isClosed  atomic.Bool // by a descriptor of its writer, though it was still empty
	failure   error
}

func (f *file) current() *os.File {
	if f.draft != nil {
		return f.draft.File
	}
	return f.own
}

// info needs either lock.
func (f *file) info() (_ Info, err error) {
	p := place{node: f.node}
	if current := f.current(); current != nil {
		if p.own, err = current.Stat(); err != nil {
			return Info{}, err
		}
	}
	return f.folder.infoOf(p), nil
}

// openSource checks and decodes the source's tensor, if it is needed and not open.
func (f *file) openSource(ctx context.Context) (err error) {
	if d := f.folder; f.current() == nil && f.reader == nil && d.paths.Kind(f.node) == tree.Data {
		f.reader, err = d.base.Store().Open(ctx, d.paths.Array(f.node))
	}
	return err
}

func (f *file) content(ctx context.Context) (*io.SectionReader, error) {
	switch current := f.current(); {
	case current != nil:
		info, err := f.info()
		return io.NewSectionReader(current, 0, info.Size), err
	case f.reader != nil:
		return f.reader.Section(ctx), nil
	case f.folder.paths.Kind(f.node) == tree.Data:
		return nil, unix.ESTALE // only a writer whose draft has failed has not opened the source
	}
	return f.folder.paths.Text(f.node), nil
}

func (f *file) newDraft() (*draft, error) {
	info, err := f.info()
	if err != nil {
		return nil, err
	}
	n := &draft{name: draftPrefix + rand.Text()}
	if n.File, err = f.folder.root.OpenFile(n.name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
		return nil, err
	}
	_ = n.Chmod(info.Mode.Perm()) // not every filesystem has modes
	return n, nil
}

func (f *file) setDraft(n *draft) {
	f.folder.mu.Lock()
	defer f.folder.mu.Unlock()
	f.draft = n
}

func (f *file) discard(n *draft, why error) error {
	if f.draft == n {
		f.setDraft(nil)
	}
	n.failure = why
	_ = n.Close()
	_ = f.folder.root.Remove(n.name)
	return why
}

// publish puts a draft in the file's place.
func (f *file) publish(n *draft) (err error) {
	d := f.folder
	d.mu.Lock()
	if f.path == "" {
		err = d.root.Remove(n.name)
	} else if err = d.makeParent(f.path); err == nil {
		err = d.root.Rename(n.name, f.path)
	}
	if err != nil {
		d.mu.Unlock()
		return f.discard(n, err)
	}
	defer d.mu.Unlock()
	if f.own != nil {
		_ = f.own.Close()
	}
	f.own, f.isLink, f.draft = n.File, false, nil
	d.changed(f.path)
	return nil
}

// publishIfClosed is for a file that was only emptied. The kernel tells of its last close a moment after that has returned.
func (f *file) publishIfClosed() {
	f.folder.mu.Lock()
	n := f.draft
	f.folder.mu.Unlock()
	if n != nil && n.isClosed.Load() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.draft == n {
			_ = f.publish(n) // its writer hears of a failure, if it is still there
		}
	}
}

func (f *file) needsCopy() bool { return f.draft == nil && (f.own == nil || f.isLink) }

// copyUp gives the overlay the file's first size bytes, whole or not at all.
func (f *file) copyUp(ctx context.Context, size int64) error {
	var content *io.SectionReader
	err := f.openSource(ctx)
	if size == 0 { // a tensor that cannot be read can still be replaced
		content, err = io.NewSectionReader(nil, 0, 0), nil
	} else if err == nil {
		content, err = f.content(ctx)
	}
	if err != nil {
		return err
	}
	n, err := f.newDraft()
	if err != nil {
		return err
	}
	// Hiding the file's other methods keeps to this buffer.
	if _, err = io.CopyBuffer(struct{ io.Writer }{n}, io.LimitReader(content, size), make([]byte, 1+min(content.Size(), 1<<20))); err == nil {
		err = n.Sync()
	}
	if err != nil {
		return f.discard(n, err)
	}
	return f.publish(n)
}

func (f *file) close() error {
	if f.reader != nil {
		_ = f.reader.Close()
	}
	if f.own != nil {
		return f.own.Close()
	}
	return nil
}
