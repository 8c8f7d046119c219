package togguf

import (
	"context"
	"maps"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/arch"
	"tensorfs/internal/array"
	"tensorfs/internal/array/quantize"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/transform"
)

// A fileType is one of llama.cpp's recipes for a whole model.
type fileType struct {
	label uint32       // the value of general.file_type
	usual tensor.DType // of most matrices
	// isMixed says that the matrices which suffer most get more bits.
	isMixed bool
}

var fileTypes = map[string]fileType{
	"q4_0":   {label: 2, usual: "q4_0"},
	"q8_0":   {label: 7, usual: "q8_0"},
	"q4_k_m": {label: 15, usual: "q4_k", isMixed: true},
	"q5_k_m": {label: 17, usual: "q5_k", isMixed: true},
	"q6_k":   {label: 18, usual: "q6_k"},
}

// fallbacks has, for a type with blocks of 256, the one for rows that do not fill those.
var fallbacks = map[tensor.DType]tensor.DType{"q4_k": "q5_0", "q5_k": "q5_1", "q6_k": "q8_0"}

// Quantize returns the transform that gives each tensor of a dense GGUF model the type that llama-quantize gives it
// for a file type, such as q4_k_m.
func Quantize(name string) transform.Func {
	return func(_ context.Context, m *model.Model) (*model.Model, error) {
		keys := arch.GGUFKeysOf(m.Header().Metadata)
		if arch.GGUFByName(keys.Architecture, false) == nil {
			return nil, fault.Unsupported("%s: --quantize does not know which tensors llama.cpp quantises in the "+
				"architecture %.80q; it knows: %s", m.Source(), keys.Architecture, strings.Join(arch.GGUFNames(), ", "))
		}
		plan := newTypePlan(m, fileTypes[name])
		e := transform.NewEdit(m)
		fallenBack := 0
		for i := range m.Header().Tensors {
			t := &m.Header().Tensors[i]
			a := values.Of(t)
			if a.Err != nil || !values.IsFloat(a.DType) {
				e.Keep(t)
				continue
			}
			if isQuantizable(t) {
				wanted := plan.typeOf(t)
				dtype := fitting(wanted, t.Shape)
				if dtype != wanted {
					fallenBack++
				}
				a = withType(t.Name, a, dtype)
			} else {
				a = quantize.Finite(t.Name, a)
			}
			e.Compute(t.Name, a, a.DType, t)
		}
		if fallenBack > 0 {
			e.Notes.Addf("the rows of %d tensors do not fill the blocks of %s, so they get a larger type, "+
				"as they do from llama-quantize", fallenBack, name)
		}
		e.Header.Metadata = labelled(m, plan.label)
		return e.Model()
	}
}

func withType(name string, a *array.Array, dtype tensor.DType) *array.Array {
	if dtype == tensor.Float16 {
		return quantize.Finite(name, array.Round(a, dtype))
	}
	return quantize.Blocks(name, a, dtype)
}

// labelled returns the metadata with the keys that describe a quantisation, except where the user has changed them.
func labelled(m *model.Model, label uint32) map[string]any {
	metadata := maps.Clone(m.Header().Metadata)
	for key, value := range map[string]uint32{fileTypeKey: label, versionKey: quantizationVersion} {
		isOfKey := func(change model.KeyChange) bool { return change.Key == key }
		if !slices.ContainsFunc(m.Facts().KeyChanges, isOfKey) {
			metadata[key] = value
		}
	}
	// An importance matrix guided an earlier quantisation, and not this one.
	maps.DeleteFunc(metadata, func(key string, _ any) bool { return strings.HasPrefix(key, "quantize.imatrix.") })
	return metadata
}

