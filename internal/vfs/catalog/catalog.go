// Package catalog finds the models under a folder, by names alone, and gives each a path.
//
// It follows changes by listing folders again, so it needs no notifications, which NFS does not give. It skips
// folders that hold no model, that cannot be read, or that are links to one of their own ancestors.
package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"tensorfs/cache"
	"tensorfs/internal/fault"
	"tensorfs/internal/model/choose"
	"tensorfs/internal/names"
	"tensorfs/internal/parallel"
	"tensorfs/internal/source"
	"tensorfs/internal/source/remote"
)

// Fresh is how long a listing of a folder is trusted.
const Fresh = 500 * time.Millisecond

// maxDepth stops a walk through a server that invents folders without end.
const maxDepth = 32

// A Node is a model, or a folder on the way to some. The zero value is the top folder.
type Node struct {
	Name string
	// A model has a Source to open, or an Err that says why it has none.
	Source string
	Err    error
	Notes  []string

	onDisk string // a folder's path under the catalog's own
	listed []Node // the entries of a virtual folder, such as the owner of a repository
	parent *ancestor
	isRepo bool // a repository of the Hugging Face cache
}

// An ancestor is a folder on the way to a node.
type ancestor struct {
	info   fs.FileInfo // nil on a server
	parent *ancestor
}

// IsModel reports whether the node is a model, perhaps a broken one.
func (n *Node) IsModel() bool { return n.Source != "" || n.Err != nil }

func compareNames(a, b Node) int { return strings.Compare(a.Name, b.Name) }

// A Catalog is safe for concurrent use.
type Catalog struct {
	folder   *source.Folder
	isRemote bool
	// Location is the folder's absolute path, or its address without secrets.
	Location string

	mu        sync.Mutex
	listings  map[string]*listing
	lastSweep time.Time
}

// Open returns the catalog of a folder or an address. Addresses are read through c.
func Open(ctx context.Context, location string, c *cache.Cache) (_ *Catalog, err error) {
	all := &Catalog{
		isRemote: remote.IsAddress(location),
		listings: map[string]*listing{},
		Location: remote.Shown(location),
	}
	var name string
	if all.isRemote {
		all.folder, name, err = source.LocateRemote(ctx, location, false, c, &remote.Traffic{})
	} else {
		all.Location, err = filepath.Abs(location)
		if err == nil {
			all.folder, name, err = source.Locate(all.Location, false)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", all.Location, err)
	}
	files, _, err := all.folder.List("")
	if name != "" || err == nil && choose.IsWhole(files) {
		err = fault.Misuse("it is one model, and no folder of models; leave out --all")
	} else if errors.Is(err, errors.ErrUnsupported) {
		err = fault.Unsupported("--all needs a folder that can be listed, which a web server's cannot")
	}
	if err != nil {
		_ = all.Close()
		return nil, fmt.Errorf("%s: %w", all.Location, err)
	}
	return all, nil
}

// Close closes what was opened to tell models from other files.
func (c *Catalog) Close() error { return c.folder.Close() }

// Find follows a path, which is "." for the top, until it ends or enters a model.
// rest is the remainder of the path within that model, or ".".
func (c *Catalog) Find(ctx context.Context, at string) (n Node, rest string, err error) {
	for rest = at; rest != "." && !n.IsModel(); {
		name, below, _ := strings.Cut(rest, "/")
		candidates, here, err := c.candidates(ctx, n)
		if err != nil {
			return n, "", err
		}
		i, found := slices.BinarySearchFunc(candidates, Node{Name: name}, compareNames)
		if found {
			n, found = c.examine(ctx, candidates[i], here)
		}
		rest = cmp.Or(below, ".")
		if !found {
			return n, "", cmp.Or(ctx.Err(), error(syscall.ENOENT))
		}
	}
	return n, rest, nil
}

// List returns the entries of a folder that [Catalog.Find] gave, sorted by name.
func (c *Catalog) List(ctx context.Context, folder Node) ([]Node, error) {
	candidates, here, err := c.candidates(ctx, folder)
	entries := make([]Node, len(candidates))
	const workers = 16 // on NFS and S3 they mostly wait
	_ = parallel.Each(len(candidates), workers, func(i int) error {
		if n, isShown := c.examine(ctx, candidates[i], here); isShown {
			entries[i] = n
		}
		return nil
	})
	return slices.DeleteFunc(entries, func(n Node) bool { return n.Name == "" }), cmp.Or(err, ctx.Err())
}

// Models returns all models in natural order, each with its path as its Name.
func (c *Catalog) Models(ctx context.Context) (models []Node, err error) {
	for pending := []Node{{}}; len(pending) > 0; pending = pending[1:] {
		entries, err := c.List(ctx, pending[0])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", c.folder.Path(pending[0].onDisk), err)
		}
		for _, n := range entries {
			n.Name = path.Join(pending[0].Name, n.Name)
			if n.IsModel() {
				models = append(models, n)
			} else {
				pending = append(pending, n)
			}
		}
	}
	slices.SortFunc(models, func(a, b Node) int { return names.Compare(a.Name, b.Name) })
	return models, nil
}

// examine looks at a candidate that is a folder, and reports whether it is a model or has one beneath it.
func (c *Catalog) examine(ctx context.Context, n Node, parent *ancestor) (_ Node, isShown bool) {
	n.parent = parent
	if n.IsModel() {
		return n, true
	}
	if n.isRepo {
		return c.examineRepo(ctx, n)
	}
	if n.listed == nil {
		l, err := c.list(ctx, n.onDisk)
		isDeniedOrGone := errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrNotExist)
		switch {
		case err != nil && c.isRemote && !isDeniedOrGone:
			// The server may recover, so the folder is shown with its error and not hidden.
			n.Err = err
			return n, true
		case err != nil:
			return n, false
		case l.isModel:
			n.Source = c.folder.Path(n.onDisk + "/" + l.file)
			return n, true
		}
	}
	candidates, here, _ := c.candidates(ctx, n)
	return n, slices.ContainsFunc(candidates, func(inner Node) bool {
		_, isShown := c.examine(ctx, inner, here)
		return isShown
	})
}

// candidates returns the entries of a folder that may be or hold models, and the folder as their parent.
// A folder that is its own ancestor, through a link, has none.
func (c *Catalog) candidates(ctx context.Context, folder Node) (_ []Node, here *ancestor, err error) {
	if folder.listed != nil {
		return folder.listed, folder.parent, nil
	}
	l, err := c.list(ctx, folder.onDisk)
	if err != nil || len(l.candidates) == 0 {
		return nil, nil, err
	}
	here = &ancestor{parent: folder.parent}
	if !c.isRemote {
		here.info, err = os.Stat(c.folder.Path(folder.onDisk))
	}
	for other, depth := here.parent, 0; other != nil && err == nil; other, depth = other.parent, depth+1 {
		if depth > maxDepth || os.SameFile(here.info, other.info) {
			return nil, nil, nil
		}
	}
	return l.candidates, here, err
}

// ModTime returns when a local model's file or folder was last changed, so that ls -t orders the steps of a run.
func (n *Node) ModTime() (modified time.Time) {
	if info, err := os.Stat(n.Source); err == nil {
		modified = info.ModTime()
	}
	return modified
}
