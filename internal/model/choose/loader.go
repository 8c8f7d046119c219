package choose

import (
	"slices"

	"tensorfs/internal/model/config"
	"tensorfs/internal/model/detect"
	"tensorfs/internal/model/loaders"
	"tensorfs/internal/model/shards"
)

// A folder that was saved for transformers, diffusers or PEFT stands for the file that this library would load.

// readConfig reads the config.json of the present folder, if files lists one. It returns the file that the config
// names as the weights, or "".
func (c *chooser) readConfig(files []string) (named string, err error) {
	c.config = nil
	isAdapterWanted := c.prefersAdapter && slices.ContainsFunc(files, isAdapterWeights)
	if !slices.Contains(files, config.Name) || isAdapterWanted {
		return "", nil
	}
	if c.config, err = loaders.ReadConfig(c.Folder); err != nil {
		return "", err
	}
	return loaders.FindNamed(c.Folder, c.config, files)
}

// chooseNamed chooses the file that config.json names, and remembers the others.
func (c *chooser) chooseNamed(named string) string {
	pieces, _ := c.NamedBy(named) // an error shows when it is opened
	others := without(slices.Concat(groupByName(c.files)...), append(pieces, named)...)
	c.Others = append(shards.OnePerSet(others), c.Others...)
	return named
}

func isAdapterWeights(name string) bool { return slices.Contains(loaders.PEFT, name) }

// loaderOrder returns the names under which loaders look for weights, starting with those of the folder's own loader.
func (c *chooser) loaderOrder(files []string) []string {
	isAdapter := slices.Contains(files, loaders.AdapterConfig) && !slices.Contains(files, config.Name)
	switch {
	case isAdapter || c.prefersAdapter:
		return slices.Concat(loaders.PEFT, loaders.Transformers, loaders.Diffusers)
	case c.config == nil || loaders.IsForDiffusers(c.config):
		return slices.Concat(loaders.Diffusers, loaders.Transformers, loaders.PEFT)
	}
	return slices.Concat(loaders.Transformers, loaders.Diffusers, loaders.PEFT)
}

// loadersChoice returns the file that a loader would take from the present folder, or "".
// groups are the folder's candidates by format, the preferred one first.
func (c *chooser) loadersChoice(groups [][]string) string {
	candidates := slices.Concat(groups...)
	for _, name := range c.loaderOrder(c.files) {
		if slices.Contains(candidates, name) {
			return name
		}
	}
	// A variant, or shards without an index, still come before a side file such as value_head.safetensors.
	if !mayBeSideFile(groups[0][0]) || slices.ContainsFunc(groups[0], isLoaderWeights) {
		return ""
	}
	for _, group := range groups[1:] {
		named := keep(group, func(name string) bool { return isLoaderWeights(name) && stemOf(name) != "model" })
		if len(named) > 0 {
			return named[0]
		}
	}
	return ""
}

// mayBeSideFile reports whether a file is in a format in which trainers also save heads, projectors and the like.
func mayBeSideFile(name string) bool {
	format := detect.ByName(name)
	return format != nil && format.IsForLoaders
}
