package hfnames

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/lazy"
	"tensorfs/internal/model"
	"tensorfs/internal/transform"
)

// ropeTables are computed by the converter from the config, and are no weights. Each stands for a type of rope.
var ropeTables = map[string]string{"rope_freqs.weight": "llama3", "rope_factors_long.weight": "longrope", "rope_factors_short.weight": "longrope"}

// tensorName finds the layer, the stem, the expert and the ending.
var tensorName = lazy.Regexp(`^(?:blk\.(0|[1-9]\d{0,8})\.)?([a-z_]+)(?:\.(0|[1-9]\d{0,8}))?\.(weight|bias)$`)

// A place is what a tensor was in the original. The module's name is the tensor's whole name.
type place struct {
	module
	layer, expert int64 // -1 for none
	isBias        bool
}

func (a *architecture) placeOf(name string) (p place, known bool) {
	found := tensorName().FindStringSubmatch(name)
	if found == nil {
		return p, false
	}
	layer, stem, expert, ending := found[1], found[2], found[3], found[4]
	table, prefix := a.top, ""
	if layer != "" {
		table, prefix = a.layer, a.layerPrefix+layer+"."
	}
	if expert != "" {
		stem += ".#"
	}
	p.module, known = table[stem]
	p.name, p.isBias = prefix+strings.Replace(p.name, "#", cmp.Or(expert, "#"), 1)+"."+ending, ending == "bias"
	p.layer, _ = strconv.ParseInt(cmp.Or(layer, "-1"), 10, 64)
	p.expert, _ = strconv.ParseInt(cmp.Or(expert, "-1"), 10, 64)
	return p, known && (!p.isBias || p.bias != "")
}

func (g *gguf) restoreTensors(e *transform.Edit) error {
	keys := g.keys()
	for i := range g.Header().Tensors {
		t := &g.Header().Tensors[i]
		p, known := g.placeOf(t.Name)
		var err error
		switch {
		case ropeTables[t.Name] != "":
		case !known:
			return fault.Unsupported("the tensor %.200q is not known in the architecture %s", t.Name, g.name)
		case p.change == pairedQueries || p.change == pairedKeys:
			err = g.unpair(e, t, p, keys)
		case p.change == stacked:
			err = unstack(e, t, p, keys)
		case p.change == plusOne:
			minusOne := values.Combine("subtract", transform.Exact(t), array.Constant[float32](1, nil), func(x, y float32) float32 { return x - y })
			e.Compute(p.name, minusOne, floatType(t), t)
		case p.change == transposed && !p.isBias:
			e.Compute(p.name, array.Transpose(floats(t)), floatType(t), t)
		default:
			e.Rename(t, p.name)
		}
		if err = cmp.Or(keys.err, err); err != nil {
			return fmt.Errorf("tensor %q: %w", t.Name, err)
		}
	}
	return nil
}

// floatType is the type of a tensor whose blocks cannot be kept.
func floatType(t *tensor.Tensor) tensor.DType {
	if values.IsFloat(t.DType) {
		return t.DType
	}
	return tensor.Float32
}

func floats(t *tensor.Tensor) *array.Array {
	if values.IsFloat(t.DType) {
		return transform.Exact(t)
	}
	return values.Float32(t)
}

// unpair restores the rows of q or k. Rope turns pairs of a head's rows: transformers
// keeps the two in the head's two halves, and llama.cpp side by side.
func (g *gguf) unpair(e *transform.Edit, t *tensor.Tensor, p place, keys *keys) error {
	queryHeads, heads := keys.heads()
	if p.change == pairedQueries {
		heads = queryHeads
	}
	if len(t.Shape) == 0 || t.Shape[0] == 0 || t.Shape[0]%(2*heads) != 0 {
		return fault.Malformed("the shape %v is not that of %d heads", t.Shape, heads)
	}
	size := t.Shape[0] / heads
	keys.expect("attention.key_length", float64(size))
	if q, found := g.Find(fmt.Sprintf("blk.%d.attn_q.weight", p.layer)); found && len(q.Shape) > 0 && q.Shape[0] != size*queryHeads {
		return fault.Malformed("its %d heads have %d rows each, and attn_q is not that of %d heads of that size", heads, size, queryHeads)
	}
	e.Compute(p.name, array.PermuteRows(fmt.Sprint("unpair", size), transform.Exact(t), func(row int64) int64 {
		within := row % size
		return row - within + within%(size/2)*2 + within/(size/2)
	}), t.DType, t)
	return nil
}

func unstack(e *transform.Edit, t *tensor.Tensor, p place, keys *keys) error {
	const mostExperts = 1 << 12 // each costs memory here, however few bytes it has in the file
	count := keys.whole("expert_count", required)
	if len(t.Shape) != 3 || t.Shape[0] != count {
		return fault.Malformed("the shape %v is not that of %d experts", t.Shape, count)
	}
	if err := cmp.Or(limit.Limit{Max: mostExperts, Unit: "experts"}.Check(uint64(count)), limit.Tensors.Check(uint64(len(e.Header.Tensors))+uint64(count))); err != nil {
		return err
	}
	all, one := transform.Exact(t), *t
	one.Shape = t.Shape[1:] // an expert that cannot be read takes this shape
	for i := range count {
		e.Compute(expertName(p.name, i), array.As(array.RowRange(all, i, i+1), all.DType, one.Shape), t.DType, &one)
	}
	return nil
}

func expertName(name string, expert int64) string {
	return strings.Replace(name, "#", strconv.FormatInt(expert, 10), 1)
}

// checkWhole fails if transformers would fill a weight of the restored model with random numbers, or pass over one.
// A bias may be missing: it is zero in both programs.
func (g *gguf) checkWhole(restored *model.Model) error {
	keys := g.keys()
	layers, experts := keys.whole("block_count", required), keys.whole("expert_count", 0)
	need := func(prefix string, table modules) {
		for _, stem := range slices.Sorted(maps.Keys(table)) {
			name, count := prefix+table[stem].name+".weight", int64(1)
			if strings.Contains(name, "#") {
				count = experts
			}
			for i := int64(0); i < count && keys.err == nil && stem != "output"; i++ {
				if _, found := restored.Find(expertName(name, i)); !found {
					keys.failf("the model lacks %s", expertName(name, i))
				}
			}
		}
	}
	need("", g.top)
	for layer := int64(0); layer < layers && keys.err == nil; layer++ {
		need(fmt.Sprint(g.layerPrefix, layer, "."), g.layer)
	}
	for _, t := range g.Header().Tensors {
		if p, known := g.placeOf(t.Name); known && (p.layer >= layers || p.expert >= experts) {
			keys.failf("the tensor %s lies beyond the layers or experts that the metadata counts", t.Name)
		}
	}
	return keys.err
}
