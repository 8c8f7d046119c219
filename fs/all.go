package fs

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"strings"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/cache"
	"tensorfs/formats"
	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/model"
	"tensorfs/internal/model/load"
	"tensorfs/internal/model/sidecar"
	"tensorfs/internal/mount/status"
	"tensorfs/internal/transform/recipe"
	"tensorfs/internal/vfs/catalog"
)

// MountAll mounts every model under folder on dir, read-only, each as a tree of its own, and follows the folder
// as it changes. A model is opened with modelOptions and flags, as by [formats.OpenWith], when it is first entered. Either options may be nil.
func MountAll(ctx context.Context, folder, dir string, options *Options, modelOptions *formats.Options, flags ...string) (*Server, error) {
	options, modelOptions = cmp.Or(options, &Options{}), cmp.Or(modelOptions, &formats.Options{})
	changes, err := recipe.Parse(flags)
	if err == nil {
		changes, err = changes.Anchored()
	}
	if err != nil {
		return nil, err
	}
	shared := cache.New(modelOptions.CacheDir, modelOptions.CacheSize)
	all, err := catalog.Open(ctx, folder, shared)
	if err != nil {
		return nil, err
	}
	// The top has a model without tensors, for its status.json.
	top := model.New(model.Origin{Source: all.Location, ModTime: time.Now(), Cache: shared, Store: array.NewStore(shared, false, false)},
		model.Change{Header: &tensor.Model{Format: status.ManyModels}, Flags: append(changes.Shown(), "--all")})
	open := changes.Opener(load.Options{NoVerify: modelOptions.NoVerify, NoMmap: modelOptions.NoMmap, Shared: shared})
	server, err := mount(top, dir, options, func(f *fileSystem) fuse.RawFileSystem { return newModels(f, all, open, options.Nest) })
	if err != nil {
		_ = all.Close()
		return nil, fmt.Errorf("cannot mount on %s: %w", dir, err)
	}
	return server, nil
}

// models answers the kernel for a folder of models.
type models struct {
	changing
	catalog *catalog.Catalog
	shelf   *shelf
	stop    func()
}

func newModels(f *fileSystem, all *catalog.Catalog, open func(context.Context, string) (*model.Model, error), nest bool) *models {
	m := &models{catalog: all, shelf: &shelf{trees: &f.trees, open: open, nest: nest, byPath: map[string]*shelved{}, bySlot: map[uint64]*shelved{}}}
	m.changing = changing{fileSystem: f, namespace: m, inodes: newInodes()}
	m.shelf.life, m.stop = context.WithCancel(context.Background())
	f.trees.revive = m.shelf.revive
	go m.shelf.tidy()
	return m
}

func (m *models) OnUnmount() {
	m.stop()
	m.changing.OnUnmount()
	_ = m.catalog.Close()
}

// find refuses the server's own threads. The folder may hold the mount point, or a link to it, which is then passed over as unreadable.
func (m *models) find(ctx context.Context, path string) (_ catalog.Entry, rest string, err error) {
	if unix.Tgkill(os.Getpid(), int(ctx.(*request).thread), 0) == nil {
		return catalog.Entry{}, "", unix.EACCES
	}
	return m.catalog.Find(ctx, path)
}

func (m *models) treeOf(ctx context.Context, path, rest string, e catalog.Entry) (*served, error) {
	if rest != "." {
		path = strings.TrimSuffix(path, "/"+rest)
	}
	return m.shelf.get(ctx, path, e)
}

func (m *models) stat(ctx context.Context, path string) (entry, error) {
	folder := entry{mode: unix.S_IFDIR | 0o755, modified: m.main.modified, holds: catalog.Fresh}
	switch path {
	case ".":
		return folder, nil
	case sidecar.ViewsFolder, status.Path:
		return m.entryAt(m.trees.useOpen(m.main.slot), path, 0)
	}
	e, rest, err := m.find(ctx, path)
	if err != nil || rest == "." { // so that ls -l opens no model
		folder.modified = cmp.Or(e.ModTime(), folder.modified)
		return folder, err
	}
	s, err := m.treeOf(ctx, path, rest, e)
	if err != nil {
		return entry{}, err
	}
	return m.entryAt(s, rest, catalog.Fresh)
}

func (m *models) entries(ctx context.Context, folder string) (entries []fuse.DirEntry, err error) {
	if folder == sidecar.ViewsFolder {
		return []fuse.DirEntry{dirEntry(path.Base(status.Path), false)}, nil
	}
	e, rest, err := m.find(ctx, folder)
	if err != nil {
		return nil, err
	}
	if !e.IsModel() {
		inner, err := m.catalog.List(ctx, e)
		for _, each := range inner {
			entries = append(entries, dirEntry(each.Name, true))
		}
		return entries, err
	}
	s, err := m.treeOf(ctx, folder, rest, e)
	if err != nil {
		return nil, err
	}
	defer m.trees.leave(s)
	return s.entries(rest)
}

// Access is what chdir asks, which for a broken model must fail.
func (m *models) Access(cancel <-chan struct{}, in *fuse.AccessIn) fuse.Status {
	if !isChanging(in.NodeId) {
		return fuse.OK
	}
	return m.at(cancel, &in.InHeader, "", func(ctx context.Context, path string) error {
		if e, rest, err := m.find(ctx, path); err == nil && e.IsModel() {
			s, err := m.treeOf(ctx, path, rest, e)
			if err != nil {
				return err
			}
			m.trees.leave(s)
		}
		return nil
	})
}
