package deepspeed

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/numeric"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/names"
)

// A stateDict collects the tensors. It keeps the first tensor of each name, and the first error.
type stateDict struct {
	tensors []tensor.Tensor
	byName  map[string]*array.Array
	err     error
}

func (d *stateDict) add(name string, a *array.Array) {
	if a.Err != nil {
		d.err = cmp.Or(d.err, fmt.Errorf("tensor %.100q: %w", name, a.Err))
	} else if d.byName[name] == nil {
		d.byName[name] = a
		d.tensors = append(d.tensors, a.Dense(name))
	}
}

func (c *checkpoint) stateDict(notes *model.Notes) ([]tensor.Tensor, error) {
	d, m := &stateDict{byName: map[string]*array.Array{}}, c.model
	types := map[string]tensor.DType{} // of what the module has
	for i := range m.module {
		e := &m.module[i]
		types[e.name] = e.DType
		if m.buffers[e.name] && numeric.IsFloat(e.DType) {
			d.add(e.name, array.Cast(array.Of(&e.Part), tensor.Float32))
		} else if m.buffers[e.name] {
			d.add(e.name, array.Of(&e.Part))
		}
	}
	for i, p := range m.frozen {
		a := c.frozen(i)
		if numeric.IsFloat(types[p.name]) && !numeric.IsFloat(a.DType) {
			a = a.WithErr(fault.Unsupported("it is frozen and stored as %s codes without their scales "+
				"(zero_quantized_nontrainable_weights)", a.DType))
		}
		d.add(p.name, a)
	}
	addTrained := c.byGroup
	if c.optimizer.stage == 3 {
		addTrained = c.byParameter
	}
	if err := addTrained(d.add); err != nil {
		return nil, err
	}
	// If a state-dict hook renamed the module's keys, addUnlisted would mistake the low-precision copy of a trained
	// parameter for a frozen parameter.
	isRenamed := slices.ContainsFunc(slices.Concat(m.groups...), func(p parameter) bool { return types[p.name] == "" })
	if c.optimizer.stage < 3 && !isRenamed {
		d.addUnlisted(m)
	}
	for _, pair := range m.shared {
		if original := d.byName[pair[1]]; original != nil {
			d.add(pair[0], original)
		}
	}
	var left []string
	for _, e := range m.module {
		if d.byName[e.name] == nil && e.Err == nil {
			left = append(left, e.name)
		}
	}
	if len(left) > 0 {
		notes.Addf("left out, as the checkpoint lists them neither as parameters nor as buffers: %s", names.Some(left))
	}
	return d.tensors, d.err
}

// addUnlisted adds the module's tensors that the model file does not list: the frozen parameters at stage 1, and tied
// weights in files from old releases.
func (d *stateDict) addUnlisted(m *modelStates) {
	storageKey := func(e *moduleTensor) string { return fmt.Sprint(e.Shape, array.Of(&e.Part).Key()) }
	owners, isAlias := map[string]string{}, map[string]bool{}
	for _, pair := range m.shared {
		isAlias[pair[0]] = true
	}
	for i := range m.module {
		if e := &m.module[i]; e.Err == nil && d.byName[e.name] != nil {
			owners[storageKey(e)] = e.name
		}
	}
	for i := range m.module {
		e := &m.module[i]
		isListedAlias := isAlias[e.name] && e.Size > 0
		if e.Err != nil || d.byName[e.name] != nil || isListedAlias || strings.HasSuffix(e.name, "_extra_state") {
			continue
		}
		if owner, isOwned := owners[storageKey(e)]; isOwned && !m.listsShared {
			d.add(e.name, d.byName[owner])
		} else if !isOwned && !m.listsFrozen {
			owners[storageKey(e)] = e.name
			d.add(e.name, array.Of(&e.Part))
		}
	}
}
