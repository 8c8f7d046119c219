package catalog

import (
	"context"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"tensorfs/internal/model/sidecar"
	"tensorfs/internal/source/ollama"
)

// settleRepo gives a repository of the Hugging Face cache the model of its snapshot, or the models, if it has several.
func (c *Catalog) settleRepo(ctx context.Context, e Entry) (_ Entry, isShown bool) {
	e.onDisk, e.isRepo = path.Join(e.onDisk, "snapshots", c.snapshotOf(e.onDisk)), false
	if e, isShown = c.settle(ctx, e, e.above); !isShown || e.IsModel() {
		return e, isShown
	}
	if entries, _ := c.List(ctx, e); len(entries) == 1 && entries[0].IsModel() {
		e.Source, e.Err = entries[0].Source, entries[0].Err
	}
	return e, true
}

// snapshotOf returns the commit of the main branch, or else the one that was fetched last.
func (c *Catalog) snapshotOf(repo string) (commit string) {
	_, commits, _ := c.folder.List(repo + "/snapshots")
	main, _ := sidecar.ReadText(c.folder.Path(repo + "/refs/main"))
	if commit = strings.TrimSpace(string(main)); slices.Contains(commits, commit) {
		return commit
	}
	var latest time.Time
	commit = strings.Join(commits[:min(len(commits), 1)], "")
	for _, each := range commits {
		if info, err := os.Stat(c.folder.Path(repo + "/snapshots/" + each)); err == nil && info.ModTime().After(latest) {
			commit, latest = each, info.ModTime()
		}
	}
	return commit
}

func ollamaEntries(store string) (entries []Entry) {
	for _, manifest := range ollama.List(store) {
		e := Entry{Name: ollama.Shown(manifest)}
		e.Source, e.Notes, e.Err = ollama.Weights(store, manifest)
		entries = append(entries, e)
	}
	return nested(entries)
}
