package hfnames

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"slices"

	"tensorfs/internal/arch"
	"tensorfs/internal/array/values"
	"tensorfs/internal/model/config"
)

// These families have layers of several kinds, whose tensors differ.

// qwen35 describes Qwen3.5, in which most layers have linear attention.
func (d *draft) qwen35() {
	d.decoder()
	sizes := d.ggufKeys()
	d.expect("ssm.inner_size", float64(sizes.Size("ssm.state_size")*sizes.Size("ssm.time_step_rank")))
	d.ignore("full_attention_interval", "attention.recurrent_layers", "rope.dimension_sections")
	d.setSize("layer_types", d.typesOfLayers(arch.LinearAttention, sizes.IsLinear))

	sections, _ := d.values["rope.dimension_sections"].([]int32)
	if len(sections) < 3 {
		d.failf("%srope.dimension_sections is not a list of at least three sizes", d.prefix)
		return
	}
	d.classRope.Set("mrope_section", sections[:3])
	d.classRope.Set("mrope_interleaved", true)
	d.partialRope()
}

// typesOfLayers returns layer_types: kind where a layer is of that kind, and otherwise full attention.
func (d *draft) typesOfLayers(kind string, isOfKind func(layer int64) bool) (types []string) {
	for layer := range d.depth {
		if isOfKind(layer) {
			types = append(types, kind)
		} else {
			types = append(types, arch.FullAttention)
		}
	}
	return types
}

// adaptGemma4Keys makes the draft's keys those of the layers with a window, which are the ones that config.json has
// under the usual names. [draft.gemma4] reads the others from the metadata.
func (d *draft) adaptGemma4Keys() {
	sizes := d.ggufKeys()
	if !sizes.HasWindow(0) || reflect.ValueOf(d.values["attention.sliding_window_pattern"]).Kind() != reflect.Slice {
		d.failf("%sattention.sliding_window_pattern is not a list that starts with a window", d.prefix)
	}
	d.expect("attention.value_length", float64(sizes.Size("attention.key_length")))
	d.expect("rope.dimension_count", float64(sizes.Size("attention.key_length")))
	d.values["attention.head_count_kv"] = sizes.KeyHeads(0)
	for _, key := range []string{"attention.key_length", "attention.value_length", "rope.dimension_count"} {
		d.values[key] = d.values[key+"_swa"]
		d.ignore(key + "_swa")
	}
}

func (d *draft) gemma4() {
	d.decoder()
	sizes := d.ggufKeys()
	d.setSize("layer_types", d.typesOfLayers(arch.SlidingAttention, sizes.HasWindow))
	d.ignore("attention.sliding_window_pattern")
	d.setStated("sliding_window", d.integer("attention.sliding_window", required))
	d.Set("vocab_size_per_layer_input", d.dimension("token_embd", 0))

	var full int64 // the first layer with full attention
	for full < d.depth && sizes.HasWindow(full) {
		full++
	}
	_, hasValues := d.Find(fmt.Sprintf("blk.%d.attn_v.weight", full))
	d.setSize("attention_k_eq_v", !hasValues)
	d.Set("global_head_dim", sizes.HeadSize(full))
	d.Set("num_global_key_value_heads", sizes.KeyHeads(full))
	if hasValues && sizes.KeyHeads(full) != sizes.KeyHeads(0) || sizes.HasWindow(d.depth-1) {
		d.incompletef("its layers with full attention are not as transformers makes them")
	}
	lastWidth := sizes.SizeAt("feed_forward_length", d.depth-1)
	d.Set("use_double_wide_mlp", lastWidth != sizes.Size("feed_forward_length"))
	d.setSize("enable_moe_block", d.experts() > 0)
	if d.experts() > 0 {
		d.copySettings(arch.Gemma4ExpertSettings)
	}
	d.ignore("expert_feed_forward_length")

	d.ropeType = "proportional"
	d.expect("rope.dimension_count", float64(d.headSize))
	global, parameters := new(config.Object), new(config.Object)
	global.Set("rope_type", d.ropeType)
	global.Set("rope_theta", float(d.number("rope.freq_base", required)))
	global.Set("partial_rotary_factor", float(d.rotatedShare()))
	local := new(config.Object)
	local.Set("rope_type", "default")
	local.Set("rope_theta", float(d.number("rope.freq_base_swa", defaultTheta)))
	parameters.Set(arch.FullAttention, global)
	parameters.Set(arch.SlidingAttention, local)
	d.Set("rope_parameters", parameters)
}

// rotatedShare returns the share of its pairs that Gemma 4's full attention rotates, from the table of divisors.
func (d *draft) rotatedShare() float64 {
	const maxBytes = 1 << 16
	t, found := d.Find("rope_freqs.weight")
	if !found {
		d.failf("the model lacks rope_freqs.weight")
		return 1
	}
	data, err := d.Store().ReadAll(d.ctx, values.Float32(t), maxBytes)
	divisors := make([]float32, len(data)/4)
	if err == nil {
		_, err = binary.Decode(data, binary.LittleEndian, divisors)
	}
	if err != nil {
		d.failf("rope_freqs.weight: %v", err)
		return 1
	}
	isScaled := func(divisor float32) bool { return divisor != 1 }
	rotated := slices.IndexFunc(append(slices.Clip(divisors), 0), isScaled)
	isRotated := func(divisor float32) bool { return divisor < arch.UnrotatedDivisor/2 }
	if rotated == 0 || slices.ContainsFunc(divisors[rotated:], isRotated) {
		d.incompletef("its rope_freqs.weight is not that of a proportional rope")
		return 1
	}
	return shareOf(int64(rotated), int64(len(divisors)))
}
