// Package lora merges a PEFT adapter into a model, so that the result computes what PEFT computes with the two.
//
// settings.go reads the adapter's options, adapter.go what its tensors are, targets.go which of the model's they change,
// and layout.go which way round. ties.go and vocabulary.go follow tied and resized tables. arithmetic.go has the lazy results.
package lora

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/model/companion"
	"tensorfs/internal/model/config"
	"tensorfs/internal/names"
	"tensorfs/internal/source"
	"tensorfs/internal/transform"
)

// Options are what the other flags mean to a merge.
type Options struct {
	Scales         []float64 // one for each adapter
	HasHFNames     bool
	KeepsTokenizer bool // the user has chosen one
}

// Merge merges each adapter into the result of those before it. m must be dequantised.
func Merge(ctx context.Context, m *model.Model, adapters []*model.Model, options Options) (*model.Model, error) {
	merged := map[string]bool{}
	for i, adapter := range adapters {
		g := &merger{Edit: transform.NewEdit(m), Options: options, model: m, adapter: adapter, strength: options.Scales[i], merged: merged}
		var err error
		if m, err = g.merge(ctx); err != nil {
			return nil, fmt.Errorf("cannot merge %s: %w", adapter.Source(), err)
		}
	}
	return m, nil
}

// A merger merges one adapter.
type merger struct {
	*transform.Edit
	Options
	model, adapter *model.Model
	strength       float64
	merged         map[string]bool // the tensors that adapters have changed so far

	settings *settings
	config   *config.Object     // the model's, or nil
	changes  map[string]*change // by the name of the model's tensor
	// copies has, for a tensor that the model holds only as one that is tied to it, that one.
	copies          map[string]*tensor.Tensor
	layouts         map[string]layout
	isConfigChanged bool
}

func blame(name string, err error) error { return fmt.Errorf("tensor %.200q: %w", name, err) }