// isQuantizable reports whether a tensor is a matrix that llama.cpp multiplies by, and takes in any type.
func isQuantizable(t *tensor.Tensor) bool {
	if arch.IsGGUFVector(t.Name, t.Shape) || !strings.HasSuffix(t.Name, ".weight") {
		return false
	}
	rows, _ := t.Shape[:len(t.Shape)-1].Elements()
	isVision := strings.HasPrefix(t.Name, "v.") || strings.HasPrefix(t.Name, "mm.")
	return rows > 1 && !isVision && t.Name != "per_layer_model_proj.weight"
}

// fitting returns the wanted type or, if the rows do not fill its blocks, the next one whose blocks they fill.
func fitting(wanted tensor.DType, shape tensor.Shape) tensor.DType {
	for dtype := wanted; dtype != ""; dtype = fallbacks[dtype] {
		if fillsBlocks(shape, dtype) {
			return dtype
		}
	}
	return tensor.Float16
}

func fillsBlocks(shape tensor.Shape, dtype tensor.DType) bool {
	block, _ := dtype.Block()
	return shape[len(shape)-1]%block.Elements == 0
}

// A typePlan chooses the types of one model's matrices.
type typePlan struct {
	fileType
	keys    arch.GGUFKeys
	hasHead bool
	// valueLayers are the layers that have a matrix for attention's values, in order.
	valueLayers []int
}

func newTypePlan(m *model.Model, recipe fileType) *typePlan {
	plan := &typePlan{fileType: recipe, keys: arch.GGUFKeysOf(m.Header().Metadata)}
	_, plan.hasHead = m.Find("output.weight")
	for _, t := range m.Header().Tensors {
		if name, isInLayer := arch.SplitLayerName(t.Name); isInLayer && givesValues(t.Name) {
			plan.valueLayers = append(plan.valueLayers, name.Number)
		}
	}
	slices.Sort(plan.valueLayers)
	return plan
}

func givesValues(name string) bool {
	isMatrix := func(stem string) bool { return strings.HasSuffix(name, "."+stem+".weight") }
	return isMatrix("attn_v") || isMatrix("attn_qkv") || isMatrix("attn_qkv_gate")
}

// typeOf returns the type that a matrix should have, if its rows allow it.
func (p *typePlan) typeOf(t *tensor.Tensor) tensor.DType {
	name, _ := arch.SplitLayerName(t.Name)
	hasEightExperts := p.keys.Size("expert_count") == 8 // as in Mixtral, where attention is a small part of the whole
	switch {
	case t.Name == "output.weight" || !p.hasHead && strings.HasSuffix(t.Name, "token_embd.weight"):
		if p.usual == "q8_0" || !fillsBlocks(t.Shape, p.usual) {
			return "q8_0"
		}
		return "q6_k"
	case hasEightExperts && (givesValues(t.Name) || strings.HasSuffix(t.Name, ".attn_k.weight")):
		return "q8_0"
	case givesValues(t.Name):
		if p.isMixed && isSensitive(slices.Index(p.valueLayers, name.Number), len(p.valueLayers)) {
			return "q6_k"
		}
		if p.usual == "q4_k" && p.is70B() {
			return "q5_k"
		}
	case strings.Contains(t.Name, ".ffn_down"):
		if p.isMixed && isSensitive(name.Number, int(p.keys.Size("block_count"))) {
			return "q6_k"
		}
	case hasEightExperts && p.usual == "q4_k" && strings.HasSuffix(t.Name, ".attn_output.weight"):
		return "q5_k"
	}
	return p.usual
}

// isSensitive reports whether a layer gets more bits: those of the first and the last eighth, and every third between.
func isSensitive(layer, layers int) bool {
	return layer < layers/8 || layer >= 7*layers/8 || (layer-layers/8)%3 == 2
}

// is70B reports whether llama.cpp takes the model for a 70B one, whose few value heads cost little.
func (p *typePlan) is70B() bool {
	sharesHeads := p.keys.KeyHeads(0) != p.keys.Size("attention.head_count")
	return p.keys.Layers() == 80 && (p.keys.Architecture == "qwen2" || p.keys.Architecture == "llama" && sharesHeads)
}
