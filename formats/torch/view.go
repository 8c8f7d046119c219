package torch

import (
	"errors"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/fault"
	"tensorfs/internal/parse/pickle"
)

// view is a strided tensor. Its offset and strides count elements.
type view struct {
	storage   *storage
	element   *element
	offset    int64
	shape     tensor.Shape
	strides   []int64
	conj, neg bool
}

// strided reads the arguments that the rebuild functions start with: storage,
// offset, shape and strides. dtype and flags may be nil.
func (w *walker) strided(args []pickle.Value, dtype, flags pickle.Value) (part tensor.Part, err error) {
	v := view{offset: natural(at(args, 1))}
	if v.shape, err = Shape(at(args, 2)); err != nil {
		return part, err
	}
	if v.strides, err = Shape(at(args, 3)); err != nil {
		return part, err
	}
	if v.offset < 0 || len(v.strides) != len(v.shape) {
		return part, fault.Malformed("its offset is impossible, or its strides do not match its shape")
	}
	if v.storage, err = w.storageOf(at(args, 0)); err != nil {
		return withoutStorage(v.shape, err)
	}
	v.element = v.storage.element
	if dtype != nil {
		v.element = elementOf(dtype)
	}
	if flags, ok := flags.(*pickle.Dict); ok {
		for pair := range slices.Chunk(flags.Pairs, 2) {
			switch name := pickle.Str(pair[0]); {
			case name == "conj" && !v.conj:
				v.conj = true
			case name == "neg" && !v.neg:
				v.neg = true
			default:
				return unreadable(v.element.dtype, v.shape, "it has the unknown flag %.100q", name), nil
			}
			// torch.load ignores the flag's value, and torch.save never writes a false one.
			if pair[1] != true {
				return unreadable(v.element.dtype, v.shape, "one of its flags is not true"), nil
			}
		}
	}
	return v.part()
}

// withoutStorage turns an Unsupported error of storageOf into an unreadable tensor. Other errors fail the whole file.
func withoutStorage(shape tensor.Shape, err error) (tensor.Part, error) {
	if errors.Is(err, tensor.ErrUnsupported) {
		return tensor.Part{DType: tensor.Unknown("unknown"), Shape: shape, Err: err}, nil
	}
	return tensor.Part{}, err
}

// unreadable returns a part that is listed, but gives an Unsupported error when it is read.
func unreadable(dtype tensor.DType, shape tensor.Shape, format string, args ...any) tensor.Part {
	return tensor.Part{DType: dtype, Shape: shape, Err: fault.Unsupported(format, args...)}
}

func (v *view) part() (tensor.Part, error) {
	dtype, width := v.element.dtype, v.element.width
	if width == 0 || v.storage.element.width == 0 {
		return unreadable(dtype, v.shape, "its type %q is unknown", dtype), nil
	}
	size, ok := append(tensor.Shape{width}, v.shape...).Elements()
	if !ok {
		return tensor.Part{}, fault.Malformed("the shape %v overflows", v.shape)
	}
	part := tensor.Part{DType: dtype, Shape: v.shape, Size: size}
	switch dtype {
	case tensor.Uint4, tensor.Uint2:
		return v.packed(part)
	case tensor.Float4E2M1FN:
		part.Shape = Unpaired(v.shape)
	}
	if size == 0 {
		return part, v.storage.region.SetRange(&part, 0, 0)
	}
	extent, ok := v.extent()
	if !ok {
		return part, v.outside()
	}
	if err := v.storage.region.SetRange(&part, v.storage.offset+v.offset*width, extent*width); err != nil {
		return part, err
	}
	if !v.isContiguous() {
		strides := make([]int64, len(v.shape))
		for axis, dim := range v.shape {
			if dim > 1 {
				strides[axis] = v.strides[axis] * width
			}
		}
		part.Steps = append(part.Steps, codec.Gather(width, 0, v.shape, strides))
	}
	if v.storage.bigEndian && width > 1 {
		part.Steps = append(part.Steps, codec.Swap(size, width/v.element.components))
	}
	if v.neg || v.conj && v.element.components == 2 {
		step, ok := negation(v.element, size, v.conj, v.neg)
		if !ok {
			return unreadable(dtype, part.Shape, "it is a negated view of %s", dtype), nil
		}
		part.Steps = append(part.Steps, step)
	}
	return part, nil
}

// Unpaired returns the shape of a float4 tensor in values. PyTorch counts pairs of them.
func Unpaired(shape tensor.Shape) tensor.Shape {
	if last := len(shape) - 1; last >= 0 {
		return append(slices.Clone(shape[:last]), 2*shape[last])
	}
	return tensor.Shape{2}
}

// packed describes a view of a sub-byte quantised type, whose shape counts values and not bytes.
func (v *view) packed(part tensor.Part) (tensor.Part, error) {
	if part.Size > 0 && (v.offset != 0 || !v.isContiguous()) {
		return unreadable(part.DType, v.shape,
			"it is a view of packed values, whose order PyTorch does not define"), nil
	}
	part.Size, _ = part.DType.Size(v.shape)
	if part.Size > v.storage.size {
		return part, v.outside()
	}
	return part, v.storage.region.SetRange(&part, v.storage.offset, part.Size)
}

func (v *view) outside() error {
	return fault.Malformed("the shape %v, with strides %v from element %d, does not fit its storage of %d bytes",
		v.shape, tensor.Shape(v.strides), v.offset, v.storage.size)
}

// extent returns how many elements a view that is not empty spans, and whether its storage holds them.
func (v *view) extent() (int64, bool) {
	available, extent := v.storage.size/v.element.width-v.offset, int64(1)
	for axis, dim := range v.shape {
		reach, ok := tensor.Shape{dim - 1, v.strides[axis]}.Elements()
		if !ok || available < extent || reach > available-extent {
			return 0, false
		}
		extent += reach
	}
	return extent, extent <= available
}

func (v *view) isContiguous() bool {
	for axis, stride := range codec.RowMajor(v.shape, 1) {
		if v.shape[axis] > 1 && v.strides[axis] != stride {
			return false
		}
	}
	return true
}
