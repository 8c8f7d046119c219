package hfnames

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"tensorfs/internal/arch"
	"tensorfs/internal/model/config"
)

// defaultTheta is llama.cpp's where a file gives none.
const defaultTheta = 10000

// rope describes a class that rotates all of each head, in the same way in every layer. transformers 5
// reads rope_parameters, and earlier versions the keys beside it.
func (d *draft) rope() {
	d.expect("rope.dimension_count", float64(d.headSize))
	d.Set("rope_parameters", d.scaled(d.theta("rope_theta", "rope.freq_base")))
}

// partialRope describes a class that may rotate only the start of each head.
func (d *draft) partialRope() {
	rotated := d.integer("rope.dimension_count", d.headSize)
	if rotated == 0 || rotated > d.headSize {
		d.failf("%srope.dimension_count cannot be %d with heads of %d", d.prefix, rotated, d.headSize)
	}
	share := float(shareOf(rotated, d.headSize))
	parameters := d.scaled(d.theta("rope_theta", "rope.freq_base"))
	d.setStated("partial_rotary_factor", share)
	parameters.Set("partial_rotary_factor", share)
	d.Set("rope_parameters", parameters)
}

// shareOf returns part / whole, such that transformers gets part back: it rounds their product down.
func shareOf(part, whole int64) float64 {
	share := float64(part) / float64(whole)
	if int64(share*float64(whole)) < part {
		return math.Nextafter(share, 1)
	}
	return share
}

// ropeByLayer describes Gemma 3, whose layers with a window have their own theta and no scaling.
func (d *draft) ropeByLayer() {
	d.expect("rope.dimension_count", float64(d.headSize))
	d.number("rope.freq_base", required) // llama.cpp and transformers have different defaults
	parameters := new(config.Object)
	parameters.Set(arch.FullAttention, d.scaled(d.theta("rope_theta", "rope.freq_base")))
	parameters.Set(arch.SlidingAttention, d.theta("rope_local_base_freq", "rope.freq_base_swa"))
	d.Set("rope_parameters", parameters)
}

// theta sets a key from the metadata, and returns the parameters of an unscaled rope.
func (d *draft) theta(key, from string) *config.Object {
	theta := float(defaultTheta)
	if d.has(from) {
		theta = float(d.number(from, required))
		d.setStated(key, theta)
	} else {
		d.setAssumed(key, theta)
	}
	parameters := new(config.Object)
	parameters.Set("rope_type", "default")
	parameters.Set("rope_theta", theta)
	return parameters
}

// scaled adds the GGUF's scaling to the parameters, and sets rope_scaling.
func (d *draft) scaled(parameters *config.Object) *config.Object {
	scaling := new(config.Object)
	set := func(key string, value any) {
		scaling.Set(key, value)
		parameters.Set(key, value)
	}
	for _, key := range d.classRope.Keys() {
		parameters.Set(key, d.classRope.Raw(key))
	}
	// Early files have only the second key, and llama.cpp takes a factor without a type as linear.
	factor := d.number("rope.scaling.factor", d.number("rope.scale_linear", 0))
	kind, isText := d.values["rope.scaling.type"].(string)
	if !isText && d.has("rope.scaling.type") {
		d.failf("%srope.scaling.type is not text", d.prefix)
	}
	d.ignore("rope.scaling.type", "rope.scaling.finetuned", "rope.scaling.original_context_length")
	kind = cmp.Or(kind, "linear")
	switch {
	case kind == "none" || kind == "linear" && (factor == 0 || factor == 1):
		return parameters
	case kind != "linear" && kind != "yarn":
		d.incompletef("its rope scaling is %.40q, whose parameters a GGUF does not keep", kind)
	}
	d.ropeType = cmp.Or(d.ropeType, kind)
	set("rope_type", kind)
	set("factor", float(factor))
	if kind == "yarn" {
		d.number("rope.scaling.factor", required)
		set("original_max_position_embeddings", d.originalContext())
		// yarn_attn_factor stays unread: the converter takes it from either of two keys, and transformers heeds only
		// one.
		d.expect("rope.scaling.yarn_ext_factor", 1)
		if key := "rope.scaling.yarn_truncate"; d.has(key) {
			set("truncate", d.number(key, 1) != 0)
		} else if d.family.Name == "gpt-oss" {
			set("truncate", false)
			d.alsoAssumed = append(d.alsoAssumed, "a YaRN that does not truncate, as in the published models")
		}
		scale := arch.YaRNScale(factor, 1)
		if key := "rope.scaling.yarn_log_multiplier"; d.family.Name == "mistral3" && d.number(key, 0) != 0 {
			set("mscale", float(1))
			set("mscale_all_dim", float(d.number(key, 0)))
			scale /= arch.YaRNScale(factor, d.number(key, 0))
		}
		if key := "rope.scaling.attn_factor"; d.has(key) {
			set("attention_factor", float(scale*d.number(key, required)))
		}
		for _, key := range []string{"beta_fast", "beta_slow"} {
			if from := "rope.scaling.yarn_" + key; d.has(from) {
				set(key, float(d.number(from, required)))
			}
		}
	}
	for _, key := range d.classRope.Keys() { // transformers 5 takes rope_scaling in place of rope_parameters
		scaling.Set(key, d.classRope.Raw(key))
	}
	d.Set("rope_scaling", scaling)
	return parameters
}

// originalContext returns the context length before any rope scaling.
func (d *draft) originalContext() int64 {
	return d.integer("rope.scaling.original_context_length", d.integer("context_length", required))
}

// findRopeTables notes the kinds of scaling that a GGUF keeps only as a table of frequencies.
func (d *draft) findRopeTables() {
	for _, name := range slices.Sorted(maps.Keys(ropeTables)) {
		if _, found := d.Find(name); found && d.family.Name != "gemma4" { // whose table says which pairs rotate
			d.ropeType = ropeTables[name]
			d.incompletef("its %s rope scaling survives only as the tensor %s", d.ropeType, name)
		}
	}
}

// ropeOf returns a config's rope as transformers reads it, from either version's keys. For Gemma 3 it is that of full
// attention.
func ropeOf(c *config.Object) *config.Object {
	rope, parameters := new(config.Object), c.Object("rope_parameters")
	global := cmp.Or(parameters.Object(arch.FullAttention), parameters)
	for _, section := range []*config.Object{c, global, c.Object("rope_scaling")} {
		for _, key := range []string{"rope_theta", "partial_rotary_factor", "factor"} {
			var n float64
			if section.Has(key) && section.Get(key, &n) == nil {
				rope.Set(key, float(n))
			}
		}
		kind := cmp.Or(section.String("rope_type"), section.String("type"), rope.String("rope_type"), "default")
		rope.Set("rope_type", kind)
	}
	if local := parameters.Object(arch.SlidingAttention); local.Has("rope_theta") {
		rope.Set("rope_local_base_freq", local.Raw("rope_theta"))
	}
	if kind := rope.String("rope_type"); kind == "su" || kind == "yarn" && c.String("model_type") == "phi3" {
		rope.Set("rope_type", "longrope")
	}
	return rope
}
