package lora

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
	"tensorfs/internal/transform"
)

// apply adds the changed tensor to the result.
func (g *merger) apply(name string, c *change) error {
	t, replacement := g.target(name), c.replacement()
	if t != nil && !c.has(g.hasEffect) {
		g.Rename(t, name)
		return nil
	}
	start, stored := replacement, c.from
	switch {
	case replacement == nil:
		start = t
		stored = transform.AppendMissing(transform.Stored(g.model, t), c.from...)
	case t == nil:
		t = replacement
	case slices.Equal(t.Shape, replacement.Shape):
	case !isTaskHead(name) && !g.mayResize(name, t.Shape, replacement.Shape):
		return g.misfit(t.Shape, replacement)
	}
	dtype := start.DType
	if values.IsFloat(t.DType) && values.IsFloat(dtype) {
		dtype = transform.ResultType(t, cmp.Or(g.config.DType(), tensor.Float32))
	} else if c.parts != nil {
		return fault.Unsupported("it is %s, and only floats can be merged", t.DType)
	} else if added := cmp.Or(c.tokens, c.a, c.bias); t.DType != dtype || added != nil {
		return fault.Unsupported("it is %s in the model and %s in the adapter, and only floats can be merged",
			t.DType, cmp.Or(replacement, added).DType)
	}
	w, order := transform.Exact(start), g.rowOrders[name]
	if replacement == nil {
		w = order.toLoaded(w)
	}
	result, err := g.update(w, start.Shape, name, c)
	if err != nil {
		return err
	}
	if result.Err == nil && order.rows == 0 && c.isPlainProduct() {
		err = g.addOnDemand(name, result, dtype, t, c)
	} else {
		g.Compute(name, order.toStored(result), dtype, t)
	}
	g.Facts.From[name] = stored
	return err
}

// addOnDemand adds the result of a plain product without keeping its arrays, as an adapter may have very many.
func (g *merger) addOnDemand(name string, result *array.Array, dtype tensor.DType, t *tensor.Tensor, c *change) error {
	isTransposed, err := g.isTransposed(name, t.Shape, c)
	if err != nil {
		return err
	}
	a, b, scale := c.a, c.b, c.scale*g.strength
	describe := func() *array.Array { return plusFactors(transform.Exact(t), a, b, scale, isTransposed) }
	g.Add(name, array.RoundedPart(result, dtype, describe), t)
	return nil
}

func (g *merger) hasEffect(c *change) bool {
	isScaled := c.a != nil || c.bias != nil
	return cmp.Or(c.replacement(), c.tokens, c.magnitude) != nil || isScaled && g.strength != 0
}

// update returns w with the change's tokens, factors and bias, or with its parts. The shape is given apart, as a w
// that cannot be read has none.
func (g *merger) update(w *array.Array, shape tensor.Shape, name string, c *change) (*array.Array, error) {
	if c.parts != nil {
		return g.updateParts(w, name, c.parts)
	}
	for _, t := range []*tensor.Tensor{c.tokens, c.a, c.b, c.magnitude, c.bias} {
		if t != nil && !values.IsFloat(t.DType) {
			return nil, fault.Unsupported("the adapter's %.200q is %s, and only floats can be merged", t.Name, t.DType)
		}
	}
	scale := c.scale * g.strength
	if math.IsNaN(scale) || math.Abs(scale) > math.MaxFloat32 {
		return nil, fault.Malformed("its update has the scale %g, which float32 cannot hold", scale)
	}
	if c.tokens != nil {
		if err := g.checkTokens(shape, c); err != nil {
			return nil, err
		}
		w = withRows(w, values.Of(c.tokens), c.tokenRows)
	}
	switch {
	case c.bias != nil && !slices.Equal(c.bias.Shape, shape):
		return nil, g.misfit(shape, c.bias)
	case c.bias != nil:
		one := array.Constant[float32](1, tensor.Shape{1, 1})
		return plusProduct(w, one, asMatrix(values.Of(c.bias), 1), scale), nil
	case c.a != nil:
		return g.addFactors(w, shape, name, c, scale)
	}
	return w, nil
}

