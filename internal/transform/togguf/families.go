package togguf

import (
	"fmt"
	"slices"
	"strconv"

	"tensorfs/internal/arch"
	"tensorfs/internal/model/config"
)

// familySettings has, by a family's name, the function for the settings that its table cannot express.
var familySettings = map[string]func(*settings){
	"llama":     (*settings).llama,
	"mistral3":  (*settings).llama,
	"qwen2":     (*settings).qwen,
	"qwen3":     (*settings).qwen,
	"qwen3moe":  (*settings).qwen,
	"qwen35":    (*settings).qwen35,
	"qwen35moe": (*settings).qwen35,
	"gemma2":    (*settings).gemma2,
	"gemma3":    (*settings).gemma3,
	"gemma4":    (*settings).gemma4,
	"gpt-oss":   (*settings).gptOSS,
	"phi3":      (*settings).phi3,
	"gpt2":      func(*settings) {},
}

// attention sets what all families with rope share, and returns the size of a head.
func (s *settings) attention() (headSize int64) {
	headSize = s.size("attention.key_length")
	s.setSize("attention.value_length", headSize)
	if heads, keyHeads := s.size("attention.head_count"), s.size("attention.head_count_kv"); heads%keyHeads != 0 {
		s.failf("its %d heads cannot share %d key heads", heads, keyHeads)
	}
	return headSize
}

func (s *settings) llama() {
	headSize := s.attention()
	s.setSize("vocab_size", s.integer(s.text, "vocab_size"))
	s.setSize("rope.dimension_count", headSize)
	rope := s.ropeParameters("")
	s.wholeRope(rope, headSize, "linear", "yarn", "llama3")
	if s.modelType != "llama" {
		s.window = s.integerOr(s.text, "sliding_window", 0)
	}
	if s.modelType == "ministral3" {
		s.setSize("rope.scaling.original_context_length", s.originalContext(rope))
		s.set("attention.temperature_scale", float32(s.numberOr(rope, "llama_4_scaling_beta", 0)))
		if !rope.Has("llama_4_scaling_beta") {
			s.failf("it lacks llama_4_scaling_beta")
		}
	}
}

func (s *settings) qwen() {
	s.wholeRope(s.ropeParameters(""), s.attention(), "linear", "yarn")
	if !s.isTrue("use_sliding_window") {
		return
	}
	slides := s.numberOr(s.text, "max_window_layers", 0) < float64(s.size("block_count"))
	if s.text.Has("layer_types") {
		slides = slices.Contains(s.layerKinds(arch.SlidingAttention, 1), true)
	}
	if slides || s.family.HasExperts() {
		s.window = s.integerOr(s.text, "sliding_window", 0)
	}
}

func (s *settings) qwen35() {
	headSize, rope := s.attention(), s.ropeParameters("")
	s.setSize("ssm.inner_size", s.size("ssm.state_size")*s.size("ssm.time_step_rank"))
	isLinear := s.layerKinds(arch.LinearAttention, s.integerOr(s.text, "full_attention_interval", 4))
	s.setSize("full_attention_interval", s.period(isLinear))
	rotated := s.partialRope(rope, headSize, "linear", "yarn")
	// The sections give an image's axes their frequencies. For text all three axes have the same position.
	sections := []int32{11, 11, 10}
	if rope.Get("mrope_section", &sections) != nil || len(sections) < 3 || slices.Min(sections) < 0 {
		s.refuse(rope, "mrope_section", "it must be three sizes")
		return
	}
	if !rope.Has("mrope_section") && rotated != 64 {
		third := int32(rotated / 2 / 3)
		sections = []int32{int32(rotated/2) - 2*third, third, third}
	}
	s.set("rope.dimension_sections", append(sections[:3], 0))
}

// layerKinds returns, for each layer, whether it is of that kind and does not have full attention.
// Without layer_types, the last layer of each period has full attention.
func (s *settings) layerKinds(kind string, period int64) []bool {
	isOfKind := arch.Periodic(s.size("block_count"), period)
	if !s.text.Has("layer_types") {
		return isOfKind
	}
	var types []string
	if s.text.Get("layer_types", &types) != nil || len(types) != len(isOfKind) {
		s.refuse(s.text, "layer_types", fmt.Sprintf("it must list %d layers", len(isOfKind)))
		return isOfKind
	}
	for layer, name := range types {
		isOfKind[layer] = name == kind
		if name != kind && name != arch.FullAttention {
			s.failf("its layer_types has %.40q, which llama.cpp lacks in this architecture", name)
		}
	}
	return isOfKind
}

// period returns the period whose last layers are those with full attention.
func (s *settings) period(isOtherKind []bool) int64 {
	period := arch.FirstPeriod(isOtherKind)
	if !slices.Equal(isOtherKind, arch.Periodic(int64(len(isOtherKind)), period)) {
		s.refuse(s.text, "layer_types", "llama.cpp needs full attention in just the last layer of equal groups")
	}
	return period
}

// alternatingWindow sets the window of an architecture in which llama.cpp assumes a period, unless it is told another.
func (s *settings) alternatingWindow(configPeriod int64) {
	slides := s.layerKinds(arch.SlidingAttention, configPeriod)
	assumed, _ := arch.GGUFPeriod(s.family.Name, true)
	if s.family.Name == "gemma3" && !slices.Contains(slides, true) {
		return
	}
	s.setSize("attention.sliding_window", s.integer(s.text, "sliding_window"))
	if !slices.Equal(slides, arch.Periodic(int64(len(slides)), int64(assumed))) {
		s.setSize("attention.sliding_window_pattern", s.period(slides))
	}
}