func (g *merger) merge(ctx context.Context) (_ *model.Model, err error) {
	if g.settings, err = readSettings(ctx, g.adapter); err != nil {
		return nil, err
	}
	g.config, _ = config.Read(ctx, g.model, config.Name) // a GGUF may have none that fits, and the view then says why
	if err = g.findTargets(ctx); err != nil {
		return nil, err
	}
	for i := range g.model.Header().Tensors {
		if t := &g.model.Header().Tensors[i]; g.changes[t.Name] == nil {
			g.Keep(t)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(g.changes)) {
		if err := g.apply(name, g.changes[name]); err != nil {
			return nil, blame(name, err)
		}
	}
	isResized, err := g.resize()
	if err != nil {
		return nil, err
	}
	g.remark()
	g.putSideFiles(isResized)
	return g.Model()
}

// target returns the model's tensor that a change starts from, or nil if it adds one.
func (g *merger) target(name string) *tensor.Tensor {
	t, _ := g.model.Find(name)
	return cmp.Or(t, g.copies[name])
}

func (g *merger) apply(name string, c *change) error {
	t, replacement := g.target(name), cmp.Or(c.saved, c.base)
	if t != nil && replacement == nil && c.tokens == nil && (c.a == nil && c.bias == nil || g.strength == 0 && c.magnitude == nil) {
		g.Rename(t, name)
		return nil
	}
	stored, start := c.from, t
	if replacement == nil {
		stored = transform.AppendMissing(transform.Stored(g.model, t), stored...)
	} else if start = replacement; t == nil {
		t = replacement
	} else if !slices.Equal(t.Shape, replacement.Shape) && !isTaskHead(name) && !mayResize(name, t.Shape, replacement.Shape) {
		return g.misfit(t.Shape, replacement)
	}
	result, dtype := transform.Exact(start), start.DType
	if values.IsFloat(t.DType) && values.IsFloat(dtype) {
		dtype = transform.ResultType(t, cmp.Or(g.config.DType(), tensor.Float32))
	} else if t.DType != dtype || c.tokens != nil || c.a != nil || c.bias != nil {
		return fault.Unsupported("it is %s in the model and %s in the adapter, and only floats can be merged", t.DType, cmp.Or(replacement, c.tokens, c.a, c.bias).DType)
	}
	result, err := g.update(result, start.Shape, name, c)
	if err != nil {
		return err
	}
	g.Compute(name, result, dtype, t)
	g.Facts.From[name] = stored
	return nil
}

// update returns w with the change's tokens, factors and bias.
func (g *merger) update(w *array.Array, shape tensor.Shape, name string, c *change) (*array.Array, error) {
	for _, t := range []*tensor.Tensor{c.tokens, c.a, c.b, c.magnitude, c.bias} {
		if t != nil && !values.IsFloat(t.DType) {
			return nil, fault.Unsupported("the adapter's %.200q is %s, and only floats can be merged", t.Name, t.DType)
		}
	}
	if c.tokens != nil {
		sorted := slices.Compact(slices.Sorted(slices.Values(c.rows)))
		if len(shape) != 2 || !slices.Equal(c.tokens.Shape, tensor.Shape{int64(len(c.rows)), shape[1]}) {
			return nil, fmt.Errorf("%w, for %d trainable_token_indices", g.misfit(shape, c.tokens), len(c.rows))
		} else if len(sorted) != len(c.rows) || len(sorted) > 0 && (sorted[0] < 0 || sorted[len(sorted)-1] >= shape[0]) {
			return nil, fault.Misuse("trainable_token_indices must be different rows of its %d", shape[0])
		}
		w = withRows(w, values.Of(c.tokens), c.rows)
	}
	if c.bias != nil {
		if !slices.Equal(c.bias.Shape, shape) {
			return nil, g.misfit(shape, c.bias)
		}
		scale, err := g.scaleOf(g.changes[name[:len(name)-len("bias")]+"weight"])
		return plusProduct(w, array.Constant[float32](1, tensor.Shape{1, 1}), asMatrix(values.Of(c.bias), 1), scale), err
	}
	if c.a == nil {
		return w, nil
	}
	isTransposed, err := g.isTransposed(name, shape, c)
	if err != nil {
		return nil, err
	}
	scale, err := g.scaleOf(c)
	left, right := asMatrix(values.Of(c.b), c.b.Shape[0]), asMatrix(values.Of(c.a), c.a.Shape[0])
	if isTransposed {
		left, right = array.Transpose(right), array.Transpose(left)
	}
	if w = plusProduct(w, left, right, scale); c.magnitude == nil {
		return w, err
	} else if magnitude := values.Of(c.magnitude); magnitude.Elements() == c.b.Shape[0] {
		return withLengths(w, magnitude, isTransposed), err
	}
	return nil, g.misfit(shape, c.magnitude)
}

func (g *merger) scaleOf(c *change) (float64, error) {
	if c == nil || c.a == nil || len(c.a.Shape) == 0 {
		return 0, fault.Misuse("lora_B.bias is left unused: its module has no lora_A")
	}
	scale, err := g.settings.scaleOf(c.module, c.a.Shape[0])
	if scale *= g.strength; !(math.Abs(scale) <= math.MaxFloat32) {
		return 0, fault.Malformed("its update has the scale %g, which float32 cannot hold", scale)
	}
	return scale, err
}

func (g *merger) misfit(shape tensor.Shape, t *tensor.Tensor) error {
	return fault.Misuse("it is %v, which the adapter's %.200q, %v, does not fit; is %s its base?", shape, t.Name, t.Shape, g.model.Source())
}

// remark notes where the result may not be what the flags suggest.
func (g *merger) remark() {
	var unscaled, overwritten, normalised, heads []string
	for _, name := range slices.Sorted(maps.Keys(g.changes)) {
		c, t := g.changes[name], g.target(name)
		replacement := cmp.Or(c.saved, c.base)
		add := func(list *[]string, isMeant bool) {
			if isMeant {
				*list = append(*list, fmt.Sprintf("%.200q", name))
			}
		}
		add(&unscaled, g.strength != 1 && cmp.Or(replacement, c.tokens, c.magnitude) != nil)
		add(&overwritten, g.merged[name] && replacement != nil)
		add(&normalised, g.merged[name] && replacement == nil && c.magnitude != nil)
		add(&heads, isTaskHead(name) && replacement != nil && (t == nil || !slices.Equal(t.Shape, replacement.Shape)))
		g.merged[name] = g.merged[name] || len(c.from) > 0
	}
	note := func(list []string, text string) {
		if len(list) > 0 {
			g.Notes.Addf("%s: %s: %s", g.adapter.Source(), text, names.Some(list))
		}
	}
	note(unscaled, "as in PEFT, --lora-scale leaves DoRA's magnitudes, trained tokens and replaced tensors at full strength")
	note(overwritten, "it replaces tensors, and with them what an earlier adapter did there")
	note(normalised, "DoRA sets the lengths of what an earlier adapter has changed, so their order matters")
	note(heads, "it brings a head that config.json does not describe, so give the loader that task's class and num_labels")
}

func (g *merger) putSideFiles(isResized bool) {
	g.Put = companion.WithoutAdapter()
	if g.isConfigChanged {
		g.Put = append(g.Put, g.config.File(config.Name))
	}
	var tokenizer []model.SideFile
	if hasVocabulary := false; !g.KeepsTokenizer {
		if tokenizer, hasVocabulary = companion.Tokenizer(g.adapter); isResized && !hasVocabulary {
			g.Notes.Addf("%s resizes the vocabulary, but has no tokenizer; give the one from its training with --config", g.adapter.Source())
		}
	}
	g.Put = append(g.Put, tokenizer...)
	own, _ := g.adapter.SideFile(settingsName)
	for _, file := range append(tokenizer, own) {
		if stored, isStored := file.File.(source.File); isStored {
			g.Files = append(g.Files, stored)
		}
	}
}
