package vfs

import (
	"cmp"
	"context"
	"path"
	"strings"
	"syscall"
	"time"

	"tensorfs/cache"
	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/model"
	"tensorfs/internal/model/sidecar"
	"tensorfs/internal/mount/status"
	"tensorfs/internal/vfs/catalog"
)

// Models says which models [NewAll] shows, and how they are opened.
type Models struct {
	Folder string
	Cache  *cache.Cache // closed with the file system, or if making that fails
	Open   catalog.Opener
	// Flags are those that Open applies, for status.json.
	Flags []string
	// IsOwnRequest, if set, reports whether this process made the request itself. Folder may hold the mount point or
	// a link to it, and a search that entered it would never end. So such requests are refused.
	IsOwnRequest func(context.Context) bool
}

// NewAll returns the read-only file system of every model under a folder. It follows the folder as it changes.
func NewAll(ctx context.Context, models Models, options Options) (*FS, error) {
	found, err := catalog.Open(ctx, models.Folder, models.Cache)
	if err != nil {
		models.Cache.Close()
		return nil, err
	}
	// The root has a model without tensors, for its status.json.
	origin := model.Origin{
		Source: found.Location, ModTime: time.Now(),
		Cache: models.Cache, Store: array.NewStore(models.Cache, false, false),
	}
	top := model.New(origin, model.Change{
		Header: &tensor.Model{Format: status.ManyModels},
		Flags:  append(models.Flags, "--all"),
	})
	f := newFS(top, 1, options)
	f.namespace = &allModels{
		top: f.top, catalog: found, cache: newModelCache(f, models.Open), isOwnRequest: models.IsOwnRequest,
	}
	return f, nil
}

// allModels is the namespace of a folder of models.
type allModels struct {
	readOnly
	top          *snapshot
	catalog      *catalog.Catalog
	cache        *modelCache
	isOwnRequest func(context.Context) bool
}

func (a *allModels) close() {
	a.cache.close()
	_ = a.catalog.Close() // its files were only read
	a.top.model.Cache().Close()
}

// find follows a path until it ends or enters a model. inModel is the rest of the path, or ".".
func (a *allModels) find(ctx context.Context, path string) (_ catalog.Node, inModel string, _ error) {
	if a.isOwnRequest != nil && a.isOwnRequest(ctx) {
		return catalog.Node{}, "", syscall.EACCES
	}
	return a.catalog.Find(ctx, path)
}

// acquire returns a reference to the snapshot of the model that find gave for a path.
func (a *allModels) acquire(ctx context.Context, path string, found catalog.Node, inModel string) (*snapshot, error) {
	if inModel != "." {
		path = strings.TrimSuffix(path, "/"+inModel)
	}
	return a.cache.acquire(ctx, path, found)
}

func (a *allModels) resolve(ctx context.Context, path string) (node, error) {
	started := a.top.model.ModTime()
	switch path {
	case ".":
		return mutableFolder(started, catalog.Fresh), nil
	case sidecar.ViewsFolder, status.Path:
		return a.top.resolveReplaceable(path, 0)
	}
	found, inModel, err := a.find(ctx, path)
	if err != nil {
		return node{}, err
	}
	if inModel == "." { // answered without the model, so that ls -l opens none
		return mutableFolder(cmp.Or(found.ModTime(), started), catalog.Fresh), nil
	}
	s, err := a.acquire(ctx, path, found, inModel)
	if err != nil {
		return node{}, err
	}
	defer s.release()
	return s.resolveReplaceable(inModel, catalog.Fresh)
}

func (a *allModels) list(ctx context.Context, folder string) ([]DirEntry, error) {
	if folder == sidecar.ViewsFolder {
		return []DirEntry{{Name: path.Base(status.Path)}}, nil
	}
	found, inModel, err := a.find(ctx, folder)
	if err != nil {
		return nil, err
	}
	if found.IsModel() {
		s, err := a.acquire(ctx, folder, found, inModel)
		if err != nil {
			return nil, err
		}
		defer s.release()
		return s.listReplaceable(inModel)
	}
	children, err := a.catalog.List(ctx, found)
	entries := make([]DirEntry, len(children))
	for i, child := range children {
		entries[i] = DirEntry{Name: child.Name, IsDir: true}
	}
	return entries, err
}

func (a *allModels) enter(ctx context.Context, folder string) error {
	found, inModel, err := a.find(ctx, folder)
	if err != nil || !found.IsModel() {
		return nil //nolint:nilerr // it is no model, and whatever is asked of it next will say what is wrong
	}
	s, err := a.acquire(ctx, folder, found, inModel)
	if err != nil {
		return err
	}
	s.release()
	return nil
}

func (*allModels) hasMutableNodes() bool { return true }
