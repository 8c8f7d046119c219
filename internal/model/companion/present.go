package companion

import (
	"os"
	"path"
	"slices"
	"strings"
)

// Present returns the files in a local folder, which ends in a slash, and in these subfolders, that a loader may take
// for part of a model. Removed in their order, they leave no weights with only some of their configs.
// Pickled weights at the top are apart, as loaders take them only if there are no safetensors.
func Present(folder string, subfolders []string) (files, fallbacks []string) {
	var modules, weights, configs []string
	for _, dir := range slices.Compact(slices.Sorted(slices.Values(slices.Concat([]string{"."}, subfolders, usualFolders())))) {
		entries, _ := os.ReadDir(folder + dir) // it may be yet to make
		for _, entry := range entries {
			switch name, at := entry.Name(), path.Join(dir, entry.Name()); {
			case at == modulesConfig:
				modules = append(modules, at)
			case isWeightsName(name) && dir == "." && strings.Contains(name, ".bin") && !slices.Contains(adapterNames, name):
				fallbacks = append(fallbacks, at)
			case isWeightsName(name):
				weights = append(weights, at)
			case path.Base(dir) == templateFolder && path.Ext(name) == ".jinja", slices.Contains(configNames, name), slices.Contains(tokenizerNames, name):
				configs = append(configs, at)
			}
		}
	}
	return slices.Concat(modules, weights, configs), fallbacks
}
