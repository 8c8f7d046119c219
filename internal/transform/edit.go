package transform

import (
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
)

// An Edit gathers the tensors of a model that is made from another, and keeps track of where each comes from.
// Tensors that are not added are left out.
type Edit struct {
	model.Change // the rest of the change; Header and Facts are the Edit's own
	source       *model.Model
	made         map[string]bool // the names that Rename and Compute have given
}

// NewEdit starts with m's metadata and none of its tensors.
func NewEdit(m *model.Model) *Edit {
	header := *m.Header()
	header.Tensors = make([]tensor.Tensor, 0, len(header.Tensors))
	facts := &model.Facts{
		From:       map[string][]string{},
		Scheme:     m.Facts().Scheme,
		Codes:      map[string]model.Code{},
		Incomplete: m.Facts().Incomplete,
	}
	return &Edit{Change: model.Change{Header: &header, Facts: facts}, source: m, made: map[string]bool{}}
}

// Keep adds a tensor as it is.
func (e *Edit) Keep(t *tensor.Tensor) { e.Rename(t, t.Name) }

// Rename adds a tensor under another name.
func (e *Edit) Rename(t *tensor.Tensor, name string) {
	before := e.source.Facts()
	renamed := *t
	renamed.Name = name
	e.Header.Tensors = append(e.Header.Tensors, renamed)
	if name != t.Name {
		e.made[name] = true
	}
	if name != t.Name || before.From[t.Name] != nil {
		e.Facts.From[name] = Stored(e.source, t)
	}
	if code, isCode := before.Codes[t.Name]; isCode {
		e.Facts.Codes[name] = code
	}
}

// Compute adds a dense tensor of these values, rounded to dtype, which are made from tensors of the model.
// If the values have an Err, so has the tensor.
func (e *Edit) Compute(name string, values *array.Array, dtype tensor.DType, from ...*tensor.Tensor) {
	if err := values.Err; err != nil {
		values = array.Failed(err)
		values.DType, values.Shape = dtype, from[0].Shape
	}
	e.Add(name, array.Round(values, dtype).Part(), from...)
}

// Add adds a dense tensor whose part is computed from tensors of the model.
// With [array.RoundedPart] it takes much less memory than [Edit.Compute].
func (e *Edit) Add(name string, part tensor.Part, from ...*tensor.Tensor) {
	parts := []tensor.Part{part}
	t := tensor.Tensor{Name: name, DType: part.DType, Shape: part.Shape, Layout: tensor.Dense, Parts: parts}
	if name != from[0].Name {
		e.made[name] = true
	} else if from[0].Layout == tensor.Dense { // the attributes of other layouts describe their parts
		t.Attributes = from[0].Attributes
	}
	e.Header.Tensors = append(e.Header.Tensors, t)
	e.Facts.From[name] = Stored(e.source, from...)
}

// Model returns the new model. It refuses a new name that two tensors have.
func (e *Edit) Model() (*model.Model, error) {
	if added := e.Header.Tensors; len(added) <= cap(added)/2 { // as after dequantising
		e.Header.Tensors = slices.Clone(added)
	}
	m := e.source.Derive(e.Change)
	tensors := m.Header().Tensors
	for i := 1; i < len(tensors); i++ {
		if name := tensors[i].Name; name == tensors[i-1].Name && e.made[name] {
			return nil, fault.Misuse("two tensors would be named %.200q", name)
		}
	}
	return m, nil
}

// Stored returns the names of the stored tensors that these of m come from, each once.
func Stored(m *model.Model, tensors ...*tensor.Tensor) (stored []string) {
	for _, t := range tensors {
		from := m.Facts().From[t.Name]
		if from == nil {
			from = []string{t.Name}
		}
		stored = AppendMissing(stored, from...)
	}
	return stored
}

// AppendMissing appends the names that list does not have yet.
func AppendMissing(list []string, names ...string) []string {
	for _, name := range names {
		if !slices.Contains(list, name) {
			list = append(list, name)
		}
	}
	return list
}

// Exact returns a tensor's values as they were before an earlier transform rounded them.
func Exact(t *tensor.Tensor) *array.Array { return array.Unrounded(values.Of(t)) }
