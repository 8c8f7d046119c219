package companion

import (
	"os"
	"path"
	"slices"
	"strings"
)

// Present returns the files that a loader may take for part of a model, in a local folder and in these subfolders.
// folder ends in a slash. Removing the files in their order never leaves weights with only some of their configs.
// Pickled weights at the top come apart as fallbacks, since loaders take them only if there are no safetensors.
func Present(folder string, subfolders []string) (files, fallbacks []string) {
	dirs := slices.Concat([]string{"."}, subfolders, usualFolders())
	slices.Sort(dirs)
	var modules, weights, configs []string
	for _, dir := range slices.Compact(dirs) {
		entries, _ := os.ReadDir(folder + dir) // it may not exist yet
		for _, entry := range entries {
			name := entry.Name()
			at := path.Join(dir, name)
			isPickled := strings.Contains(name, ".bin") && !slices.Contains(adapterNames, name)
			isTemplate := path.Base(dir) == templateFolder && path.Ext(name) == ".jinja"
			switch {
			case at == modulesConfig:
				modules = append(modules, at)
			case isWeightsName(name) && dir == "." && isPickled:
				fallbacks = append(fallbacks, at)
			case isWeightsName(name):
				weights = append(weights, at)
			case isTemplate || slices.Contains(configNames, name) || slices.Contains(tokenizerNames, name):
				configs = append(configs, at)
			}
		}
	}
	return slices.Concat(modules, weights, configs), fallbacks
}
