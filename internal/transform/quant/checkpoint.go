package quant

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/model/config"
)

// A checkpoint is a model with what it declares about its quantisation.
type checkpoint struct {
	*model.Model
	config   *config.Object // config.json, or nil
	method   string         // or "" if it declares none
	settings *config.Object
	repeated *config.Object // quantize_config.json, where it stands beside the settings in config.json
	dropped  map[*tensor.Tensor]bool
}

// weights refuses a checkpoint in which codes or scales would be left over, and pass for weights.
func (c *checkpoint) weights() ([]weight, error) {
	var weights []weight
	if c.method != "" {
		find := schemes[c.method]
		if find == nil {
			return nil, fault.Unsupported("tensorfs does not know that scheme; it knows %s", strings.Join(slices.Sorted(maps.Keys(schemes)), ", "))
		}
		var err error
		if weights, err = find(c); err != nil {
			return nil, err
		}
	}
	used := maps.Clone(c.dropped)
	for _, w := range weights {
		for _, t := range w.members() {
			used[t] = true
		}
	}
	for t := range c.tensors {
		if !used[t] {
			if err := c.checkPlain(t); err != nil {
				return weights, err
			}
		}
	}
	return weights, nil
}

// isCompanion reports whether a name ends as schemes, known or not, call what is no weight.
func isCompanion(name string) bool {
	switch lastName(name) {
	case "qweight", "qzeros", "g_idx", "SCB", "quant_map",
		"weight_scale", "weight_scale_inv", "weight_scale_2", "weight_packed", "weight_zero_point", "weight_global_scale",
		"weight_g_idx", "qscale_weight", "scale_weight", "pre_quant_scale":
		return true
	}
	return slices.ContainsFunc(expertEndings, func(ending string) bool { return strings.HasSuffix(name, ending) })
}

// Stacked experts are no modules, so the names of their parts run on.
var expertEndings = []string{"_proj_scale_inv", "_proj_weight_scale", "_proj_weight_scale_2", "_proj_packed", "_proj_blocks", "_proj_scales", "_weight.blocks"}

// isScaled reports whether codes have scales beside them, under a name that plain tensors may have too.
func (c *checkpoint) isScaled(t *tensor.Tensor) bool {
	module, found := strings.CutSuffix(t.Name, ".weight")
	return found && (c.find(module+".scale") != nil || c.find(module+".scales") != nil)
}

// mayBeCodes is false for the types that only plain tensors have.
func mayBeCodes(t tensor.Tensor) bool {
	return !slices.Contains([]tensor.DType{tensor.BFloat16, tensor.Float16, tensor.Float32, tensor.Float64, tensor.Int64, tensor.Bool}, t.DType)
}

func looksLikeCodes(t *tensor.Tensor) bool {
	block, _ := t.DType.Block()
	isNarrow := block.Bytes == 1 && t.DType != tensor.Bool || t.DType == tensor.Int32 || t.DType == tensor.Uint32
	return t.Layout == tensor.Dense && len(t.Shape) >= 2 && isNarrow && (values.IsFloat(t.DType) || strings.HasSuffix(t.Name, "weight") || strings.HasSuffix(t.Name, "_proj"))
}

// checkUndeclared fails for codes or scales in a checkpoint that declares no scheme.
func (c *checkpoint) checkUndeclared(t *tensor.Tensor) error {
	if isCompanion(t.Name) || looksLikeCodes(t) && c.isScaled(t) {
		return fault.Unsupported("%.200q belongs to a quantised weight, but no config.json beside the model declares a scheme; give one with --config", t.Name)
	}
	return nil
}

// checkPlain fails unless a tensor that belongs to no weight can be served as it is.
func (c *checkpoint) checkPlain(t *tensor.Tensor) error {
	switch {
	case t.Layout != tensor.Dense && !values.IsSparse(t) && !values.IsQuantised(t) && t.Err() == nil:
		return fmt.Errorf("tensor %.200q: %w", t.Name, values.Of(t).Err)
	case c.method == "":
		return c.checkUndeclared(t)
	case looksLikeCodes(t) || isCompanion(t.Name):
		return fault.Unsupported("%.200q (%s %v) looks like codes or scales, but fits no weight of that scheme", t.Name, t.DType, t.Shape)
	}
	return nil
}

func (c *checkpoint) tensors(yield func(*tensor.Tensor) bool) {
	for i := range c.Header().Tensors {
		if !yield(&c.Header().Tensors[i]) {
			return
		}
	}
}

// ending gives the tensors whose names end in suffix, each after the rest of its name.
func (c *checkpoint) ending(suffix string) iter.Seq2[string, *tensor.Tensor] {
	return func(yield func(string, *tensor.Tensor) bool) {
		for t := range c.tensors {
			if stem, found := strings.CutSuffix(t.Name, suffix); found && !yield(stem, t) {
				return
			}
		}
	}
}

// find returns the tensor of that name, or nil.
func (c *checkpoint) find(name string) *tensor.Tensor {
	t, _ := c.Find(name)
	return t
}

// need returns a tensor's values, which fail unless it is there with one of these types. No types allow any.
func (c *checkpoint) need(name string, types ...tensor.DType) *array.Array {
	t := c.find(name)
	switch {
	case t == nil:
		return array.Failed(fault.Malformed("the checkpoint lacks %.200q", name))
	case len(types) > 0 && !slices.Contains(types, t.DType):
		return array.Failed(fault.Unsupported("%.200q is %s, where %s is expected", name, t.DType, types))
	}
	return values.Of(t)
}

// drop leaves out the tensors with these endings, which belong to the scheme but to no weight.
func (c *checkpoint) drop(suffixes ...string) {
	for _, suffix := range suffixes {
		for _, t := range c.ending(suffix) {
			c.dropped[t] = true
		}
	}
}
