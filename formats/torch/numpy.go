package torch

import (
	"encoding/binary"
	"math"
	"slices"
	"strings"

	"github.com/x448/float16"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/fault"
	"tensorfs/internal/parse/npy"
	"tensorfs/internal/parse/pickle"
)

const (
	numpyScalar = "numpy.core.multiarray.scalar"
	numpyArray  = "numpy.core.multiarray._reconstruct"
	numpyType   = "numpy.dtype"
	mlTypes     = "ml_dtypes."
)

// descr returns a pickled numpy.dtype in the notation of a .npy header, such as "<f4".
func descr(v pickle.Value) string {
	o, ok := v.(*pickle.Object)
	if !ok {
		return "unknown"
	}
	state, _ := pickle.Items(o.State)
	order, code := pickle.Str(at(state, 1)), pickle.Str(at(o.Args, 0))
	if class := pickle.Name(at(o.Args, 0)); strings.HasPrefix(class, mlTypes) {
		code = class
	}
	if len(order)+len(code) > 32 || code == "" {
		return "unknown"
	}
	return order + code
}

// numericType parses the descr of a number. It rejects strings, records and dates, which pickles and .npy headers
// describe differently.
func numericType(descr string) (npy.Type, bool) {
	if order, name, found := strings.Cut(descr, mlTypes); found {
		e := elements[name] // ml_dtypes and PyTorch agree on the names that both have
		if e == nil || e.components != 1 {
			return npy.Type{}, false
		}
		return npy.Type{DType: e.dtype, Width: e.width, BigEndian: order == ">"}, name == e.dtype.String()
	}
	t, ok := npy.ParseType(descr)
	_, known := t.DType.Block()
	return t, ok && known && !strings.ContainsAny(descr, "SUVOMm")
}

// byteString returns the string that holds a bytes value. Old protocols store bytes as text, one character per byte.
func byteString(v pickle.Value) (*pickle.String, bool) {
	if o, ok := v.(*pickle.Object); ok {
		switch className(o) {
		case "_codecs.encode":
			if encoding := pickle.Str(at(o.Args, 1)); encoding == "latin1" || encoding == "latin-1" {
				v = o.Args[0]
			}
		case "__builtin__.bytes", "builtins.bytes":
			return &pickle.String{Kind: pickle.Bytes}, len(o.Args) == 0
		}
	}
	s, ok := v.(*pickle.String)
	return s, ok
}

// bytesOf returns the bytes of a string from [byteString]. The string must be short enough to have been loaded.
func bytesOf(s *pickle.String) []byte {
	if s.Kind != pickle.Text {
		return []byte(s.Value)
	}
	data := make([]byte, 0, len(s.Value))
	for _, character := range s.Value {
		data = append(data, byte(character))
	}
	return data
}

// ndarray describes an array whose bytes lie in the pickle.
func (w *walker) ndarray(size, dtype pickle.Value, fortran bool, data pickle.Value) (tensor.Part, error) {
	typeName := descr(dtype)
	shape, err := Shape(size)
	if !isObject(dtype) { // a subclass with a state of its own
		return unreadable(tensor.Unknown(typeName), nil, "it is a NumPy array in an unknown form"), nil
	}
	if err != nil {
		return tensor.Part{}, err
	}
	element, numeric := numericType(typeName)
	s, found := byteString(data)
	if !numeric || !found {
		const why = "it is a NumPy array of %q, which are no plain numbers"
		return unreadable(tensor.Unknown(typeName), shape, why, typeName), nil
	}
	part := tensor.Part{DType: element.DType, Shape: shape}
	var valid bool
	part.Size, valid = element.DType.Size(shape)
	isText := s.Kind == pickle.Text || s.Escaped
	// Text may be longer than its bytes: UTF-8 up to twice as long, and escaped text longer still.
	excess := s.Length - part.Size
	isTooLong := excess > 0 && !isText || excess > part.Size && (!s.Escaped || part.Size == 0)
	if !valid || excess < 0 || isTooLong {
		return part, fault.Malformed("its %d bytes are not those of %s %v", s.Length, part.DType, part.Shape)
	}
	if err := w.pickle.SetRange(&part, s.Offset, s.Length); err != nil || part.Size == 0 {
		return part, err
	}
	if isText {
		part.Steps = append(part.Steps, latin1{size: part.Size, escaped: s.Escaped})
	}
	part.Steps = append(part.Steps, element.Steps(shape, fortran)...)
	return part, nil
}

