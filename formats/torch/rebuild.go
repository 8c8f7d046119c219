package torch

import (
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/parse/pickle"
)

const rebuildPrefix = "torch._utils._rebuild_"

// unwrapped is an object with its wrappers removed, and the information that those wrappers carried.
type unwrapped struct {
	*pickle.Object
	states []pickle.Value // attributes
	dtype  pickle.Value   // the type that it had on its device, or nil
}

// unwrap looks through parameters, subclasses, moves between devices, and the wrappers of dill and JAX.
func unwrap(o *pickle.Object) unwrapped {
	u := unwrapped{Object: o}
	for range limit.Nesting.Max {
		var next *pickle.Object
		var state pickle.Value
		u.Seen = true
		switch args := u.Args; className(u.Object) {
		case rebuildPrefix + "parameter_with_state":
			state = at(args, 3)
			fallthrough
		case rebuildPrefix + "parameter", "torch.nn.parameter.Parameter":
			next, _ = at(args, 0).(*pickle.Object)
		case rebuildPrefix + "device_tensor_from_cpu_tensor", rebuildPrefix + "device_tensor_from_numpy",
			rebuildPrefix + "xla_tensor":
			next, _ = at(args, 0).(*pickle.Object)
			if u.dtype == nil {
				u.dtype = at(args, 1)
			}
		case "torch._tensor._rebuild_from_type_v2", "torch._tensor._rebuild_from_type",
			"torch.tensor._rebuild_from_type":
			if inner, ok := at(args, 2).(*pickle.Tuple); ok {
				next = &pickle.Object{Class: args[0], Args: inner.Items}
				state = at(args, 3)
			}
		case "dill._dill._create_array", "dill.dill._create_array":
			state = at(args, 3)
			fallthrough
		case "jax._src.array._reconstruct_array":
			if inner, ok := at(args, 1).(*pickle.Tuple); ok && isArrayMaker(args[0]) {
				next = &pickle.Object{Class: args[0], Args: inner.Items, State: at(args, 2)}
			}
		}
		if next == nil {
			break
		}
		u.Object = next
		if state != nil {
			u.states = append(u.states, state)
		}
	}
	return u
}

// rebuild describes the tensor that an object stands for. If the object is not a tensor, the result has no parts.
func (w *walker) rebuild(u unwrapped) (tensor.Tensor, error) {
	switch pickle.Name(u.Class) {
	case rebuildPrefix + "qtensor":
		return w.quantized(u.Args)
	case rebuildPrefix + "sparse_tensor":
		return w.sparse(u.Args)
	}
	part, ok, err := w.array(u)
	if !ok {
		return tensor.Tensor{}, nil
	}
	return dense(part), err
}

func dense(part tensor.Part) tensor.Tensor {
	return tensor.Tensor{DType: part.DType, Shape: part.Shape, Layout: tensor.Dense, Parts: []tensor.Part{part}}
}

// array describes an object, and reports whether it is a dense tensor.
func (w *walker) array(u unwrapped) (part tensor.Part, ok bool, err error) {
	switch args := u.Args; className(u.Object) {
	case rebuildPrefix + "tensor", rebuildPrefix + "tensor_v2":
		part, err = w.strided(args, nil, at(args, 6))
	case rebuildPrefix + "tensor_v3":
		part, err = w.strided(args, at(args, 6), at(args, 7))
	case rebuildPrefix + "meta_tensor_no_storage":
		part, err = withoutData(at(args, 0), at(args, 1),
			fault.NoData("it was saved from the meta device, without data"))
	case rebuildPrefix + "wrapper_subclass":
		why := "it is a " + pickle.Name(at(args, 0)) + ", whose data is in the tensors named after it"
		part, err = withoutData(at(args, 1), at(args, 2), fault.Unsupported("%.300s", why))
	case numpyArray:
		state, _ := pickle.Items(u.State)
		isFortran := at(state, 3) == true || natural(at(state, 3)) > 0
		part, err = w.ndarray(at(state, 1), at(state, 2), isFortran, at(state, 4))
	case "numpy.ma.core._mareconstruct":
		part, err = masked(u.State)
	case storageFromBytes:
		var s *storage
		if s, err = w.storageOf(u.Object); err != nil {
			part, err = withoutStorage(nil, err)
		} else {
			part, err = s.whole()
		}
	case "numpy.core.numeric._frombuffer":
		part, err = w.ndarray(at(args, 2), at(args, 1), pickle.Str(at(args, 3)) == "F", at(args, 0))
		if err == nil && part.Err == nil && at(args, 4) != nil {
			err = permute(&part, args[4])
		}
	default:
		return part, false, nil
	}
	if err == nil && u.dtype != nil {
		part = onDevice(part, elementOf(u.dtype).dtype)
	}
	return part, true, err
}

