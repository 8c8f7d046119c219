package recipe

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"tensorfs/internal/source/ollama"
	"tensorfs/internal/source/remote"
)

// Anchored returns a copy of the recipe with absolute paths, for a server that opens models after it has left
// the working folder. It fails for a path that is missing.
func (r *Recipe) Anchored() (*Recipe, error) {
	anchored := *r
	anchored.matched = nil
	anchored.Averaged = slices.Clone(r.Averaged)
	anchored.Adapters = slices.Clone(r.Adapters)
	anchored.Keys = slices.Clone(r.Keys)
	for _, local := range anchored.localPaths() {
		absolute, err := filepath.Abs(*local.path)
		if err == nil {
			_, err = os.Stat(absolute)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", local.flag, err)
		}
		*local.path = absolute
	}
	return &anchored, nil
}

// A localPath points to a field of a recipe that names a file or a folder on this machine.
type localPath struct {
	flag string // for errors
	path *string
}

func (r *Recipe) localPaths() (paths []localPath) {
	addSource := func(flag string, source *string) {
		if *source != "" && !remote.IsAddress(*source) && !strings.HasPrefix(*source, ollama.Scheme) {
			paths = append(paths, localPath{flag: flag, path: source})
		}
	}
	addSource("--config", &r.Config)
	for i := range r.Averaged {
		addSource("--average", &r.Averaged[i])
	}
	for i := range r.Adapters {
		addSource("--lora", &r.Adapters[i])
	}
	for i := range r.Keys {
		if r.Keys[i].File != "" {
			paths = append(paths, localPath{flag: "--set", path: &r.Keys[i].File})
		}
	}
	addSource("--overlay", &r.Overlay)
	return paths
}
