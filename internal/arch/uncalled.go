package arch

import (
	"slices"
	"strings"
)

// uncalled has, by model_type, the ends of the paths of linear modules whose weight the model reads without calling
// the module, so that a wrapper around it has no effect. transformers does not state this as data; the LoRA sweep of
// scripts/real-models.sh finds them.
var uncalled = map[string][]string{
	"jamba": {"mamba.dt_proj"},
}

// IsUncalled reports whether the model reads a module's weight and never calls the module.
func (a *Architecture) IsUncalled(module string) bool {
	isEnd := func(end string) bool { return strings.HasSuffix("."+module, "."+end) }
	return slices.ContainsFunc(a.families, func(family *Family) bool {
		return slices.ContainsFunc(uncalled[family.Name], isEnd)
	})
}
