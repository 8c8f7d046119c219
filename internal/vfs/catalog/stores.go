package catalog

import (
	"cmp"
	"context"
	"math"
	"os"
	"path"
	"slices"
	"strings"

	"tensorfs/internal/model/sidecar"
	"tensorfs/internal/source/ollama"
)

// examineRepo shows a repository of the Hugging Face cache as the first of its snapshots that has a model.
// A snapshot with several models becomes a folder of them.
func (c *Catalog) examineRepo(ctx context.Context, repo Node) (_ Node, isShown bool) {
	for _, commit := range c.snapshotsOf(repo.onDisk) {
		snapshot := Node{Name: repo.Name, onDisk: path.Join(repo.onDisk, "snapshots", commit)}
		n, isShown := c.examine(ctx, snapshot, repo.parent)
		if !isShown {
			continue // only its config was fetched
		}
		if !n.IsModel() {
			if entries, _ := c.List(ctx, n); len(entries) == 1 && entries[0].IsModel() {
				n.Source, n.Err = entries[0].Source, entries[0].Err
			}
		}
		return n, true
	}
	return repo, false
}

// snapshotsOf returns the commit of the main branch first, and then the others from the one that was fetched last.
func (c *Catalog) snapshotsOf(repo string) []string {
	_, commits, _ := c.folder.List(repo + "/snapshots")
	fetched := map[string]int64{}
	for _, commit := range commits {
		if info, err := os.Stat(c.folder.Path(repo + "/snapshots/" + commit)); err == nil {
			fetched[commit] = info.ModTime().UnixNano()
		}
	}
	main, _ := sidecar.ReadText(c.folder.Path(repo + "/refs/main"))
	fetched[strings.TrimSpace(string(main))] = math.MaxInt64
	slices.SortStableFunc(commits, func(a, b string) int { return cmp.Compare(fetched[b], fetched[a]) })
	return commits
}

func ollamaModels(store string) (models []Node) {
	for _, manifest := range ollama.List(store) {
		n := Node{Name: ollama.Shown(manifest)}
		n.Source, n.Notes, n.Err = ollama.Weights(store, manifest)
		models = append(models, n)
	}
	return nested(models)
}
