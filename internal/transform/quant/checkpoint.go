package quant

import (
	"context"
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
	method   string         // the scheme's name, or "" if none is declared
	settings *config.Object // the scheme's options, or nil
	repeated *config.Object // quantize_config.json, where it repeats the settings in config.json
	// isSelfDescribed says that the declaration is in the tensors or their header, and in no side file.
	isSelfDescribed bool
	dropped         map[*tensor.Tensor]bool     // tensors that belong to the scheme but to no weight
	usesConv1D      func() (uses, isKnown bool) // [checkpoint.findConv1D], worked out once
	settingsStore   *settingsStore
}

// weights returns the quantised weights. It fails if codes or scales would be left over, and so pass for weights.
func (c *checkpoint) weights() ([]weight, error) {
	var weights []weight
	if c.method != "" {
		findWeights := schemes[c.method]
		if findWeights == nil {
			known := strings.Join(slices.Sorted(maps.Keys(schemes)), ", ")
			return nil, fault.Unsupported("tensorfs does not know that scheme; it knows %s", known)
		}
		var err error
		if weights, err = findWeights(c); err != nil {
			return nil, err
		}
	}
	return weights, c.checkLeftOver(weights)
}

// leftOver returns the tensors that the scheme does not account for.
func (c *checkpoint) leftOver(weights []weight) (rest []*tensor.Tensor) {
	used := maps.Clone(c.dropped)
	for _, w := range weights {
		for _, t := range w.members() {
			used[t] = true
		}
	}
	for t := range c.tensors {
		if !used[t] {
			rest = append(rest, t)
		}
	}
	return rest
}

func (c *checkpoint) tensors(yield func(*tensor.Tensor) bool) {
	for i := range c.Header().Tensors {
		if !yield(&c.Header().Tensors[i]) {
			return
		}
	}
}

// ending yields the tensors whose names end in suffix, each with the rest of its name.
func (c *checkpoint) ending(suffix string) iter.Seq2[string, *tensor.Tensor] {
	return func(yield func(string, *tensor.Tensor) bool) {
		for t := range c.tensors {
			if stem, found := strings.CutSuffix(t.Name, suffix); found && !yield(stem, t) {
				return
			}
		}
	}
}

// hasName reports whether any tensor's name passes the test.
func (c *checkpoint) hasName(test func(name string) bool) bool {
	for t := range c.tensors {
		if test(t.Name) {
			return true
		}
	}
	return false
}

// find returns the tensor of that name, or nil.
func (c *checkpoint) find(name string) *tensor.Tensor {
	t, _ := c.Find(name)
	return t
}

// need returns a tensor's values, which have an error unless it exists with one of these types. No types allow any.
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

// readJSON returns the object whose text a small tensor of bytes holds.
func (c *checkpoint) readJSON(ctx context.Context, name string) (*config.Object, error) {
	const maxBytes = 64 << 10
	text, err := c.Store().ReadAll(ctx, c.need(name, tensor.Uint8), maxBytes)
	if err != nil {
		return nil, err
	}
	return config.Parse(text)
}

// drop leaves out the tensors with these endings, which belong to the scheme but to no weight.
func (c *checkpoint) drop(suffixes ...string) {
	for _, suffix := range suffixes {
		for _, t := range c.ending(suffix) {
			c.dropped[t] = true
		}
	}
}