func (g *merger) checkTokens(shape tensor.Shape, c *change) error {
	count := len(c.tokenRows)
	if len(shape) != 2 || !slices.Equal(c.tokens.Shape, tensor.Shape{int64(count), shape[1]}) {
		return fmt.Errorf("%w, for %d trainable_token_indices", g.misfit(shape, c.tokens), count)
	}
	distinct := slices.Compact(slices.Sorted(slices.Values(c.tokenRows)))
	if len(distinct) != count || count > 0 && (distinct[0] < 0 || distinct[count-1] >= shape[0]) {
		return fault.Misuse("trainable_token_indices must be different rows of its %d", shape[0])
	}
	return nil
}

func (g *merger) addFactors(w *array.Array, shape tensor.Shape, name string, c *change, scale float64,
) (*array.Array, error) {
	isTransposed, err := g.isTransposed(name, shape, c)
	if err != nil {
		return nil, err
	}
	w = plusFactors(w, c.a, c.b, scale, isTransposed)
	if c.magnitude == nil {
		return w, nil
	}
	magnitude := values.Of(c.magnitude)
	if magnitude.Elements() != c.b.Shape[0] {
		return nil, fault.Misuse("the adapter's %.200q, %v, does not fit its factors, which have %d outputs",
			c.magnitude.Name, c.magnitude.Shape, c.b.Shape[0])
	}
	return withLengths(w, magnitude, isTransposed), nil
}

// plusFactors returns w + scale * b * a, where w may be stored transposed.
func plusFactors(w *array.Array, a, b *tensor.Tensor, scale float64, isTransposed bool) *array.Array {
	left := asMatrix(values.Of(b), b.Shape[0])
	right := asMatrix(values.Of(a), a.Shape[0])
	if isTransposed {
		left, right = array.Transpose(right), array.Transpose(left)
	}
	return plusProduct(w, left, right, scale)
}

// updateParts returns w with each part changed. Reading one part computes no other.
func (g *merger) updateParts(w *array.Array, name string, parts []part) (*array.Array, error) {
	if w.Err != nil {
		return w, nil
	}
	dtype := tensor.Float32
	if w.DType == tensor.Float64 {
		dtype = tensor.Float64
	}
	flat := reshaped(w, w.Elements())
	var pieces []*array.Array
	var done int64 // elements
	slices.SortFunc(parts, func(a, b part) int { return cmp.Compare(a.offset, b.offset) })
	for _, p := range parts {
		if p.offset < done {
			return nil, fault.Misuse("%.200q is left unused: another tensor is for the same rows", p.change.from[0])
		}
		end := p.offset + elementsOf(p.shape)
		start := reshaped(array.RowRange(flat, p.offset, end), p.shape...)
		if replacement := p.change.replacement(); replacement != nil {
			if !slices.Equal(replacement.Shape, p.shape) {
				return nil, g.misfit(p.shape, replacement)
			}
			start = transform.Exact(replacement)
		}
		changed, err := g.update(start, p.shape, name, p.change)
		if err != nil {
			return nil, err
		}
		pieces = append(pieces, array.RowRange(flat, done, p.offset), changed)
		done = end
	}
	pieces = append(pieces, array.RowRange(flat, done, flat.Elements()))
	return array.Concatenate(pieces, dtype, w.Shape), nil
}

func (g *merger) misfit(shape tensor.Shape, t *tensor.Tensor) error {
	return fault.Misuse("it is %v, which the adapter's %.200q, %v, does not fit; is %s its base?",
		shape, t.Name, t.Shape, g.model.Source())
}

func (g *merger) factorsMisfit(shape tensor.Shape, c *change) error {
	return fault.Misuse("it is %v, which the adapter's factors, %v times %v, do not fit; is %s its base?",
		shape, c.b.Shape, c.a.Shape, g.model.Source())
}