// onDevice gives a part the type that it had on its device. NumPy has no bfloat16, so that is saved as float32.
func onDevice(part tensor.Part, dtype tensor.DType) tensor.Part {
	switch {
	case part.Err != nil || part.DType == dtype:
		return part
	case part.DType != tensor.Float32 || dtype != tensor.BFloat16:
		return unreadable(dtype, part.Shape, "it was saved as %s, to become %s on its device", part.DType, dtype)
	}
	part.DType, part.Size = dtype, part.Size/2
	if part.Size > 0 {
		part.Steps = append(part.Steps, toBFloat16(part.Size))
	}
	return part
}

// withoutData describes a tensor whose type and shape are known, but whose data is not in the file.
func withoutData(dtype, size pickle.Value, why error) (tensor.Part, error) {
	shape, err := Shape(size)
	return tensor.Part{DType: elementOf(dtype).dtype, Shape: shape, Err: why}, err
}

// addParts gives t a part for each name, from values that should be dense tensors.
func (w *walker) addParts(t *tensor.Tensor, names []string, values ...pickle.Value) error {
	for i, name := range names {
		part := unreadable(tensor.Unknown("unknown"), nil, "its %s were not saved as a tensor", name)
		if o, ok := values[i].(*pickle.Object); ok {
			if found, ok, err := w.array(unwrap(o)); err != nil {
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
	t.Layout = strings.TrimPrefix(layout, "torch.")
	switch t.Layout {
	case tensor.SparseCOO:
		size = at(data, 2)
		err = w.addParts(&t, []string{"values", "coords"}, at(data, 1), at(data, 0))
	case tensor.SparseCSR, "sparse_csc", "sparse_bsr", "sparse_bsc":
		size = at(data, 3)
		err = w.addParts(&t, []string{"values", "indices", "indptr"}, at(data, 2), at(data, 1), at(data, 0))
	default:
		return t, nil
	}
	if err != nil {
		return t, err
	}
	t.DType = t.Parts[0].DType
	t.Shape, err = Shape(size)
	return t, err
}

func (w *walker) quantized(args []pickle.Value) (tensor.Tensor, error) {
	data, err := w.strided(args, nil, nil)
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
		t.Layout = "per_tensor_affine"
		t.Attributes = map[string]any{"scale": scale, "zero_point": zero}
		return t, nil
	case "torch.per_channel_affine", "torch.per_channel_affine_float_qparams":
		axis := natural(at(params, 3))
		if axis < 0 || axis >= int64(len(t.Shape)) {
			return t, fault.Malformed("it is quantised along an axis that it lacks")
		}
		t.Layout = "per_channel_affine"
		t.Attributes = map[string]any{"axis": axis}
		err := w.addParts(&t, []string{"scales", "zero_points"}, at(params, 1), at(params, 2))
		return t, err
	default:
		return dense(unreadable(t.DType, t.Shape, "its quantisation scheme %.100q is unknown", scheme)), nil
	}
}
