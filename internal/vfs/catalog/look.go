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

	"tensorfs/formats/tensor"
	"tensorfs/internal/model"
	"tensorfs/internal/model/choose"
	"tensorfs/internal/model/detect"
	"tensorfs/internal/source"
	"tensorfs/internal/source/ollama"
)

// look lists a folder, unless that was done a moment ago.
func (c *Catalog) look(ctx context.Context, onDisk string) (*look, error) {
	c.mu.Lock()
	now := time.Now()
	if now.Sub(c.swept) > 4*Fresh {
		maps.DeleteFunc(c.seen, func(_ string, l *look) bool { return now.After(l.expires) })
		c.swept = now
	}
	l := c.seen[onDisk]
	if c.mu.Unlock(); l != nil && now.Before(l.expires) || ctx.Err() != nil {
		return l, ctx.Err()
	}
	files, folders, err := c.folder.List(onDisk)
	if err != nil {
		return nil, err
	}
	l = &look{isModel: onDisk != "" && choose.IsModel(path.Base(onDisk), files, folders)}
	if !l.isModel {
		l.candidates = c.survey(onDisk, files, folders)
	} else if choose.IsPipeline(files) {
		l.file = model.PipelineIndex
	}
	// A folder that is slow to list must not take all the time.
	l.expires = now.Add(max(Fresh, 4*time.Since(now)))
	c.mu.Lock()
	defer c.mu.Unlock()
	c.seen[onDisk] = l
	return l, nil
}

// survey returns the candidates among the entries of a folder that is no model.
func (c *Catalog) survey(onDisk string, files, folders []string) (candidates []Entry) {
	if !c.isRemote && ollama.IsStore(folders) {
		return ollamaEntries(c.folder.Path(onDisk))
	}
	for _, name := range choose.ModelFiles(files, func(name string) bool { return c.looksLikeModel(path.Join(onDisk, name)) }) {
		candidates = append(candidates, Entry{Name: name, Source: c.folder.Path(path.Join(onDisk, name))})
	}
	for _, name := range folders {
		repo, isRepo := strings.CutPrefix(name, "models--")
		switch {
		case isRepo:
			candidates = append(candidates, Entry{Name: strings.Replace(repo, "--", "/", 1), onDisk: path.Join(onDisk, name), isRepo: true})
		case !isPassedOver(name):
			candidates = append(candidates, Entry{Name: name, onDisk: path.Join(onDisk, name)})
		}
	}
	return nested(candidates)
}

// isPassedOver knows hidden folders, those that trainers fill before they rename them, and the hub's other repositories.
func isPassedOver(name string) bool {
	return strings.Contains(name, ".orbax-checkpoint-tmp") ||
		slices.ContainsFunc([]string{".", "tmp-checkpoint-", "datasets--", "spaces--"}, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// looksLikeModel opens the file apart from the catalog's folder, which would hold it for good.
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
func nested(entries []Entry) (top []Entry) {
	inner := map[string][]Entry{}
	for _, e := range entries {
		if owner, name, isInner := strings.Cut(e.Name, "/"); !fs.ValidPath(e.Name) && utf8.ValidString(e.Name) {
			continue
		} else if e.Name = cmp.Or(name, owner); isInner {
			inner[owner] = append(inner[owner], e)
		} else {
			top = append(top, e)
		}
	}
	for owner, entries := range inner {
		top = append(top, Entry{Name: owner, listed: nested(entries)})
	}
	slices.SortStableFunc(top, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	for i := 1; i < len(top); i++ {
		if top[i].Name == top[i-1].Name { // gpt2 beside gpt2/large
			top[i].Name += "~2"
		}
	}
	slices.SortStableFunc(top, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	return top
}