// permute applies the order of axes that protocol 5 saves beside a transposed array.
func permute(part *tensor.Part, order pickle.Value) error {
	axes, err := Shape(order)
	if err != nil {
		return err
	}
	for i, axis := range slices.Sorted(slices.Values(axes)) {
		if axis != int64(i) || len(axes) != len(part.Shape) {
			return fault.Malformed("%v is no order of the axes of %v", []int64(axes), part.Shape)
		}
	}
	block, _ := part.DType.Block()
	stored := codec.RowMajor(part.Shape, block.Bytes)
	shape := slices.Clone(part.Shape)
	strides := make([]int64, len(axes))
	for i, axis := range axes {
		shape[i], strides[i] = part.Shape[axis], stored[axis]
	}
	part.Shape = shape
	if part.Size > 0 && len(axes) > 0 {
		part.Steps = append(part.Steps, codec.Gather(block.Bytes, 0, shape, strides))
	}
	return nil
}

// masked describes a masked array. Its state is that of an array, followed by the mask and the fill value.
func masked(state pickle.Value) (tensor.Part, error) {
	items, _ := pickle.Items(state)
	if fill, ok := at(items, 6).(*pickle.Object); ok {
		fill.Seen = true
	}
	dtype := tensor.Unknown(descr(at(items, 2)))
	if element, numeric := numericType(descr(at(items, 2))); numeric {
		dtype = element.DType
	}
	shape, err := Shape(at(items, 1))
	return unreadable(dtype, shape,
		"it is a masked array, whose data alone would mislead; save its filled(), or its data and its mask"), err
}

// contentsOf returns the Python values in a NumPy array: the items of an object array, and a subclass's extra state.
func contentsOf(o *pickle.Object) (contents []pickle.Value) {
	const ownItems = 5
	state, _ := pickle.Items(o.State)
	if len(state) < ownItems || className(o) != numpyArray {
		return nil
	}
	if _, isList := pickle.Items(state[4]); isList {
		contents = append(contents, state[4])
	}
	if len(state) > ownItems {
		contents = append(contents, &pickle.Tuple{Items: state[ownItems:]})
	}
	return contents
}

// scalar returns the value of a NumPy scalar: a number, or else its bytes.
func scalar(dtype pickle.Value, s *pickle.String) any {
	data := bytesOf(s)
	element, numeric := numericType(descr(dtype))
	size, _ := element.DType.Size(nil)
	if !numeric || size != int64(len(data)) || strings.Contains(descr(dtype), mlTypes) {
		if strings.HasPrefix(descr(dtype), "<U") {
			characters := make([]rune, len(data)/4)
			_, _ = binary.Decode(data, binary.LittleEndian, characters) // data is long enough
			return string(characters)
		}
		return data
	}
	complexOf := func(half tensor.DType) []any {
		middle := len(data) / 2
		return []any{number(half, data[:middle], element.BigEndian), number(half, data[middle:], element.BigEndian)}
	}
	switch element.DType {
	case tensor.Complex64:
		return complexOf(tensor.Float32)
	case tensor.Complex128:
		return complexOf(tensor.Float64)
	}
	return number(element.DType, data, element.BigEndian)
}

func number(dtype tensor.DType, data []byte, bigEndian bool) any {
	var padded [8]byte
	copy(padded[:], data)
	if bigEndian {
		slices.Reverse(padded[:len(data)])
	}
	bits, spare := binary.LittleEndian.Uint64(padded[:]), 64-8*len(data)
	switch dtype {
	case tensor.Bool:
		return bits != 0
	case tensor.Int8, tensor.Int16, tensor.Int32, tensor.Int64:
		return int64(bits) << spare >> spare
	case tensor.Float16:
		return float64(float16.Frombits(uint16(bits)).Float32())
	case tensor.Float32:
		return float64(math.Float32frombits(uint32(bits)))
	case tensor.Float64:
		return math.Float64frombits(bits)
	}
	return bits
}
