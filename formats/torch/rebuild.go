package torch

import (
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/limit"
	"tensorfs/internal/pickle"
)

const rebuildPrefix = "torch._utils._rebuild_"

// unwrap looks through parameters, subclasses and moves between devices. It
// returns the object within, and the attributes that the wrappers give it.
func unwrap(o *pickle.Object) (inner *pickle.Object, states []pickle.Value) {
	for range limit.Nesting.Max {
		var next *pickle.Object
		var state pickle.Value
		switch pickle.Name(o.Class) {
		case rebuildPrefix + "parameter_with_state":
			state = at(o.Args, 3)
			fallthrough
		case rebuildPrefix + "parameter", "torch.nn.parameter.Parameter",
			rebuildPrefix + "device_tensor_from_cpu_tensor", rebuildPrefix + "device_tensor_from_numpy", rebuildPrefix + "xla_tensor":
			next, _ = at(o.Args, 0).(*pickle.Object)
		case "torch._tensor._rebuild_from_type_v2", "torch._tensor._rebuild_from_type", "torch.tensor._rebuild_from_type":
			if args, ok := at(o.Args, 2).(*pickle.Tuple); ok {
				next, state = &pickle.Object{Class: o.Args[0], Args: args.Items}, at(o.Args, 3)
			}
		}
		if next == nil {
			break
		}
		if o = next; state != nil {
			states = append(states, state)
		}
	}
	return o, states
}

// rebuild describes the tensor that an unwrapped object stands for. It has no parts if there is none.
func (w *walker) rebuild(o *pickle.Object) (tensor.Tensor, error) {
	switch pickle.Name(o.Class) {
	case rebuildPrefix + "qtensor":
		return w.quantized(o.Args)
	case rebuildPrefix + "sparse_tensor":
		return w.sparse(o.Args)
	}
	part, ok, err := w.array(o)
	if !ok {
		return tensor.Tensor{}, nil
	}
	return dense(part), err
}

func dense(part tensor.Part) tensor.Tensor {
	return tensor.Tensor{DType: part.DType, Shape: part.Shape, Layout: tensor.Dense, Parts: []tensor.Part{part}}
}

// array describes an unwrapped object, and reports whether it is a dense tensor.
func (w *walker) array(o *pickle.Object) (part tensor.Part, ok bool, err error) {
	switch args := o.Args; className(o) {
	case rebuildPrefix + "tensor", rebuildPrefix + "tensor_v2":
		part, err = strided(args, nil, at(args, 6))
	case rebuildPrefix + "tensor_v3":
		part, err = strided(args, at(args, 6), at(args, 7))
	case rebuildPrefix + "meta_tensor_no_storage":
		part, err = hollow(at(args, 0), at(args, 1), "it was saved from the meta device, without data")
	case rebuildPrefix + "wrapper_subclass":
		part, err = hollow(at(args, 1), at(args, 2), "it is a "+pickle.Name(at(args, 0))+", whose data is in the tensors named after it")
	case numpyArray:
		state, _ := pickle.Items(o.State)
		part, err = w.ndarray(at(state, 1), at(state, 2), at(state, 3) == true, at(state, 4))
	case "numpy.core.numeric._frombuffer":
		part, err = w.ndarray(at(args, 2), at(args, 1), pickle.Str(at(args, 3)) == "F", at(args, 0))
		if err == nil && at(args, 4) != nil {
			err = permute(&part, args[4])
		}
	default:
		return part, false, nil
	}
	return part, true, err
}

// className gives NumPy's classes the names that they had before version 2.
func className(o *pickle.Object) string {
	name := pickle.Name(o.Class)
	if rest, ok := strings.CutPrefix(name, "numpy._core."); ok {
		return "numpy.core." + rest
	}
	return name
}

func hollow(dtype, size pickle.Value, why string) (tensor.Part, error) {
	shape, err := naturals(size)
	return unservable(elementOf(dtype).dtype, shape, "%.300s", why), err
}

// addParts gives t a part for each name, from values that should be dense tensors.
func (w *walker) addParts(t *tensor.Tensor, names []string, values ...pickle.Value) error {
	for i, name := range names {
		part := unservable(tensor.Unknown("unknown"), nil, "its %s were not saved as a tensor", name)
		if o, ok := values[i].(*pickle.Object); ok {
			inner, _ := unwrap(o)
			if found, ok, err := w.array(inner); err != nil {
				return err
			} else if ok {
				part = found
			}
		}
		part.Name = name
		t.Parts = append(t.Parts, part)
	}
	return nil
}

func (w *walker) sparse(args []pickle.Value) (t tensor.Tensor, err error) {
	layout := pickle.Name(at(args, 0))
	if o, ok := at(args, 0).(*pickle.Object); ok {
		layout = pickle.Str(at(o.Args, 0))
	}
	data, _ := pickle.Items(at(args, 1))
	var size pickle.Value
	switch t.Layout = strings.TrimPrefix(layout, "torch."); t.Layout {
	case tensor.SparseCOO:
		size, err = at(data, 2), w.addParts(&t, []string{"values", "coords"}, at(data, 1), at(data, 0))
	case tensor.SparseCSR, "sparse_csc", "sparse_bsr", "sparse_bsc":
		size, err = at(data, 3), w.addParts(&t, []string{"values", "indices", "indptr"}, at(data, 2), at(data, 1), at(data, 0))
	default:
		return t, nil
	}
	if err != nil {
		return t, err
	}
	t.DType = t.Parts[0].DType
	t.Shape, err = naturals(size)
	return t, err
}

func (w *walker) quantized(args []pickle.Value) (tensor.Tensor, error) {
	data, err := strided(args, nil, nil)
	if err != nil {
		return tensor.Tensor{}, err
	}
	data.Name = "data"
	t := dense(data)
	params, _ := pickle.Items(at(args, 4))
	switch scheme := pickle.Name(at(params, 0)); scheme {
	case "torch.per_tensor_affine":
		scale, isFloat := at(params, 1).(float64)
		zero, isInteger := at(params, 2).(int64)
		if !isFloat || !isInteger {
			return t, fault.Malformed("its scale or its zero point is no number")
		}
		t.Layout, t.Attributes = "per_tensor_affine", map[string]any{"scale": scale, "zero_point": zero}
		return t, nil
	case "torch.per_channel_affine", "torch.per_channel_affine_float_qparams":
		axis := natural(at(params, 3))
		if axis < 0 || axis >= int64(len(t.Shape)) {
			return t, fault.Malformed("it is quantised along an axis that it lacks")
		}
		t.Layout, t.Attributes = "per_channel_affine", map[string]any{"axis": axis}
		err := w.addParts(&t, []string{"scales", "zero_points"}, at(params, 1), at(params, 2))
		return t, err
	default:
		return dense(unservable(t.DType, t.Shape, "its quantisation scheme %.100q is unknown", scheme)), nil
	}
}
