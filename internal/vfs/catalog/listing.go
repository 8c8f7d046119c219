package catalog

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"tensorfs/formats/orbax"
	"tensorfs/formats/tensor"
	"tensorfs/internal/model"
	"tensorfs/internal/model/choose"
	"tensorfs/internal/model/detect"
	"tensorfs/internal/names"
	"tensorfs/internal/source"
	"tensorfs/internal/source/ollama"
)

// A listing is what one folder was found to be: a model, or a folder with entries that may be or hold models.
type listing struct {
	isModel    bool
	file       string // the one that stands for the model, if its folder does not
	candidates []Node // sorted by name
	expires    time.Time
}

// cachedListing returns a folder's listing if that has not expired, and otherwise nil.
func (c *Catalog) cachedListing(onDisk string, now time.Time) *listing {
	c.mu.Lock()
	defer c.mu.Unlock()
	if now.Sub(c.lastSweep) > 4*Fresh {
		maps.DeleteFunc(c.listings, func(_ string, l *listing) bool { return now.After(l.expires) })
		c.lastSweep = now
	}
	if l := c.listings[onDisk]; l != nil && now.Before(l.expires) {
		return l
	}
	return nil
}

// list lists a folder, unless that was done a moment ago.
func (c *Catalog) list(ctx context.Context, onDisk string) (*listing, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	now := time.Now()
	if l := c.cachedListing(onDisk, now); l != nil {
		return l, nil
	}
	files, folders, err := c.folder.List(onDisk)
	if err != nil {
		return nil, err
	}
	l := &listing{isModel: onDisk != "" && choose.IsModel(path.Base(onDisk), files, folders)}
	if !l.isModel {
		l.candidates = c.findCandidates(onDisk, files, folders)
	} else if choose.IsPipeline(files) {
		l.file = model.PipelineIndex
	}
	// A folder that is slow to list is listed less often.
	l.expires = now.Add(max(Fresh, 4*time.Since(now)))
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listings[onDisk] = l
	return l, nil
}

// findCandidates returns the candidates among the entries of a folder that is no model.
func (c *Catalog) findCandidates(onDisk string, files, folders []string) (candidates []Node) {
	if !c.isRemote && ollama.IsStore(folders) {
		return ollamaModels(c.folder.Path(onDisk))
	}
	looksLikeModel := func(name string) bool { return c.looksLikeModel(path.Join(onDisk, name)) }
	for _, name := range choose.ModelFiles(files, looksLikeModel) {
		candidates = append(candidates, Node{Name: name, Source: c.folder.Path(path.Join(onDisk, name))})
	}
	for _, name := range folders {
		repo, isRepo := strings.CutPrefix(name, "models--")
		switch {
		case isRepo:
			ownerAndName := strings.Replace(repo, "--", "/", 1)
			candidates = append(candidates, Node{Name: ownerAndName, onDisk: path.Join(onDisk, name), isRepo: true})
		case !isIgnored(name):
			candidates = append(candidates, Node{Name: name, onDisk: path.Join(onDisk, name)})
		}
	}
	return nested(candidates)
}

// isIgnored reports whether a folder is hidden, is one that a trainer is still filling, or is a data set or a space.
func isIgnored(name string) bool {
	for _, prefix := range []string{".", "tmp-checkpoint-", "datasets--", "spaces--"} {
		if strings.HasPrefix(name, prefix) {
			return true
		}
	}
	return orbax.IsUnfinished(name)
}

// looksLikeModel reads the start of a file. It does not use the catalog's folder, which would keep the file open.
func (c *Catalog) looksLikeModel(onDisk string) bool {
	if c.isRemote {
		return true // not worth a request
	}
	folder, name, err := source.Locate(c.folder.Path(onDisk), false)
	if err != nil {
		return false
	}
	defer folder.Close()
	file, err := folder.File(name)
	if err == nil {
		_, err = detect.ByContent(file)
	}
	return err == nil || errors.Is(err, tensor.ErrTruncated)
}

// nested sorts entries, and makes folders of the slashes in their names.
func nested(entries []Node) (top []Node) {
	inner := map[string][]Node{}
	for _, n := range entries {
		if !fs.ValidPath(n.Name) && utf8.ValidString(n.Name) {
			continue
		}
		owner, name, isInner := strings.Cut(n.Name, "/")
		n.Name = cmp.Or(name, owner)
		if isInner {
			inner[owner] = append(inner[owner], n)
		} else {
			top = append(top, n)
		}
	}
	for owner, entries := range inner {
		top = append(top, Node{Name: owner, listed: nested(entries)})
	}
	renameRepeats(top)
	slices.SortFunc(top, compareNames)
	return top
}

// renameRepeats gives a free name to each node whose name an earlier one has, as the owner of gpt2/large beside gpt2.
func renameRepeats(nodes []Node) {
	isTaken := map[string]bool{}
	var repeats []*Node
	for i := range nodes {
		if isTaken[nodes[i].Name] {
			repeats = append(repeats, &nodes[i])
		}
		isTaken[nodes[i].Name] = true
	}
	for _, n := range repeats {
		n.Name, _ = names.Free(n.Name, 1, func(name string) bool { return isTaken[name] })
		isTaken[n.Name] = true
	}
}
