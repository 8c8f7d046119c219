package vfs

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"tensorfs/internal/model"
	"tensorfs/internal/model/sidecar"
	"tensorfs/internal/mount/status"
	"tensorfs/internal/vfs/overlay/writable"
)

// NewWritable returns a file system whose files programs may change. What they write goes to the overlay's
// folder. The model must stay open until Close. Changes are made through [FS.Overlay].
func NewWritable(ctx context.Context, m *model.Model, overlay string, options Options) (*FS, error) {
	folder, err := writable.Open(ctx, m, overlay, options.Nest)
	if err != nil {
		return nil, err
	}
	f := newFS(m, 1, options)
	f.namespace = &editedModel{fs: f, folder: folder, served: map[*writable.Snapshot]*snapshot{}}
	return f, nil
}

// Adopt makes a [File] of a handle of the [FS.Overlay], so that it is read and counted like any other.
// Closing the File closes the handle.
func (f *FS) Adopt(h *writable.Handle) *File { return f.newFile(node{}, overlayContent{h}) }

// editedModel is the namespace of a writable mount: the files that
// programs change, and the index and the views of the model that those files make.
type editedModel struct {
	fs     *FS
	folder *writable.Folder

	mu          sync.Mutex
	served      map[*writable.Snapshot]*snapshot // each has a reference until the folder lets it expire
	generations uint64
}

// serve takes over the caller's use of one of the folder's snapshots, and returns a reference to its tree.
// nil stands for the source's own tree.
func (e *editedModel) serve(edited *writable.Snapshot) *snapshot {
	if edited == nil {
		e.fs.top.retain()
		return e.fs.top
	}
	e.mu.Lock()
	s, isServed := e.served[edited]
	if !isServed {
		e.generations++
		s = e.fs.snapshotOf(edited.Model, edited.Tree)
		s.edited = edited
		s.generation = e.generations
		e.fs.snapshots.add(s)
		e.served[edited] = s
	}
	s.retain()
	e.mu.Unlock()
	if isServed {
		edited.Release()
		return s
	}
	edited.OnExpiry(func() {
		e.mu.Lock()
		delete(e.served, edited)
		e.mu.Unlock()
		s.release()
	})
	return s
}

// OverlayInfo converts the description of an overlay's file or folder.
func OverlayInfo(info writable.Info) Info {
	if info.Mode.IsDir() {
		info.Size = 0
	}
	return Info{Mode: info.Mode, Size: info.Size, ModTime: info.ModTime}
}

func (e *editedModel) resolve(ctx context.Context, path string) (node, error) {
	if !writable.IsReserved(path) {
		info, err := e.folder.Stat(path)
		return node{mutable: OverlayInfo(info), nameTTL: time.Second}, err
	}
	if info, found := e.folder.ViewFolder(path); found {
		return mutableFolder(info.ModTime, 0), nil
	}
	if path != sidecar.IndexName && !strings.HasPrefix(path, sidecar.ViewsFolder+"/") {
		return node{}, syscall.ENOENT
	}
	var edited *writable.Snapshot
	if path != status.Path {
		var err error
		edited, err = e.folder.View(ctx, path)
		if errors.Is(err, writable.ErrCutWhileCopied) {
			return node{}, syscall.ESTALE // upon which the kernel asks again
		}
		if err != nil {
			return node{}, unreadableModel(err)
		}
	}
	s := e.serve(edited)
	defer s.release()
	return s.resolveReplaceable(path, 0)
}

func (e *editedModel) listView(ctx context.Context, folder string) ([]DirEntry, error) {
	edited, err := e.folder.Listing(ctx)
	if err != nil {
		return nil, unreadableModel(err)
	}
	s := e.serve(edited)
	defer s.release()
	entries, err := s.listReplaceable(folder)
	if _, found := e.folder.ViewFolder(folder); found && errors.Is(err, syscall.ENOENT) { // it holds no tensor
		return nil, nil
	}
	return entries, err
}

func (e *editedModel) list(ctx context.Context, folder string) ([]DirEntry, error) {
	if writable.IsReserved(folder) {
		return e.listView(ctx, folder)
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

func (e *editedModel) open(ctx context.Context, path string) (content, error) {
	found, err := e.folder.Find(path)
	if err != nil {
		return nil, err
	}
	defer found.Close()
	h, err := found.Open(ctx, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	return overlayContent{h}, nil
}

func (e *editedModel) amendStatus(report *status.Report) {
	report.Flags = append(report.Flags, "--writable")
	if edited, err := e.folder.Listing(context.Background()); err == nil {
		report.Tensors = len(edited.Model.Header().Tensors)
		edited.Release()
	}
}

func (*editedModel) enter(context.Context, string) error { return nil }
func (*editedModel) hasMutableNodes() bool               { return true }
func (e *editedModel) overlay() *writable.Folder         { return e.folder }
func (e *editedModel) close()                            { _ = e.folder.Close() }

// overlayContent is a file that programs may change.
type overlayContent struct{ *writable.Handle }

func (o overlayContent) read(ctx context.Context, buffer []byte, offset int64) (Data, error) {
	data, err := o.Read(ctx, buffer, offset)
	return Data{Runs: [][]byte{data}}, err
}

func (o overlayContent) isCounted() bool { return o.IsData() }