// checkQueryScale refuses a Gemma whose attention llama.cpp would scale otherwise. It divides by the root of the
// head size, except in the 27B models, which it recognises by their number of layers.
func (s *settings) checkQueryScale(headSize int64) {
	assumed := headSize
	if s.size("block_count") == int64(arch.GGUFSpecialLayerCount(s.family.Name)) {
		assumed = s.size("embedding_length") / s.size("attention.head_count")
	}
	if s.number(s.text, "query_pre_attn_scalar") != float64(assumed) {
		s.refuse(s.text, "query_pre_attn_scalar", fmt.Sprint("llama.cpp takes ", assumed, " for these sizes"))
	}
}

func (s *settings) gemma2() {
	headSize := s.attention()
	s.checkQueryScale(headSize)
	s.wholeRope(s.ropeParameters(""), headSize)
	s.alternatingWindow(2)
	if !s.isTied() {
		s.refuse(s.text, "tie_word_embeddings", "llama.cpp always takes Gemma 2's embedding for its output head")
	}
}

func (s *settings) gemma3() {
	headSize := s.attention()
	s.checkQueryScale(headSize)
	s.wholeRope(s.ropeParameters(arch.FullAttention), headSize, "linear")
	s.localRope()
	s.alternatingWindow(s.integerOr(s.text, "sliding_window_pattern", 6))
}

func (s *settings) gemma4() {
	slides := s.layerKinds(arch.SlidingAttention, 6)
	slides[len(slides)-1] = false // transformers forces that
	s.setSize("attention.sliding_window", s.integer(s.text, "sliding_window"))
	s.set("attention.sliding_window_pattern", slides)

	localSize, localHeads := s.size("attention.key_length_swa"), s.size("attention.head_count_kv")
	fullSize, fullHeads := s.gemma4FullAttention(slides, localSize, localHeads)
	s.setSize("attention.key_length", fullSize)
	s.attention()
	s.setSize("attention.value_length_swa", localSize)
	s.setSize("rope.dimension_count", fullSize)
	s.setSize("rope.dimension_count_swa", localSize)
	s.proportionalRope(s.ropeParameters(arch.FullAttention), fullSize)
	s.localRope()

	// llama.cpp gives the layers that reuse keys and values those of the last two that do not.
	owners, width := len(slides)-int(s.size("attention.shared_kv_layers")), s.size("feed_forward_length")
	if owners < len(slides) && (owners < 2 || slides[owners-1] || !slides[owners-2]) {
		s.refuse(s.text, "num_kv_shared_layers", "llama.cpp needs a sliding and a full layer just before those")
	}
	keyHeads, widths := make([]int32, len(slides)), make([]int32, len(slides))
	for layer, isSliding := range slides {
		keyHeads[layer] = int32(localHeads)
		if !isSliding {
			keyHeads[layer] = int32(fullHeads)
		}
		widths[layer] = int32(width)
		if layer >= owners {
			widths[layer] *= 2
		}
	}
	if fullHeads != localHeads {
		s.set("attention.head_count_kv", keyHeads)
	}
	if s.isTrue("use_double_wide_mlp") {
		s.set("feed_forward_length", widths)
	}
	if s.isTrue("enable_moe_block") {
		s.copy(arch.Gemma4ExpertSettings)
	}
}

// gemma4FullAttention returns the head size and the number of key heads of the layers without a window.
// Published configs have keys for them, and transformers saves them as per_layer_config.
func (s *settings) gemma4FullAttention(slides []bool, localSize, localHeads int64) (headSize, keyHeads int64) {
	if s.text.Raw("per_layer_config") == nil {
		keyHeads = localHeads
		if s.isTrue("attention_k_eq_v") {
			keyHeads = s.integerOr(s.text, "num_global_key_value_heads", localHeads)
		}
		return s.integer(s.text, "global_head_dim"), keyHeads
	}
	overrides, byLayer := s.text.Object("per_layer_config"), map[int]*config.Object{}
	for _, key := range overrides.Keys() {
		layer, _ := strconv.Atoi(key) // it may have leading zeros
		byLayer[layer] = overrides.Object(key)
	}
	last := byLayer[len(slides)-1]
	isOtherKey := func(key string) bool { return key != "head_dim" && key != "num_key_value_heads" }
	for layer, isSliding := range slides {
		own := byLayer[layer]
		differs := own.Text("head_dim") != last.Text("head_dim") ||
			own.Text("num_key_value_heads") != last.Text("num_key_value_heads")
		if isSliding && len(own.Keys()) > 0 || !isSliding && differs || slices.ContainsFunc(own.Keys(), isOtherKey) {
			s.refuse(s.text, "per_layer_config", "llama.cpp varies only the heads, and only by the kind of layer")
		}
	}
	return s.integerOr(last, "head_dim", localSize), s.integerOr(last, "num_key_value_heads", localHeads)
}

func (s *settings) gptOSS() {
	s.wholeRope(s.ropeParameters(""), s.attention(), "yarn")
	s.alternatingWindow(2)
}

func (s *settings) phi3() {
	headSize, rope := s.attention(), s.ropeParameters("")
	if headSize*s.size("attention.head_count") != s.size("embedding_length") {
		s.refuse(s.text, "head_dim", "llama.cpp needs Phi-3's heads to add up to the hidden size")
	}
	if kind := rope.String("rope_type"); kind == "su" || kind == "yarn" { // early names
		rope.Set("rope_type", "longrope")
	}
	s.setSize("rope.scaling.original_context_length", s.originalContext(rope))
	s.partialRope(rope, headSize, "longrope")
	s.window = s.integerOr(s.text, "sliding_window", 0)
	s.setSize("attention.sliding_window", s.window) // llama.cpp reads the key, but does not apply it
}
