package togguf

import (
	"math"

	"tensorfs/formats/tensor"
	"tensorfs/internal/arch"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
	"tensorfs/internal/transform"
	"tensorfs/internal/transform/rearrange"
)

// A builder makes a GGUF's tensors from a checkpoint's.
type builder struct {
	*checkpoint
	keys arch.GGUFKeys
	edit *transform.Edit
}

// sources returns the tensors that a slot is made from: one, or one for each expert. If one is missing, it returns
// its name.
func (b *builder) sources(slot arch.GGUFSlot) (found []*tensor.Tensor, missing string) {
	names := []string{slot.InCheckpoint}
	if slot.Module.Change == arch.StackedExperts {
		if fused := b.take(b.family.InLayer(slot.Layer, slot.Module.Fused)); fused != nil {
			return []*tensor.Tensor{fused}, ""
		}
		names = nil
		for expert := range min(slot.Shape[0], int64(len(b.Header().Tensors))) {
			names = append(names, arch.WithExpert(slot.InCheckpoint, expert))
		}
	}
	for _, name := range names {
		t := b.take(name)
		if t == nil {
			return nil, b.ownName(name)
		}
		found = append(found, t)
	}
	if found == nil {
		return nil, b.ownName(slot.InCheckpoint)
	}
	return found, ""
}

// add adds a slot's tensor, and returns its shape. Matrices keep their type, and vectors become float32.
func (b *builder) add(slot arch.GGUFSlot, sources []*tensor.Tensor) (tensor.Shape, error) {
	dtype := values.Of(sources[0]).DType
	var exact []*array.Array
	for _, t := range sources {
		a := values.Of(t)
		if a.Err != nil {
			return nil, a.Err
		}
		if !isRunnable(a.DType) {
			return nil, fault.Unsupported("its type is %.40s, which llama.cpp does not take for a weight", a.DType)
		}
		if a.DType != dtype || a.DType == tensor.Float64 {
			dtype = tensor.Float32
		}
		exact = append(exact, array.Unrounded(a))
	}
	changed := b.change(slot, exact)
	if changed.Err != nil {
		return nil, changed.Err
	}
	if arch.IsGGUFVector(slot.InGGUF, changed.Shape) || values.IsBlocks(dtype) && changed.DType != dtype {
		dtype = tensor.Float32
	}
	if first := sources[0]; changed == exact[0] && dtype == first.DType && values.IsLiteral(first) {
		b.edit.Rename(first, slot.InGGUF)
	} else {
		b.edit.Compute(slot.InGGUF, changed, dtype, sources...)
	}
	return changed.Shape, nil
}

func isRunnable(dtype tensor.DType) bool {
	switch dtype {
	case tensor.Float64, tensor.Float32, tensor.Float16, tensor.BFloat16:
		return true
	}
	return values.IsBlocks(dtype)
}

// change does to a module's values what its table says.
func (b *builder) change(slot arch.GGUFSlot, sources []*array.Array) *array.Array {
	a := sources[0]
	if len(a.Shape) == 0 {
		return a
	}
	rows, columns := a.Shape[0], a.Shape[len(a.Shape)-1]
	switch change := slot.Module.Change; change {
	case arch.PairedQueries:
		return rearrange.Rows(a, arch.Pairing(rows/max(b.keys.Size("attention.head_count"), 1)))
	case arch.PairedKeys:
		return rearrange.Rows(a, arch.Pairing(rows/max(b.keys.KeyHeads(slot.Layer), 1)))
	case arch.PlusOne:
		return values.Combine("add", a, array.Constant[float32](1, nil), func(x, y float32) float32 { return x + y })
	case arch.TransposedWeight:
		return outputsFirst(slot, a)
	case arch.StackedExperts:
		return stackExperts(slot, sources)
	case arch.EvenOutputs, arch.OddOutputs:
		a = outputsFirst(slot, a)
		if len(a.Shape) < 2 {
			return a
		}
		return rearrange.Half(rearrange.Outputs(a, arch.Deinterleaving(a.Shape[1])), int64(change-arch.EvenOutputs))
	case arch.TiledRows:
		return rearrange.Rows(a, b.keys.Tiling(rows))
	case arch.TiledColumns:
		return rearrange.Columns(a, b.keys.Tiling(columns))
	case arch.TiledDecay:
		decay := func(x, _ float32) float32 { return float32(-math.Exp(float64(x))) }
		return values.Combine("negative-exp", rearrange.Rows(a, b.keys.Tiling(rows)), a, decay)
	case arch.TiledConvolution:
		return rearrange.Rows(array.As(a, a.DType, tensor.Shape{rows, columns}), b.keys.Tiling(rows))
	case arch.Unchanged:
	}
	return a
}

// outputsFirst transposes a weight that is [in, out]. [packMXFP4] gives its blocks as [out, in] already.
func outputsFirst(slot arch.GGUFSlot, a *array.Array) *array.Array {
	if slot.IsBias || a.DType == mxfp4 {
		return a
	}
	if values.IsBlocks(a.DType) {
		a = array.Cast(a, tensor.Float32)
	}
	return array.Transpose(a)
}

// stackExperts takes a matrix for each expert, or the stack that transformers holds in memory.
func stackExperts(slot arch.GGUFSlot, sources []*array.Array) *array.Array {
	if len(sources[0].Shape) != 3 {
		return rearrange.Stack(sources)
	}
	switch slot.Stem {
	case "ffn_gate_exps":
		return rearrange.Half(sources[0], 0)
	case "ffn_up_exps":
		return rearrange.Half(sources[0], 1)
	}
	return sources[0]
}
