package arch

import (
	"slices"
	"strings"

	"tensorfs/internal/lazy"
)

// linearNames are the last parts of the paths of the main linear modules in a layer, as checkpoints store them.
var linearNames = strings.Fields(`
	q_proj k_proj v_proj o_proj out_proj qkv_proj q_a_proj q_b_proj kv_a_proj_with_mqa kv_b_proj
	query key value dense query_key_value qkv q k v o q_lin k_lin v_lin out_lin wq wk wv wo wqkv Wqkv Wo Wi W_pack
	in_proj in_proj_qkv in_proj_z in_proj_qkvz
	gate_proj up_proj down_proj gate_up_proj w1 w2 w3 wi wi_0 wi_1 fc1 fc2 fc_in fc_out lin1 lin2 linear1 linear2
	linear_fc1 linear_fc2 dense_h_to_4h dense_4h_to_h input_linear output_linear intermediate_dense output_dense`)

// precisePath matches the modules that give routes, gates, step sizes or scores, which need their precision.
var precisePath = lazy.Regexp(`router|gate\.|compressor\.|_gate_proj$|\.(dt|x|b|weights?|sink)_proj$`)

// unswappable has, by model_type, the modules that transformers never swaps for quantised ones: those that it keeps in
// float32, and those of another class than Linear.
var unswappable = map[string][]string{
	"t5": {"wo"}, "mt5": {"wo"}, "umt5": {"wo"}, "pop2piano": {"wo"}, "udop": {"wo"},
	"falcon": {"query_key_value", "dense", "dense_h_to_4h", "dense_4h_to_h"}, "deepseek_v4": {"o_a_proj"},
	"ibert": {"query", "key", "value", "dense"},
}

// A Linearity says how sure it is, from a module's path, that the module is a plain linear one.
type Linearity int

const (
	// NotLinear is also the answer for a module that is not known.
	NotLinear Linearity = iota
	// SomeProjection is a linear module of unknown purpose.
	SomeProjection
	// MainLinear is part of attention or of a feed-forward network.
	MainLinear
)

// Linearity classifies a module whose weight is a matrix. Only modules within numbered layers count, which rules out
// embeddings and heads. Routers, and modules whose weight the model uses without calling them, are NotLinear.
func (a *Architecture) Linearity(module string) Linearity {
	last := lastPart(module)
	pattern, numbers := WithoutNumbers(module)
	isPrecise := precisePath().MatchString(pattern)
	isUnswappable := func(family *Family) bool { return slices.Contains(unswappable[family.Name], last) }
	switch {
	case numbers == nil || isPrecise || a.IsUncalled(module) || slices.ContainsFunc(a.families, isUnswappable):
		return NotLinear
	case MayBeConv1D(module):
		isKnownLinear := a.Family != nil && !a.HasConv1D()
		if !isKnownLinear {
			return NotLinear
		}
		return MainLinear
	case slices.Contains(linearNames, last):
		return MainLinear
	case strings.HasSuffix(last, "_proj"):
		return SomeProjection
	}
	return NotLinear
}

// fusedNames are the modules of one parent that inference servers, such as vLLM, join into one matrix.
var fusedNames = [][]string{
	{"q_proj", "k_proj", "v_proj"}, {"query", "key", "value"}, {"wq", "wk", "wv"}, {"q", "k", "v"},
	{"gate_proj", "up_proj"}, {"w1", "w3"}, {"wi_0", "wi_1"},
	{"q_a_proj", "kv_a_proj_with_mqa"}, {"in_proj_qkv", "in_proj_z"},
}

// FusedGroup returns one name for all the modules that a loader may join, and that must therefore be stored alike.
// For the experts of a layer it is the module that holds them all.
func FusedGroup(module string) string {
	if expert, isExperts := SplitExpertName(module); isExperts {
		return expert.Module
	}
	last := lastPart(module)
	for _, group := range fusedNames {
		if slices.Contains(group, last) {
			return strings.TrimSuffix(module, last) + group[0]
		}
	}
	return module
}
