package vfs

import (
	"context"
	"os"
	"sync"
	"time"

	"tensorfs/internal/model"
	"tensorfs/internal/model/sidecar"
	"tensorfs/internal/mount/status"
	"tensorfs/internal/vfs/overlay/writable"
)

// snapshotGrace is how long a snapshot stays after an edit has replaced it, for a reader between lookup and open.
const snapshotGrace = time.Second

// NewWritable returns a file system whose files programs may change. What they write goes to the overlay's
// folder. The model must stay open until Close. Changes are made through [FS.Overlay].
func NewWritable(ctx context.Context, m *model.Model, overlay string, options Options) (*FS, model.Notes, error) {
	folder, notes, err := writable.Open(ctx, m, overlay, options.Nest)
	if err != nil {
		return nil, nil, err
	}
	f := newFS(m, 1, options)
	f.namespace = &editedModel{fs: f, folder: folder}
	return f, notes, nil
}

// Overlay returns the folder that takes changes, or nil if the file system is read-only.
func (f *FS) Overlay() *writable.Folder {
	if edited, isWritable := f.namespace.(*editedModel); isWritable {
		return edited.folder
	}
	return nil
}

// Adopt makes a [File] of a handle of the [FS.Overlay], so that it is read and counted like any other.
// Closing the File closes the handle.
func (f *FS) Adopt(h *writable.Handle) *File { return f.newFile(node{}, overlayContent{h}) }

// editedModel is the namespace of a writable mount: the files that
// programs change, and the index and the views of the model that those files make.
type editedModel struct {
	fs     *FS
	folder *writable.Folder

	mu      sync.Mutex
	latest  *snapshot
	version uint64 // of the folder, when latest was made
}

// acquireLatest returns a reference to a snapshot of the model as it is edited now.
func (e *editedModel) acquireLatest() (*snapshot, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if version := e.folder.Version(); e.latest == nil || version != e.version {
		m, paths, err := e.folder.Model()
		if err != nil {
			return nil, unreadableModel(err)
		}
		s := newSnapshot(m, paths)
		s.isEdited, s.ownsModel = true, true
		e.fs.snapshots.add(s)
		if e.latest != nil {
			time.AfterFunc(snapshotGrace, e.latest.release)
		}
		e.latest, e.version = s, version
	}
	e.latest.retain()
	return e.latest, nil
}

// acquireFor returns a reference to the snapshot that has a reserved path. status.json needs no edit applied.
func (e *editedModel) acquireFor(path string) (*snapshot, error) {
	if path != sidecar.ViewsFolder && path != status.Path {
		return e.acquireLatest()
	}
	e.fs.top.retain()
	return e.fs.top, nil
}

// OverlayInfo converts the description of an overlay's file or folder.
func OverlayInfo(info writable.Info) Info {
	if info.Mode.IsDir() {
		info.Size = 0
	}
	return Info{Mode: info.Mode, Size: info.Size, ModTime: info.ModTime}
}

func (e *editedModel) resolve(_ context.Context, path string) (node, error) {
	if !writable.IsReserved(path) {
		info, err := e.folder.Stat(path)
		return node{mutable: OverlayInfo(info), nameTTL: time.Second}, err
	}
	s, err := e.acquireFor(path)
	if err != nil {
		return node{}, err
	}
	defer s.release()
	return s.resolveReplaceable(path, 0)
}

func (e *editedModel) list(_ context.Context, folder string) ([]DirEntry, error) {
	if writable.IsReserved(folder) {
		s, err := e.acquireFor(folder)
		if err != nil {
			return nil, err
		}
		defer s.release()
		return s.listReplaceable(folder)
	}
	var entries []DirEntry
	if folder == "." {
		entries = append(entries, DirEntry{Name: sidecar.IndexName})
	}
	own, err := e.folder.List(folder)
	for _, entry := range own {
		entries = append(entries, DirEntry{Name: entry.Name, IsDir: entry.IsFolder})
	}
	return entries, err
}

// open opens one of the overlay's paths for reading.
func (e *editedModel) open(ctx context.Context, path string) (content, error) {
	found, err := e.folder.Find(path)
	if err != nil {
		return nil, err
	}
	defer found.Close()
	h, err := found.Reopen(ctx, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	return overlayContent{h}, nil
}

func (e *editedModel) amendStatus(report *status.Report) {
	report.Flags = append(report.Flags, "--writable")
}

func (e *editedModel) close() {
	if e.latest != nil {
		e.latest.release()
	}
	_ = e.folder.Close()
}

// overlayContent is a file that programs may change.
type overlayContent struct{ *writable.Handle }

func (o overlayContent) read(ctx context.Context, buffer []byte, offset int64) (Data, error) {
	data, err := o.Read(ctx, buffer, offset)
	return Data{Runs: [][]byte{data}}, err
}
