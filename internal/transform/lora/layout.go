package lora

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
)

// A layout says which way round the weights of linear layers are. It has both bits for a module that mixes them.
type layout uint8

const (
	outIn layout = 1 << iota // torch's Linear
	inOut                    // the Conv1D of transformers
)

var (
	conv1DName   = lazy.Regexp(`(^|\.)(c_attn|q_attn|c_proj|c_fc)\.weight$`)
	conv1DModels = []string{"gpt2", "gpt-sw3", "openai-gpt", "imagegpt", "decision_transformer"}
)

// mostRank bounds the memory that padding a narrow factor takes.
const mostRank = 1 << 16

// fits returns the layouts in which a weight of that shape takes the factors.
func (c *change) fits(shape tensor.Shape) (possible layout) {
	a, b := c.a.Shape, c.b.Shape
	if len(shape) < 2 || len(a) != len(shape) || len(b) != len(shape) || a[0] != b[1] || a[0] > mostRank ||
		slices.Contains(shape, 0) || a[0] == 0 || slices.ContainsFunc(b[2:], func(side int64) bool { return side != 1 }) {
		return 0
	}
	if shape[0] == b[0] && slices.Equal(shape[1:], a[1:]) && !c.isEmbedding {
		possible |= outIn
	}
	if slices.Equal(shape, tensor.Shape{a[1], b[0]}) {
		possible |= inOut
	}
	return possible
}

// isTransposed reports whether a weight is [in, out]. PEFT goes by the layer's class, whatever fan_in_fan_out says.
// Files do not record that, so a square weight is judged by its neighbours, its name and the model's type.
func (g *merger) isTransposed(name string, shape tensor.Shape, c *change) (bool, error) {
	switch possible := c.fits(shape); {
	case possible == 0 && len(shape) > 2:
		return false, fmt.Errorf("%w A convolution in groups cannot be merged", g.misfit(shape, c.a))
	case possible == 0:
		return false, fault.Misuse("it is %v, which the adapter's factors, %v times %v, do not fit; is %s its base?", shape, c.b.Shape, c.a.Shape, g.model.Source())
	case possible != outIn|inOut:
		return possible == inOut, nil
	}
	kind, flag, around := g.config.String("model_type"), g.settings.fanInFanOut, g.layoutAround(name)
	isNamed, hasConv1D := conv1DName().MatchString(name), slices.Contains(conv1DModels, kind)
	hasBias := g.target(strings.TrimSuffix(name, "weight")+"bias") != nil // as each Conv1D has
	switch {
	case around == inOut && (isNamed || flag && kind == ""), around == 0 && isNamed && hasConv1D:
		return true, nil
	case around == outIn && (!flag || kind != ""):
		return false, nil
	case around == 0 && kind == "":
		return flag, nil
	case around == 0 && (!flag || !hasBias && !hasConv1D):
		return false, nil
	}
	return false, fault.Unsupported("it is square, and the model does not bear out fan_in_fan_out=%t, which PEFT corrects from the layer's class; merge it with PEFT", flag)
}

// layoutAround returns the layout of the weights that are not square, in the nearest module around a tensor that has any.
func (g *merger) layoutAround(name string) layout {
	if g.layouts == nil {
		g.layouts = map[string]layout{}
		for i := range g.model.Header().Tensors {
			t := &g.model.Header().Tensors[i]
			if shown := g.layoutOf(t); shown != 0 {
				for module := range modulesAround(t.Name) {
					g.layouts[module] |= shown
				}
			}
		}
	}
	for module := range modulesAround(name) {
		if g.layouts[module] != 0 {
			return g.layouts[module]
		}
	}
	return 0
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
			if name = name[:max(strings.LastIndexByte(name, '.'), 0)]; !yield(name) {
				return
			}
		}
	}
}
