package hfnames

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/arch"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/model"
	"tensorfs/internal/transform"
)

// ropeTables are no weights: the converter computes them from the config. Each stands for a type of rope.
var ropeTables = map[string]string{
	"rope_freqs.weight":         "llama3",
	"rope_factors_long.weight":  "longrope",
	"rope_factors_short.weight": "longrope",
}

func (g *gguf) restoreTensors(e *transform.Edit) error {
	keys, visionTensors := g.keys(), 0
	for i := range g.Header().Tensors {
		t := &g.Header().Tensors[i]
		original, isKnown := g.family.FromGGUF(t.Name)
		var err error
		switch change := original.Module.Change; {
		case ropeTables[t.Name] != "":
		case g.isVision(t.Name):
			visionTensors++
		case !isKnown:
			return fault.Unsupported("the tensor %.200q is not known in the architecture %s", t.Name, g.family.Name)
		case change == arch.PairedQueries || change == arch.PairedKeys:
			err = g.unpair(e, t, original, keys)
		case change == arch.StackedExperts:
			err = unstack(e, t, original, keys)
		case change == arch.PlusOne:
			e.Compute(original.InCheckpoint, minusOne(transform.Exact(t)), floatType(t), t)
		case change == arch.TransposedWeight && !original.IsBias:
			e.Compute(original.InCheckpoint, array.Transpose(floats(t)), floatType(t), t)
		default:
			e.Rename(t, original.InCheckpoint)
		}
		if err := cmp.Or(keys.err, err); err != nil {
			return fmt.Errorf("tensor %q: %w", t.Name, err)
		}
	}
	if visionTensors > 0 {
		e.Notes.Addf("--hf-names gives the text model, and leaves out the %d tensors of the vision tower",
			visionTensors)
	}
	return nil
}

func minusOne(a *array.Array) *array.Array {
	return values.Combine("subtract", a, array.Constant[float32](1, nil), func(x, y float32) float32 { return x - y })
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

// unpair restores the order of the rows of q or k.
func (g *gguf) unpair(e *transform.Edit, t *tensor.Tensor, original arch.GGUFTensor, keys *keys) error {
	queryHeads, heads := keys.headCounts()
	if original.Module.Change == arch.PairedQueries {
		heads = queryHeads
	}
	if len(t.Shape) == 0 || t.Shape[0] == 0 || t.Shape[0]%(2*heads) != 0 {
		return fault.Malformed("the shape %v is not that of %d heads", t.Shape, heads)
	}
	headSize := t.Shape[0] / heads
	keys.expect("attention.key_length", float64(headSize))
	q, found := g.Find(fmt.Sprintf("blk.%d.attn_q.weight", original.Layer))
	if found && len(q.Shape) > 0 && q.Shape[0] != headSize*queryHeads {
		return fault.Malformed("its %d heads have %d rows each, and attn_q is not that of %d heads of that size",
			heads, headSize, queryHeads)
	}
	sourceRow := func(row int64) int64 { return arch.PairedRow(row, headSize) }
	unpaired := array.PermuteRows(fmt.Sprint("unpair", headSize), transform.Exact(t), sourceRow)
	e.Compute(original.InCheckpoint, unpaired, t.DType, t)
	return nil
}

// expertLimit bounds memory, which each expert costs however few bytes it has in the file.
var expertLimit = limit.Limit{Max: 1 << 12, Unit: "experts"}

func unstack(e *transform.Edit, t *tensor.Tensor, original arch.GGUFTensor, keys *keys) error {
	count := keys.integer("expert_count", required)
	if len(t.Shape) != 3 || t.Shape[0] != count {
		return fault.Malformed("the shape %v is not that of %d experts", t.Shape, count)
	}
	total := uint64(len(e.Header.Tensors)) + uint64(count)
	if err := cmp.Or(expertLimit.Check(uint64(count)), limit.Tensors.Check(total)); err != nil {
		return err
	}
	stack, source := transform.Exact(t), *t
	source.Shape = t.Shape[1:] // an expert that cannot be read takes its source's shape
	for i := range count {
		expert := array.As(array.RowRange(stack, i, i+1), stack.DType, source.Shape)
		e.Compute(arch.WithExpert(original.InCheckpoint, i), expert, t.DType, &source)
	}
	return nil
}

// checkComplete fails if transformers would fill a weight of the restored model with random numbers, or ignore one.
// A bias may be missing: it is zero in both programs.
func (g *gguf) checkComplete(restored *model.Model) error {
	keys := g.keys()
	layers := keys.integer("block_count", required)
	experts := keys.integer("expert_count", 0)
	require := func(prefix string, modules arch.GGUFModules) {
		for _, stem := range slices.Sorted(maps.Keys(modules)) {
			name, count := prefix+modules[stem].Name+".weight", int64(1)
			if stem == "output" { // a tied head is not stored
				count = 0
			} else if strings.Contains(name, "#") {
				count = experts
			}
			for i := int64(0); i < count && keys.err == nil; i++ {
				if _, found := restored.Find(arch.WithExpert(name, i)); !found {
					keys.failf("the model lacks %s", arch.WithExpert(name, i))
				}
			}
		}
	}
	require("", g.family.Top)
	for layer := int64(0); layer < layers && keys.err == nil; layer++ {
		require(fmt.Sprint(g.family.LayerPrefix, layer, "."), g.family.Layer)
	}
	for _, t := range g.Header().Tensors {
		original, isKnown := g.family.FromGGUF(t.Name)
		if isKnown && (original.Layer >= layers || original.Expert >= experts) {
			keys.failf("the tensor %s lies beyond the layers or experts that the metadata counts", t.Name)
		}
	}
	return keys.err
}
