package arch

import (
	"slices"

	"tensorfs/internal/model/config"
)

// conv1DNames are the names of GPT-2's Conv1D modules, whose weight is [in, out].
// Other models give the same names to ordinary linear modules.
var conv1DNames = []string{"c_attn", "q_attn", "c_proj", "c_fc", "c_fc2"}

// otherConv1D says whether a model has Conv1D, for model_types that the table of families lacks.
var otherConv1D = map[string]bool{"clvp_decoder": true, "qwen": false, "exaone": false}

// MayBeConv1D reports whether a module has a name that some model gives to a Conv1D.
func MayBeConv1D(module string) bool { return slices.Contains(conv1DNames, lastPart(module)) }

// UsesConv1D reports whether the modules that [MayBeConv1D] are so in the model of a config.json.
// The language model decides. The answer is not known if its model_type is not.
func UsesConv1D(c *config.Object) (uses, isKnown bool) {
	sections := []*config.Object{c.Object("decoder"), c.Object("decoder_config"), c.Object("text_config"), c}
	for _, section := range sections {
		modelType := section.String("model_type")
		if family := Find(modelType); family != nil {
			return family.Conv1D != nil, true
		}
		if modelType != "" {
			uses, isKnown = otherConv1D[modelType]
			return uses, isKnown
		}
	}
	return false, false
}
