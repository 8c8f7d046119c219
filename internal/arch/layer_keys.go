package arch

import (
	"slices"
	"strings"

	"tensorfs/internal/lazy"
)

// A LayerRole says how a setting of a config, or a key of a GGUF, depends on the numbers of the layers.
type LayerRole int

// The roles.
const (
	// Unrelated settings hold for any layers.
	Unrelated LayerRole = iota
	// PerLayer is a list with one value for each layer, or text with one letter for each.
	PerLayer
	// Cycle is such a list or text that repeats until it covers all layers.
	Cycle
	// ByNumber is an object whose keys are the numbers of layers.
	ByNumber
	// Numbers lists the layers of some kind, and NumbersFromOne does so counting from 1.
	Numbers
	NumbersFromOne
	// Leading counts the layers of one kind, which come before all others.
	Leading
	// LastOfPeriod says that every nth layer differs from the rest.
	LastOfPeriod
	// Period says that the kinds of layers repeat, in a way that is not known here.
	Period
	// Positional settings, where they are on, stay right only if no layer changes its number.
	Positional
	// Fixed settings, where they are on, tie other weights or other layers to the number of layers.
	Fixed
)

func rolesOf(keys map[LayerRole]string) map[string]LayerRole {
	roles := map[string]LayerRole{}
	for role, list := range keys {
		for key := range strings.FieldsSeq(list) {
			roles[key] = role
		}
	}
	return roles
}

// configRoles has the keys whose role their name does not show.
var configRoles = rolesOf(map[LayerRole]string{
	PerLayer: `no_rope_layers attention_layers attn_layers intermediate_size moe_intermediate_size num_experts moe_topk
		num_attention_heads num_key_value_heads num_shared_expert activation_sparsity_pattern indexer_types
		compress_ratios attn_type_list rope_theta partial_rotary_factors swiglu_limits swiglu_limits_shared
		expert_swiglu_limit_list share_expert_swiglu_limit_list hybrid_override_pattern index_topk_pattern
		kv_sharing_modes block_configs`,
	Cycle:    `block_types`,
	ByNumber: `per_layer_config`,
	Numbers: `mlp_only_layers moe_layers cross_attention_layers full_attn_idxs attn_layer_indices attn_layer_idx
		rope_scaling_layers local_layer_ids hybrid_layer_ids global_attn_idx`,
	NumbersFromOne: `kda_layers full_attn_layers`,
	Leading: `first_k_dense_replace num_dense_layers max_window_layers moe_layer_start_index num_hash_layers
		dense_mlp_idx`,
	LastOfPeriod: `sliding_window_pattern _sliding_window_pattern full_attention_interval no_rope_layer_interval
		decoder_sparse_step interleave_moe_layer_step moe_layer_interval`,
	Period: `layer_group_size n_layers_per_attn_res_block`,
	Positional: `scale_attn_by_inverse_layer_idx kv_source_layers index_layers moe_layers_enum deepstack_layer_map
		spatial_target_layers`,
	Fixed: `hidden_size_per_layer_input num_kv_shared_layers n_recurrent_layers num_layers_per_stack
		aligner_num_add_layers loop_layer_index_end`,
})

// ggufRoles has the keys of a GGUF, without the architecture in front. All its other arrays are [PerLayer].
var ggufRoles = rolesOf(map[LayerRole]string{
	Unrelated:    `rope.dimension_sections classifier.output_labels decision.labels target_layers`,
	Leading:      `leading_dense_block_count hash_layer_count`,
	LastOfPeriod: `full_attention_interval interleave_moe_layer_step`,
	Period:       `attention.sliding_window_pattern moe_every_n_layers attn_res.block_size`,
	Positional: `rescale_every_n_layers attention.kv_source_layers attention.kv_source_map
		attention.indexer.source_layers attention.indexer.candidate_source_layer ple.layers deepstack_mapping
		mudd.tap_indices`,
	Fixed: `embedding_length_per_layer_input attention.shared_kv_layers decoder_block_count hrm.layers_per_stack
		loop.end metis.pass_count`,
})

