package fp8

import (
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/arch"
	"tensorfs/internal/array"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/model"
	"tensorfs/internal/transform"
)

// maxExperts is far more than a layer of any real model has.
const maxExperts = 1 << 14

// isStacked reports whether a tensor holds one matrix for each expert of a layer.
func isStacked(t *tensor.Tensor) bool {
	return len(t.Shape) == 3 && strings.Contains(t.Name, "experts.")
}

// splitExperts gives each expert matrices of its own, as published FP8 checkpoints have them. Without a GPU,
// transformers ignores the scales of a stacked tensor. Experts stay stacked if transformers would not load them apart.
func splitExperts(m *model.Model, architecture *arch.Architecture) (*model.Model, error) {
	stack := architecture.ExpertStack("experts")
	if stack == nil || stack.InOut || stack.SplitForm() == nil || len(architecture.Classes) == 0 {
		return m, nil
	}
	converter := architecture.Classes[0].Converter(nil)
	e := transform.NewEdit(m)
	for i := range m.Header().Tensors {
		t := &m.Header().Tensors[i]
		module, matrices := splitNames(t, stack, converter)
		if matrices == nil {
			e.Keep(t)
			continue
		}
		count := t.Shape[0] * int64(len(matrices))
		if err := limit.Tensors.Check(uint64(len(e.Header.Tensors)) + uint64(count)); err != nil {
			return nil, err
		}
		rows := t.Shape[1] / int64(len(matrices))
		all := array.As(array.Of(&t.Parts[0]), t.DType, tensor.Shape{count * rows, t.Shape[2]})
		for j := range count {
			number, matrix := int(j)/len(matrices), int(j)%len(matrices)
			name := arch.ExpertName{Module: module, Number: number, Rest: matrices[matrix]}
			e.Compute(name.String(), array.RowRange(all, j*rows, (j+1)*rows), t.DType, t)
		}
	}
	return e.Model()
}

// numberedMatrices are Mixtral's names for an expert's matrices, which some families load in place of the usual ones.
var numberedMatrices = map[string][]string{"gate_up_proj": {"w1.weight", "w3.weight"}, "down_proj": {"w2.weight"}}

// splitNames returns the names from which transformers stacks a tensor, or no matrices if there are none.
func splitNames(
	t *tensor.Tensor, stack *arch.ExpertStack, converter *arch.Converter,
) (module string, matrices []string) {
	if !isStacked(t) || !isDenseFloat(t) || t.Shape[0] == 0 || t.Shape[0] > maxExperts {
		return "", nil
	}
	for _, parameter := range stack.SplitForm() {
		module, found := strings.CutSuffix(t.Name, "."+parameter.Name)
		count := int64(len(parameter.Matrices))
		if !found || t.Shape[1]%count != 0 || !fitsBlocks(t.Shape[1]/count) || !fitsBlocks(t.Shape[2]) {
			continue
		}
		// A checkpoint may hold a stack in another order than the one that is loaded.
		whole := converter.Convert(t.Name)
		if whole.Form != arch.Renamed || whole.Deinterleave != nil || isRenamedTwice(t.Name, whole.Names[0]) {
			continue
		}
		for _, matrices := range [][]string{parameter.Matrices, numberedMatrices[parameter.Name]} {
			first := arch.ExpertName{Module: module, Rest: matrices[0]}
			loaded := converter.Convert(first.String())
			if loaded.Form == arch.Stacked && loaded.Names[0] == whole.Names[0] {
				return module, matrices
			}
		}
	}
	return "", nil
}
