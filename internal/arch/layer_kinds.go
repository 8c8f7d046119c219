package arch

import (
	"slices"
	"strings"

	"tensorfs/internal/model/config"
)

// Where a config lacks a per-layer list, transformers and llama.cpp fill it in by a rule of the architecture.

// A periodicList is such a rule: every nth layer has another value than the rest.
type periodicList struct {
	types       string // the model types, with spaces between them
	key         string
	periodKey   string // if the config may override the period
	period      int
	usual, last any
}

// The values of a config's layer_types.
const (
	FullAttention    = "full_attention"
	SlidingAttention = "sliding_attention"
	LinearAttention  = "linear_attention"
)

var periodicLists = []periodicList{
	{"gemma2 gpt_oss vaultgemma", "layer_types", "", 2, SlidingAttention, FullAttention},
	{"gemma3_text", "layer_types", "sliding_window_pattern", 6, SlidingAttention, FullAttention},
	{"cohere2", "layer_types", "sliding_window_pattern", 4, SlidingAttention, FullAttention},
	{"olmo3", "layer_types", "", 4, SlidingAttention, FullAttention},
	{
		"qwen3_next qwen3_5_text qwen3_5_moe_text",
		"layer_types", "full_attention_interval", 4, LinearAttention, FullAttention,
	},
	{"llama4_text smollm3", "no_rope_layers", "no_rope_layer_interval", 4, 1, 0},
}

// slidesAfterLeading are the types whose layers from max_window_layers on have a sliding window, if they use one.
const slidesAfterLeading = "qwen2 qwen3 qwen2_vl qwen2_vl_text qwen2_5_vl qwen2_5_vl_text"

// These types fill layer_types in by a rule that is not known here. For the first, it goes only by a layer's number.
const (
	typesByNumber = `afmoe cwm exaone4 modernbert modernbert-decoder`
	typesByCount  = `bailing_hybrid beam cohere2_moe deepseek_v4 diffusion_gemma_text dots3_note_text
		embedding_gemma2_text ergo exaone_moe flint gemma3n_text gemma4_text gemma4_unified_text glm5_next_text
		granite_swa granitemoe_swa inkling2_text inkling_text kolibri1 kolibri1_1 lara_mini lfm3 mimo_v2_flash
		muse_glimmer_text muse_spark_text neomme olmo_hybrid qwen4_exp_text qwen4_moe_text qwen4_text ultrabert`
)

// startsDense are the types that fill mlp_layer_types in, some of them without regard to first_k_dense_replace.
const startsDense = `axk1 axk2 bailing_hybrid deepseek_v32 exaone_moe glm4_moe_lite glm_moe_dsa hy_v3 kimi_linear
	minicpm5_moe`

func isAmong(modelType, types string) bool { return slices.Contains(strings.Fields(types), modelType) }

// HasList reports whether a config has a list under that key. Llama 4's has an empty one in place of none.
func HasList(settings *config.Object, key string) bool {
	return settings.Has(key) && (key != "no_rope_layers" || settings.Text(key) != "[]")
}

// ImpliedLists returns the per-layer lists that transformers would make for the first count layers, because the
// config lacks them. It may make others, which need no change or which [ConfigRole] accounts for.
func ImpliedLists(settings *config.Object, modelType string, count int) map[string][]any {
	lists := map[string][]any{}
	add := func(key string, valueOf func(layer int) any) {
		for layer := 0; layer < count && !HasList(settings, key); layer++ {
			lists[key] = append(lists[key], valueOf(layer))
		}
	}
	addLeading := func(key, countKey string, leading, rest any) {
		var leadingCount int
		if settings.Has(countKey) && settings.Get(countKey, &leadingCount) == nil {
			add(key, func(layer int) any { return either(layer < leadingCount, leading, rest) })
		}
	}
	for _, rule := range periodicLists {
		if isAmong(modelType, rule.types) {
			period := rule.period
			_ = settings.Get(rule.periodKey, &period) // transformers fails on anything but a number
			add(rule.key, func(layer int) any { return either(IsLastOfPeriod(layer, period), rule.last, rule.usual) })
		}
	}
	if isAmong(modelType, slidesAfterLeading) && UsesSlidingWindow(settings) {
		addLeading("layer_types", "max_window_layers", FullAttention, SlidingAttention)
	}
	if isAmong(modelType, startsDense) {
		addLeading("mlp_layer_types", "first_k_dense_replace", "dense", "sparse")
	}
	return lists
}

func either(isFirst bool, first, second any) any {
	if isFirst {
		return first
	}
	return second
}

// IsLastOfPeriod reports whether a layer is the last of a group of that many.
func IsLastOfPeriod(layer, period int) bool { return period > 0 && (layer+1)%period == 0 }

// Periodic returns false for the last layer of each period, which has full attention, and true for the others.
func Periodic(layers, period int64) (isOtherKind []bool) {
	for layer := range layers {
		isOtherKind = append(isOtherKind, !IsLastOfPeriod(int(layer), int(period)))
	}
	return isOtherKind
}

// FirstPeriod returns the only period for which [Periodic] can give that list.
func FirstPeriod(isOtherKind []bool) int64 {
	if first := slices.Index(isOtherKind, false); first >= 0 {
		return int64(first) + 1
	}
	return int64(len(isOtherKind)) + 1
}

// UsesSlidingWindow reports whether max_window_layers has any effect.
func UsesSlidingWindow(settings *config.Object) bool {
	return settings.Text("use_sliding_window") != "false" && settings.Has("sliding_window")
}

// RoleOfType returns how a model type's own code depends on the numbers of its layers, and why.
func RoleOfType(settings *config.Object, modelType string) (_ LayerRole, reason string) {
	const noLayerTypes = "the config lacks layer_types; saving it with transformers adds that"
	lacksLayerTypes := !HasList(settings, "layer_types")
	switch {
	case lacksLayerTypes && isAmong(modelType, typesByCount):
		return Fixed, noLayerTypes
	case lacksLayerTypes && isAmong(modelType, typesByNumber):
		return Positional, noLayerTypes
	case lacksLayerTypes && modelType == "qwen2_moe" && UsesSlidingWindow(settings):
		return Positional, noLayerTypes
	case modelType == "beam" || modelType == "diffllama":
		return Positional, "each layer scales its output by its own number"
	case modelType == "gpt_neox_japanese":
		return Fixed, "only the last layer has a bias in its attention"
	case modelType == "minimax":
		return Fixed, "the decay of linear attention depends on the number of layers"
	}
	return Unrelated, ""
}

// ReusesEarlierLayer reports whether an item of a per-layer list says that the layer takes its keys, its values or
// its choice of tokens from the one before. item is JSON, or a letter.
func ReusesEarlierLayer(key, item string) bool {
	switch key {
	case "indexer_types":
		return item == `"shared"`
	case ggufIndexerTypes:
		return item == "false" || item == "0"
	case "index_topk_pattern":
		return item == "S"
	case "kv_sharing_modes":
		return strings.HasPrefix(item, `"reuse`)
	}
	return false
}
