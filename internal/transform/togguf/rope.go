package togguf

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"tensorfs/internal/arch"
	"tensorfs/internal/model/config"
)

// defaultRopes has the parameters that a class takes if its config has none.
var defaultRopes = map[string]string{
	"ministral3": `{"rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "original_max_position_embeddings": 16384,
		"mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1}`,
	"gpt_oss": `{"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096}`,
	"gemma4_text": `{"sliding_attention": {"rope_theta": 10000},
		"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}`,
}

// ropeParameters gathers a rope's parameters from the keys of transformers 5 and 4. They always have a rope_type and
// a rope_theta. layerType is "" unless the class has a rope for each type of layer.
func (s *settings) ropeParameters(layerType string) *config.Object {
	stated, scaling := s.text.Object("rope_parameters"), s.text.Object("rope_scaling")
	if stated == nil && scaling == nil {
		stated, _ = config.Parse([]byte(cmp.Or(defaultRopes[s.modelType], "{}")))
	}
	if isByLayer := stated.Has(arch.FullAttention) || stated.Has(arch.SlidingAttention); isByLayer && layerType == "" {
		s.refuse(s.text, "rope_parameters", "llama.cpp has one rope for all layers of this architecture")
	} else if layerType != "" {
		stated = stated.Object(layerType)
	}
	rope := new(config.Object)
	take := func(from *config.Object, key, as string) {
		if from.Has(key) {
			rope.Set(as, from.Raw(key))
		}
	}
	rope.Set("rope_type", "default")
	rope.Set("rope_theta", arch.DefaultTheta(s.modelType))
	take(s.text, "rope_theta", "rope_theta")
	take(s.text, "partial_rotary_factor", "partial_rotary_factor")
	if layerType == arch.SlidingAttention {
		rope.Set("rope_theta", arch.DefaultTheta(""))
		take(s.text, "rope_local_base_freq", "rope_theta")
		scaling = nil
	}
	for _, section := range []*config.Object{stated, scaling} {
		take(section, "type", "rope_type")
		for _, key := range section.Keys() {
			take(section, key, key)
		}
	}
	if layerType == "" {
		take(s.text, "original_max_position_embeddings", "original_max_position_embeddings")
	}
	return rope
}

func (s *settings) originalContext(rope *config.Object) int64 {
	return s.integerOr(rope, "original_max_position_embeddings", s.size("context_length"))
}

// wholeRope sets the keys of a rope that rotates all of each head, and may have one of these kinds of scaling.
func (s *settings) wholeRope(rope *config.Object, headSize int64, scalings ...string) {
	if s.numberOr(rope, "partial_rotary_factor", 1) != 1 {
		s.refuse(rope, "partial_rotary_factor", "llama.cpp rotates whole heads in this architecture")
	}
	s.scaledRope(rope, headSize, scalings)
}

// partialRope is wholeRope for a class that may rotate only the start of each head. It returns the size of that.
func (s *settings) partialRope(rope *config.Object, headSize int64, scalings ...string) (rotated int64) {
	rotated = int64(float64(headSize) * min(s.numberOr(rope, "partial_rotary_factor", 1), 1))
	s.setSize("rope.dimension_count", rotated)
	s.scaledRope(rope, rotated, scalings)
	return rotated
}

// maxRotated bounds the tables of frequencies, which are made before a tensor has confirmed the head size.
const maxRotated = 1 << 16

func (s *settings) canRotate(rotated int64) bool {
	if rotated == 0 || rotated%2 != 0 || rotated > maxRotated {
		s.failf("rope cannot rotate %d dimensions of a head", rotated)
	}
	return s.err == nil
}

func (s *settings) scaledRope(rope *config.Object, rotated int64, scalings []string) {
	s.set("rope.freq_base", float32(s.number(rope, "rope_theta")))
	switch kind := rope.String("rope_type"); {
	case !s.canRotate(rotated) || kind == "default":
	case !slices.Contains(scalings, kind):
		s.refuse(rope, "rope_type", "llama.cpp has no such rope scaling for "+s.family.Name)
	case kind == "linear":
		s.set("rope.scaling.type", kind)
		s.set("rope.scaling.factor", float32(s.number(rope, "factor")))
	case kind == "yarn":
		s.yarn(rope)
	case kind == "llama3":
		s.llama3Rope(rope, rotated)
	case kind == "longrope":
		s.longRope(rope, rotated)
	}
}

// localRope sets the rope of Gemma's layers with a window, which llama.cpp never scales.
func (s *settings) localRope() {
	rope := s.ropeParameters(arch.SlidingAttention)
	if rope.String("rope_type") != "default" {
		s.refuse(rope, "rope_type", "llama.cpp does not scale the rope of layers with a window")
	}
	s.set("rope.freq_base_swa", float32(s.number(rope, "rope_theta")))
}

// scalingFactor returns by how much the context is extended.
func (s *settings) scalingFactor(rope *config.Object) float64 {
	if rope.Has("factor") {
		return s.number(rope, "factor")
	}
	return float64(s.size("context_length")) / float64(s.originalContext(rope))
}

