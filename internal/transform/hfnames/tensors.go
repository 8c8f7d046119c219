package hfnames

import (
	"cmp"
	"fmt"
	"math"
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
	"tensorfs/internal/transform/rearrange"
)

// ropeTables are no weights: the converter computes them from the config. Each stands for a type of rope.
var ropeTables = map[string]string{
	"rope_freqs.weight":         "llama3",
	"rope_factors_long.weight":  "longrope",
	"rope_factors_short.weight": "longrope",
}

// restoreTensors adds the original's tensors to e, and returns those of the GGUF that stand for none.
func (g *gguf) restoreTensors(e *transform.Edit) (leftOut []*tensor.Tensor, err error) {
	keys := g.keys()
	for i := range g.Header().Tensors {
		t := &g.Header().Tensors[i]
		original, isKnown := g.family.FromGGUF(t.Name)
		switch {
		case ropeTables[t.Name] != "" || g.isVision(t.Name) || g.isForPrediction(t.Name):
			leftOut = append(leftOut, t)
		case !isKnown:
			return nil, fault.Unsupported(
				"the tensor %.200q is not known in the architecture %s", t.Name, g.family.Name)
		default:
			err = g.restoreTensor(e, t, original, keys)
		}
		if err := cmp.Or(keys.err, err); err != nil {
			return nil, fmt.Errorf("tensor %q: %w", t.Name, err)
		}
	}
	return leftOut, nil
}

// isForPrediction reports whether a tensor is in one of Qwen3.5's further layers, for multi-token prediction.
func (g *gguf) isForPrediction(name string) bool {
	layer, isInLayer := arch.SplitLayerName(name)
	number, sizes := int64(layer.Number), g.ggufKeys()
	return isInLayer && g.hasLinearAttention() && number >= sizes.Layers() && number < sizes.Size("block_count")
}

func (g *gguf) hasLinearAttention() bool { return g.family.Layer["ssm_out"].Name != "" }

func (g *gguf) restoreTensor(e *transform.Edit, t *tensor.Tensor, original arch.GGUFTensor, keys *keys) error {
	switch change := original.Module.Change; {
	case change == arch.PairedQueries || change == arch.PairedKeys:
		return g.unpair(e, t, original, keys)
	case change == arch.StackedExperts:
		return unstack(e, t, original, keys)
	case change == arch.EvenOutputs || change == arch.OddOutputs:
		return g.interleave(e, t, original)
	case change >= arch.TiledRows:
		return g.untile(e, t, original)
	case change == arch.PlusOne:
		e.Compute(original.InCheckpoint, minusOne(transform.Exact(t)), floatType(t), t)
	case change == arch.TransposedWeight && !original.IsBias:
		e.Compute(original.InCheckpoint, array.Transpose(floats(t)), floatType(t), t)
	case original.Stem == "ffn_gate_inp_shexp" && len(t.Shape) == 1: // llama-quantize drops an axis of 1
		a := transform.Exact(t)
		e.Compute(original.InCheckpoint, array.As(a, a.DType, tensor.Shape{1, t.Shape[0]}), t.DType, t)
	default:
		e.Rename(t, original.InCheckpoint)
	}
	return nil
}

// interleave joins the gate and up of gpt-oss's experts, when it is given the gate.
func (g *gguf) interleave(e *transform.Edit, t *tensor.Tensor, original arch.GGUFTensor) error {
	gate, hasGate := g.Find(strings.Replace(t.Name, "ffn_up_", "ffn_gate_", 1))
	up, hasUp := g.Find(strings.Replace(t.Name, "ffn_gate_", "ffn_up_", 1))
	switch {
	case !hasGate || !hasUp || len(t.Shape) < 2:
		return fault.Malformed("it is not one of a pair of stacks for the experts' gate and up")
	case original.Module.Change == arch.OddOutputs:
		return nil
	}
	if err := expertLimit.Check(uint64(t.Shape[0])); err != nil {
		return err
	}
	joined := rearrange.Outputs(rearrange.JoinHalves(floats(gate), floats(up)), arch.Pairing(2*t.Shape[1]))
	if !original.IsBias {
		joined = array.Transpose(joined)
	}
	dtype := floatType(gate)
	if dtype != floatType(up) {
		dtype = tensor.Float32
	}
	e.Compute(original.InCheckpoint, joined, dtype, gate, up)
	return nil
}

// untile restores the order of the value heads in a tensor of linear attention.
func (g *gguf) untile(e *transform.Edit, t *tensor.Tensor, original arch.GGUFTensor) error {
	change, length := original.Module.Change, int64(0)
	switch {
	case change == arch.TiledColumns && len(t.Shape) > 0:
		length = t.Shape[len(t.Shape)-1]
	case len(t.Shape) > 0:
		length = t.Shape[0]
	}
	order := g.ggufKeys().Tiling(length).Inverse()
	if !order.Fits(length) {
		return fault.Malformed("the shape %v is not that of the metadata's value heads", t.Shape)
	}
	a, dtype := transform.Exact(t), t.DType
	if change == arch.TiledColumns {
		a = rearrange.Columns(a, order)
	} else {
		a = rearrange.Rows(a, order)
	}
	switch change {
	case arch.TiledDecay:
		a = values.Combine("log-negated", a, a, func(x, _ float32) float32 { return float32(math.Log(-float64(x))) })
	case arch.TiledConvolution:
		a = array.As(a, a.DType, slices.Insert(slices.Clone(t.Shape), 1, 1))
	}
	if a.DType != dtype {
		dtype = floatType(t)
	}
	e.Compute(original.InCheckpoint, a, dtype, t)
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
	unpaired := rearrange.Rows(transform.Exact(t), arch.Pairing(headSize).Inverse())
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
	if sizes := g.ggufKeys(); keys.err == nil && sizes.Layers() <= 0 {
		keys.failf("%sblock_count cannot be %d", keys.prefix, layers)
	}
	for slot := range g.family.Slots(g.ggufKeys(), 1) {
		count := int64(1)
		if strings.Contains(slot.InCheckpoint, "#") {
			count = experts
		}
		for i := int64(0); i < count && keys.err == nil && !slot.IsOptional; i++ {
			if _, found := restored.Find(arch.WithExpert(slot.InCheckpoint, i)); !found {
				keys.failf("the model lacks %s", arch.WithExpert(slot.InCheckpoint, i))
			}
		}
		if keys.err != nil {
			return keys.err
		}
	}
	for _, t := range g.Header().Tensors {
		original, isKnown := g.family.FromGGUF(t.Name)
		if isKnown && (original.Layer >= layers || original.Expert >= experts) {
			keys.failf("the tensor %s lies beyond the layers or experts that the metadata counts", t.Name)
		}
	}
	return keys.err
}
