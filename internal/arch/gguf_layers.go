package arch

import "slices"

// llama.cpp derives some settings from the number of a layer, or from the number of layers, and not from a file's keys.

// A ggufPeriod is a period that llama.cpp assumes for an architecture.
type ggufPeriod struct {
	period int
	role   LayerRole
	// needsWindow says that it applies only to a file that has a sliding window.
	needsWindow bool
}

func (p ggufPeriod) in(hasWindow bool) (period int, _ LayerRole) {
	if p.needsWindow && !hasWindow {
		return 0, Unrelated
	}
	return p.period, p.role
}

// attentionPeriods alternate sliding and full attention.
var attentionPeriods = map[string]ggufPeriod{
	"afmoe":            {4, LastOfPeriod, true},
	"cohere2":          {4, LastOfPeriod, false},
	"cohere2moe":       {4, Period, false},
	"exaone-moe":       {4, LastOfPeriod, false},
	"exaone4":          {4, LastOfPeriod, true},
	"gemma-embedding":  {6, LastOfPeriod, false},
	"gemma-embedding2": {6, LastOfPeriod, false},
	"gemma2":           {2, LastOfPeriod, false},
	"gemma3":           {6, LastOfPeriod, true},
	"gemma3n":          {5, LastOfPeriod, false},
	"gpt-oss":          {2, LastOfPeriod, false},
	"laguna":           {4, Period, true},
	"limite":           {4, LastOfPeriod, false},
	"llama4":           {4, LastOfPeriod, false},
	"mellum":           {4, LastOfPeriod, true},
	"modern-bert":      {3, Period, true},
	"muse-glimmer":     {4, LastOfPeriod, false},
	"olmo2":            {4, LastOfPeriod, true},
	"plamo3":           {8, LastOfPeriod, true},
	"ricursive":        {5, LastOfPeriod, false},
	"smallthinker":     {4, Period, true},
}

// ropePeriods leave the rotary embedding out of one layer in each group.
var ropePeriods = map[string]ggufPeriod{
	"afmoe":        {4, LastOfPeriod, false},
	"llama4":       {4, LastOfPeriod, false},
	"smallthinker": {4, Period, true},
	"smollm3":      {4, LastOfPeriod, false},
}

// GGUFPeriod returns the period in which llama.cpp lets the attention of an architecture's layers alternate,
// unless the file states another. The role is [Unrelated] if all layers are alike.
func GGUFPeriod(architecture string, hasWindow bool) (period int, _ LayerRole) {
	return attentionPeriods[architecture].in(hasWindow)
}

// GGUFRopePeriod is [GGUFPeriod] for the layers without a rotary embedding. A stated pattern does not change it.
func GGUFRopePeriod(architecture string, hasWindow bool) (period int, _ LayerRole) {
	return ropePeriods[architecture].in(hasWindow)
}

// GGUFSpecialLayerCount returns the number of layers by which llama.cpp recognises the 27B size of a Gemma,
// whose attention it scales differently, or 0.
func GGUFSpecialLayerCount(architecture string) int {
	return map[string]int{"gemma2": 46, "gemma3": 62}[architecture]
}

// GGUFDependsOnCount returns what llama.cpp would do differently if a model's number of layers went from before to
// after, or "". hasKey reports whether the file has a key, given without the architecture in front.
func GGUFDependsOnCount(architecture string, before, after int, hasKey func(string) bool) (what string) {
	entersOrLeaves := func(counts ...int) bool {
		return slices.Contains(counts, before) != slices.Contains(counts, after)
	}
	switch {
	case before == after:
	case entersOrLeaves(GGUFSpecialLayerCount(architecture)):
		return "the scale of attention"
	case architecture == "baichuan" && (entersOrLeaves(32) || entersOrLeaves(40)):
		return "the encoding of positions"
	case architecture == "exaone4" && entersOrLeaves(64):
		return "the use of a sliding window"
	case architecture == "command-r" && (before >= 64) != (after >= 64):
		return "the use of norms for queries and keys"
	case architecture == "deepseek2" && entersOrLeaves(26, 27):
		return "the form of the query projection"
	case architecture == "deepseek2" && entersOrLeaves(47, 48) && !hasKey("expert_gating_func"):
		return "the router's function"
	case architecture == "minimax-01":
		return "the decay of linear attention"
	case architecture == "minicpm3", architecture == "minicpm" && !hasKey("residual_scale"):
		return "the scale of each layer's output"
	}
	return ""
}

// GGUFNumbersMatter reports whether llama.cpp gives each layer something of its own by its number.
// MiniMax-01 has its decay so, and GLM 5.2 the layers that reuse an earlier one's choice of tokens.
func GGUFNumbersMatter(architecture string, contextLength int, hasKey func(string) bool) bool {
	const glm52Context = 1 << 20
	if architecture == "glm-dsa" {
		return contextLength >= glm52Context && !hasKey(ggufIndexerTypes)
	}
	return architecture == "minimax-01"
}

const ggufIndexerTypes = "attention.indexer.types"