func (s *settings) yarn(rope *config.Object) {
	factor, isMistral := s.scalingFactor(rope), s.family.Name == "mistral3"
	if factor < 1 {
		s.refuse(rope, "factor", "YaRN needs at least 1")
	}
	s.set("rope.scaling.type", "yarn")
	s.set("rope.scaling.factor", float32(factor))
	s.setSize("rope.scaling.original_context_length", s.originalContext(rope))
	for _, beta := range []struct {
		key   string
		usual float64
	}{{key: "beta_fast", usual: 32}, {key: "beta_slow", usual: 1}} {
		value := cmp.Or(s.numberOr(rope, beta.key, 0), beta.usual)
		if value != beta.usual && !isMistral {
			s.refuse(rope, beta.key, fmt.Sprint("llama.cpp always takes ", beta.usual, " for ", s.family.Name))
		}
		if rope.Has(beta.key) {
			s.set("rope.scaling.yarn_"+beta.key, float32(value))
		}
	}
	s.yarnTruncation(rope)

	// Both programs multiply the queries and the keys by a factor. attn_factor makes up for a difference.
	theirs := arch.YaRNScale(factor, 1)
	wanted := theirs
	if mscale, allDim := s.numberOr(rope, "mscale", 0), s.numberOr(rope, "mscale_all_dim", 0); mscale*allDim != 0 {
		wanted = arch.YaRNScale(factor, mscale) / arch.YaRNScale(factor, allDim)
		if isMistral {
			s.set("rope.scaling.yarn_log_multiplier", float32(allDim))
			theirs /= arch.YaRNScale(factor, allDim)
		}
	}
	wanted = s.numberOr(rope, "attention_factor", wanted)
	if wanted != theirs {
		s.set("rope.scaling.attn_factor", float32(wanted/theirs))
	}
}

// yarnTruncation handles a YaRN that does not round the range of its ramp, which llama.cpp always does.
// Every gpt-oss has one, and llama.cpp runs those all the same.
func (s *settings) yarnTruncation(rope *config.Object) {
	truncates, isGPTOSS := rope.Text("truncate") != "false", s.family.Name == "gpt-oss"
	if isGPTOSS {
		s.set("rope.scaling.yarn_truncate", truncates)
	}
	switch {
	case truncates:
	case isGPTOSS:
		s.notes.Addf("the GGUF has the config's truncate=false for YaRN, which llama.cpp ignores, " +
			"so its logits differ slightly, as those of any gpt-oss do")
	default:
		s.refuse(rope, "truncate", "llama.cpp always truncates")
	}
}

// llama3Rope makes the table by which llama.cpp divides each frequency: by 1 if its wavelength is short, by the
// factor if it is long, and by a blend in between.
func (s *settings) llama3Rope(rope *config.Object, rotated int64) {
	theta, factor := s.number(rope, "rope_theta"), s.number(rope, "factor")
	low, high := s.number(rope, "low_freq_factor"), s.number(rope, "high_freq_factor")
	context := float64(s.originalContext(rope))
	divisors := make([]float32, rotated/2)
	for i := range divisors {
		turns := context / (2 * math.Pi * math.Pow(theta, float64(2*i)/float64(rotated)))
		switch {
		case turns <= low:
			divisors[i] = float32(factor)
		case turns >= high:
			divisors[i] = 1
		default:
			unscaled := (turns - low) / (high - low)
			divisors[i] = float32(1 / ((1-unscaled)/factor + unscaled))
		}
	}
	s.ropeTables["rope_freqs.weight"] = divisors
}

func (s *settings) longRope(rope *config.Object, rotated int64) {
	for _, length := range []string{"long", "short"} {
		var divisors []float32
		key := length + "_factor"
		if rope.Get(key, &divisors) != nil || int64(len(divisors)) != rotated/2 || slices.Min(divisors) <= 0 {
			s.refuse(rope, key, fmt.Sprint("it must be ", rotated/2, " positive numbers"))
		}
		s.ropeTables["rope_factors_"+length+".weight"] = divisors
	}
	scale := math.Sqrt(1 + math.Log(max(s.scalingFactor(rope), 1))/math.Log(float64(s.originalContext(rope))))
	s.set("rope.scaling.attn_factor", float32(s.numberOr(rope, "attention_factor", scale)))
}

// proportionalRope describes Gemma 4's full attention, which rotates only the first pairs of a head.
func (s *settings) proportionalRope(rope *config.Object, headSize int64) {
	s.set("rope.freq_base", float32(s.number(rope, "rope_theta")))
	if rope.String("rope_type") != "proportional" || s.numberOr(rope, "factor", 1) != 1 {
		s.refuse(rope, "rope_type", "llama.cpp runs Gemma 4's full attention with proportional rope, unscaled")
	}
	if !s.canRotate(headSize) {
		return
	}
	rotatedPairs := int(min(s.numberOr(rope, "partial_rotary_factor", 1), 1) * float64(headSize) / 2)
	divisors := slices.Repeat([]float32{arch.UnrotatedDivisor}, int(headSize/2))
	for i := range rotatedPairs {
		divisors[i] = 1
	}
	s.ropeTables["rope_freqs.weight"] = divisors
}
