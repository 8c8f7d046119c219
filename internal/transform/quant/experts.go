package quant

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/arch"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/model/config"
	"tensorfs/internal/transform"
)

// stackExperts gives a dequantised model its experts in the form that transformers loads. Quantisers store each expert
// apart. For some families, transformers takes that only while the config declares the quantisation, and otherwise
// makes up random experts. If they cannot be stacked, they stay apart and config.json cannot be read.
func stackExperts(m *model.Model, settings *config.Object) (*model.Model, error) {
	apart := expertsApart(m)
	if len(apart) == 0 || settings.Has("auto_map") { // a model with code of its own has its own layout
		return m, nil
	}
	architecture := arch.Of(settings)
	stack := architecture.ExpertStack("experts")
	if stack == nil || architecture.StacksOnLoading() {
		return m, nil
	}
	e, stacked := transform.NewEdit(m), map[*tensor.Tensor]bool{}
	for _, module := range slices.Sorted(maps.Keys(apart)) {
		if err := stackModule(e, module, apart[module], stack, arch.ExpertCount(settings)); err != nil {
			err = fault.Unsupported("transformers would load %s with random experts, "+
				"since it needs %.200q stacked, and %v",
				m.Source(), module, err)
			return m.Derive(model.Change{Put: []model.SideFile{{Path: config.Name, Err: err}}}), nil
		}
		for _, t := range apart[module] {
			stacked[t] = true
		}
	}
	for i := range m.Header().Tensors {
		if t := &m.Header().Tensors[i]; !stacked[t] {
			e.Keep(t)
		}
	}
	return e.Model()
}

// expertTensors are the tensors of one layer's experts.
type expertTensors map[arch.ExpertName]*tensor.Tensor

// expertsApart returns the tensors of single experts, by the module that holds all of a layer's.
func expertsApart(m *model.Model) map[string]expertTensors {
	apart := map[string]expertTensors{}
	for i := range m.Header().Tensors {
		t := &m.Header().Tensors[i]
		if !strings.Contains(t.Name, "experts.") {
			continue
		}
		if name, isExperts := arch.SplitExpertName(t.Name); isExperts {
			if apart[name.Module] == nil {
				apart[name.Module] = expertTensors{}
			}
			apart[name.Module][name] = t
		}
	}
	return apart
}

// stackModule adds the stacked parameters of one layer. count is the config's number of experts, or 0.
func stackModule(e *transform.Edit, module string, experts expertTensors, stack *arch.ExpertStack, count int) error {
	if stack.SplitForm() == nil {
		return fault.Unsupported("tensorfs does not know how this model stacks them")
	}
	if count == 0 {
		for name := range experts {
			count = max(count, name.Number+1)
		}
	}
	used := 0
	for _, parameter := range stack.SplitForm() {
		var matrices []*tensor.Tensor
		for number := range count {
			for _, rest := range parameter.Matrices {
				name := arch.ExpertName{Module: module, Number: number, Rest: rest}
				if experts[name] == nil {
					return fmt.Errorf("%.200q is missing", name)
				}
				matrices = append(matrices, experts[name])
			}
		}
		values := stackMatrices(matrices, count, stack.InOut)
		if values.Err != nil {
			return values.Err
		}
		e.Compute(module+"."+parameter.Name, values, matrices[0].DType, matrices...)
		used += len(matrices)
	}
	if used < len(experts) {
		return fmt.Errorf("it has tensors besides the matrices of %d experts", count)
	}
	return nil
}

// stackMatrices joins the rows of each expert's matrices, which follow each other in the list, and stacks the experts.
// With isInOut, each expert is transposed.
func stackMatrices(matrices []*tensor.Tensor, experts int, isInOut bool) *array.Array {
	shape := matrices[0].Shape
	var pieces []*array.Array
	for _, t := range matrices {
		if len(shape) != 2 || !slices.Equal(t.Shape, shape) {
			return array.Failed(fmt.Errorf("%.200q is not a matrix of the same shape as the others", t.Name))
		}
		pieces = append(pieces, transform.Exact(t))
	}
	perExpert := len(matrices) / experts
	shape = tensor.Shape{shape[0] * int64(perExpert), shape[1]}
	if !isInOut {
		return array.Concatenate(pieces, tensor.Float32, slices.Concat(tensor.Shape{int64(experts)}, shape))
	}
	var transposed []*array.Array
	for own := range slices.Chunk(pieces, perExpert) {
		transposed = append(transposed, array.Transpose(array.Concatenate(own, tensor.Float32, shape)))
	}
	return array.Concatenate(transposed, tensor.Float32, tensor.Shape{int64(experts), shape[1], shape[0]})
}