var (
	// isOtherPart matches the keys and the stacks of what is no part of the language model's layers.
	isOtherPart = lazy.Matcher(`(?i)vis(ion|ual)|image|video|audio|speech|(^|[._])(vit|vpm|mtp|v|a|mm)[._]|nextn|` +
		`projector|connector|merger|q_?former|perceiver|resampler|feature_extractor|vq_?model|posnet|convnext`)
	isPeriodKey  = lazy.Matcher(`(_pattern|_interval|_period|_freq|_frequency|sparse_step|every_n_layers)$`)
	isNumbersKey = lazy.Matcher(`(layers|layer_ids|_idxs?|_indices|_indexes)$`)
	// isOtherList matches lists that may be as long as there are layers by chance.
	isOtherList = lazy.Matcher(`token|_ids?$|architectures|label|limit$|pinpoints|section|lang|mean$|std$`)
)

// IsLanguageStack reports whether a stack may be that of the language model, and not of a vision tower or the like.
func IsLanguageStack(stack string) bool { return !isOtherPart(stack) }

// ConfigRole returns the role of a key in the config of a stack with count layers.
// isKnownType says that transformers has the architecture, so that all its keys are known here.
func ConfigRole(key string, value any, count int, isKnownType bool) LayerRole {
	role, isListed := configRoles[key]
	list, isList := value.([]any)
	_, isText := value.(string)
	switch {
	case role == LastOfPeriod && isText:
		return Cycle
	case isListed && (!isList || role != LastOfPeriod):
		return role
	case isOtherPart(key):
		return Unrelated
	case !isList && isPeriodKey(key):
		return Period
	case !isList:
		return Unrelated
	case isNumbersKey(key) && !slices.ContainsFunc(list, isNoNumber):
		return Positional
	case len(list) >= count && (isAboutLayers(key) || isPeriodKey(key)):
		return PerLayer
	case len(list) == count && !isKnownType && !isOtherList(key):
		return PerLayer
	}
	return Unrelated
}

func isNoNumber(value any) bool {
	_, isNumber := value.(float64)
	return !isNumber
}

// GGUFRole returns the role of a GGUF's key, given without the architecture in front.
func GGUFRole(key string, isArray bool) LayerRole {
	role, isListed := ggufRoles[key]
	switch {
	case isOtherPart(key) || isListed && role == Unrelated:
		return Unrelated
	case isArray && role != Positional:
		return PerLayer
	}
	return role
}

// SupersedingList returns the per-layer list that transformers reads in place of a key, where a config has it.
func SupersedingList(key string) string {
	switch key {
	case "sliding_window_pattern", "_sliding_window_pattern", "full_attention_interval", "max_window_layers",
		"global_attn_every_n_layers", "global_attention_every_n_layers", "layer_group_size":
		return "layer_types"
	case "no_rope_layer_interval":
		return "no_rope_layers"
	case "interleave_moe_layer_step":
		return "moe_layers"
	case "first_k_dense_replace", "moe_layer_freq", "num_hash_layers":
		return "mlp_layer_types"
	}
	return ""
}

// LanguageConfigKeys are the keys under which a composite model has the config of its language model.
var LanguageConfigKeys = []string{"text_config", "language_config", "llm_config", "thinker_config"}

// LayerSettingsKeys are the keys of objects that hold further settings of the same layers.
var LayerSettingsKeys = []string{"attn_config", "ffn_config", "linear_attn_config", "sparse_attention_config"}

// PredictionLayerKeys count the layers for multi-token prediction, which may be stored after the others.
var PredictionLayerKeys = []string{"num_nextn_predict_layers", "num_mtp_layers"}

// LayerCountKeysOf returns the keys that may count the layers of a stack.
func LayerCountKeysOf(stack string) []string {
	other := "decoder"
	if strings.Contains(stack, "decoder") {
		other = "encoder"
	}
	return slices.DeleteFunc(slices.Clone(layerCountKeys),
		func(key string) bool { return strings.Contains(key, other) })
}
