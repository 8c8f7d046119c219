package lora

import (
	"iter"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

// A layout says which way round the weights of linear layers are. It has both bits for a module that mixes them.
type layout uint8

const (
	outIn layout = 1 << iota // torch's Linear
	inOut                    // the Conv1D of transformers
)

// hasConv1DName matches the names that GPT-2 gives its Conv1D modules. Some models give them to Linear ones.
func hasConv1DName(name string) bool { return isWeightOf(name, "c_attn", "q_attn", "c_proj", "c_fc") }

// fits returns the layouts in which a weight of that shape takes the factors, which have passed checkFactors.
func (c *change) fits(shape tensor.Shape) (possible layout) {
	a, b := c.a.Shape, c.b.Shape
	if len(a) != len(shape) || len(b) != len(shape) {
		return 0
	}
	if shape[0] == b[0] && slices.Equal(shape[1:], a[1:]) && !c.isEmbedding {
		possible |= outIn
	}
	if slices.Equal(shape, tensor.Shape{a[1], b[0]}) {
		possible |= inOut
	}
	if c.layout != 0 {
		possible &= c.layout
	}
	return possible
}

// isTransposed reports whether a weight is [in, out]. PEFT goes by the layer's class, whatever fan_in_fan_out says.
// Files do not record that, so a square weight is judged by its neighbours, its name and the model's type.
func (g *merger) isTransposed(name string, shape tensor.Shape, c *change) (bool, error) {
	switch possible := c.fits(shape); {
	case c.a.Shape[0] > maxRank:
		return false, fault.Unsupported("its factors have rank %d, and the limit is %d", c.a.Shape[0], maxRank)
	case possible == 0 && c.isGroupedConvolution(shape):
		return false, fault.Misuse("it is %v, and its factor %v: a convolution in groups cannot be merged",
			shape, c.a.Shape)
	case possible == 0:
		return false, g.factorsMisfit(shape, c)
	case possible != outIn|inOut:
		return possible == inOut, nil
	}
	flag := g.settings.fanInFanOut
	around := g.layoutAround(name)
	hasType := g.config.String("model_type") != ""
	hasConv1D := g.architecture.HasConv1D()
	isNamed := hasConv1DName(name)
	hasBias := g.target(strings.TrimSuffix(name, "weight")+"bias") != nil // as each Conv1D has
	switch {
	case around == inOut && (isNamed || flag && !hasType), around == 0 && isNamed && hasConv1D:
		return true, nil
	case around == outIn && (!flag || hasType):
		return false, nil
	case around == 0 && !hasType:
		return flag, nil
	case around == 0 && (!flag || !hasBias && !hasConv1D):
		return false, nil
	}
	return false, fault.Unsupported("it is square, and the model does not bear out fan_in_fan_out=%t, "+
		"which PEFT corrects from the layer's class; merge it with PEFT", flag)
}

// isGroupedConvolution reports whether a kernel reads only a fraction of the channels that its first factor reads.
func (c *change) isGroupedConvolution(shape tensor.Shape) bool {
	a := c.a.Shape
	if len(shape) <= 2 || len(a) != len(shape) || shape[1] == 0 {
		return false
	}
	return shape[0] == c.b.Shape[0] && a[1] > shape[1] && a[1]%shape[1] == 0
}

// layoutAround returns the layout of the weights that are not square, in the nearest module around a tensor that has
// any of those.
func (g *merger) layoutAround(name string) layout {
	for module := range modulesAround(name) {
		if g.layouts[module] != 0 {
			return g.layouts[module]
		}
	}
	return 0
}

// findLayouts returns, by module, the layouts that the weights within it show.
func (g *merger) findLayouts() map[string]layout {
	layouts := map[string]layout{}
	for i := range g.model.Header().Tensors {
		t := &g.model.Header().Tensors[i]
		if shown := g.layoutOf(t); shown != 0 {
			for module := range modulesAround(t.Name) {
				layouts[module] |= shown
			}
		}
	}
	return layouts
}

// layoutOf returns what a weight's factors or its bias show, if anything.
func (g *merger) layoutOf(t *tensor.Tensor) layout {
	module, isWeight := strings.CutSuffix(t.Name, "weight")
	if !isWeight || len(t.Shape) != 2 || t.Shape[0] == t.Shape[1] {
		return 0
	}
	switch c, bias := g.changes[t.Name], g.target(module+"bias"); {
	case c != nil && c.a != nil && !c.isEmbedding:
		return c.fits(t.Shape)
	case bias != nil && slices.Equal(bias.Shape, t.Shape[:1]):
		return outIn
	case bias != nil && slices.Equal(bias.Shape, t.Shape[1:]):
		return inOut
	}
	return 0
}

// modulesAround gives "a.b", "a" and "" for "a.b.c".
func modulesAround(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for name != "" {
			name, _ = cutParameter(name)
			if !yield(name) {
				return
			}
		}
	}
}
