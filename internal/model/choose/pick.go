package choose

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"tensorfs/internal/model/shards"
)

// usualStems are the names, without an extension, that libraries load by default.
var usualStems = []string{"model", "pytorch_model", "diffusion_pytorch_model", "tf_model", "flax_model"}

func hasUsualName(name string) bool {
	return slices.Contains(usualStems, stemOf(strings.TrimSuffix(name, ".index.json")))
}

func stemOf(name string) string { return strings.TrimSuffix(name, path.Ext(name)) }

// isIndex reports whether a name that has a model's format is that of a shard index.
func isIndex(name string) bool { return path.Ext(name) == ".json" }

// pick returns the model that a loader would take, or else the one model of the preferred format.
// It remembers the others. groups are the folder's files by format, the preferred one first.
func (c *chooser) pick(groups [][]string) (string, error) {
	wanted := c.loadersChoice(groups)
	if i := slices.IndexFunc(groups, func(group []string) bool { return slices.Contains(group, wanted) }); i > 0 {
		groups = slices.Concat(groups[i:i+1], groups[:i], groups[i+1:])
	}
	candidates, incomplete := c.withoutShards(groups[0])
	best := bestOf(candidates, wanted)
	if best == "" && incomplete != "" {
		return incomplete, nil // the others may be its pieces, and its error names the missing one
	}
	if best == "" {
		return "", ambiguous(candidates)
	}
	others := without(candidates, best)
	if set := c.setInPlaceOf(best, groups[0], others); set != "" {
		c.Notes.Addf("%s names none of the shards in its folder, so it is ignored, and %s is used in its place",
			c.Folder.Path(best), shards.DescribeSet(set))
		best = set
		others = without(others, set)
	}
	for _, group := range groups[1:] {
		others = append(others, shards.OnePerSet(group)...)
	}
	c.Others = append(others, c.Others...)
	return best, nil
}

// bestOf returns the only one of the models in a format, or the one whose name stands out, or "".
// wanted is what a loader would take. It is no candidate if it has turned out to be a shard of another.
func bestOf(candidates []string, wanted string) string {
	if len(candidates) == 1 {
		return candidates[0]
	}
	if slices.Contains(candidates, wanted) && (hasUsualName(wanted) || isAdapterWeights(wanted)) {
		return wanted
	}
	if i := slices.IndexFunc(candidates, hasUsualName); i >= 0 {
		return candidates[i]
	}
	if named := keep(candidates, isLoaderWeights); len(named) == 1 {
		return named[0]
	}
	return ""
}

// setInPlaceOf returns the folder's one complete set of shards, if best is an index that names none of the
// folder's files, and otherwise "". Quantisers such as MLX's copy the original's index beside their own shards.
// group holds the folder's files in that format, and others are the further models among them.
func (c *chooser) setInPlaceOf(best string, group, others []string) string {
	if !isIndex(best) || len(others) == 0 {
		return ""
	}
	named, _ := c.NamedBy(best) // an index that cannot be read names nothing, and its error must show
	mayBePresent := func(name string) bool {
		_, isListed := slices.BinarySearch(c.files, name)
		return isListed || strings.Contains(name, "/") || c.Folder.IsLink(name)
	}
	if len(named) == 0 || slices.ContainsFunc(named, mayBePresent) {
		return ""
	}
	sets := keep(others, func(name string) bool {
		return shards.IsCompleteSet(name, group) || name+".index.json" == best
	})
	if len(sets) != 1 {
		return ""
	}
	return sets[0]
}

// withoutShards drops the files that are only a piece of another candidate, and keeps one of each numbered set.
// It also returns a candidate that names a missing file, if there is one.
func (c *chooser) withoutShards(candidates []string) (whole []string, incomplete string) {
	if len(candidates) == 1 {
		return candidates, ""
	}
	isPiece := map[string]bool{}
	hasUsual := slices.ContainsFunc(candidates, hasUsualName)
	for _, name := range candidates {
		_, isNumbered := shards.First(name)
		// Beside a model of the usual name, another need not be read to be passed over.
		isPassedOver := hasUsual && !hasUsualName(name) && !isIndex(name)
		if isNumbered || isPassedOver {
			continue
		}
		named, err := c.NamedBy(name) // one that cannot be read stays a candidate, and its error shows if it is chosen
		if errors.Is(err, fs.ErrNotExist) {
			incomplete = name
		}
		for _, piece := range named {
			isPiece[path.Clean(piece)] = path.Clean(piece) != name
		}
	}
	whole = keep(candidates, func(name string) bool { return !isPiece[name] })
	if len(whole) == 0 {
		whole = candidates
	}
	return shards.OnePerSet(whole), incomplete
}
