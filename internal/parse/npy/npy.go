// Package npy knows NumPy's names for element types, and how it lays them out.
package npy

import (
	"encoding/binary"
	"math"
	"slices"
	"strconv"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/lazy"
)

// MaxWidth is the most bytes that NumPy allows an element.
const MaxWidth = math.MaxInt32

// Type is an element type as it is stored.
type Type struct {
	// DType is the type once Steps are applied. An unknown type has a name that numpy.dtype accepts.
	DType     tensor.DType
	Width     int64 // bytes in an element
	BigEndian bool
}

// numbers maps a descr without its byte order to its type.
var numbers = map[string]tensor.DType{
	"b1": tensor.Bool,
	"i1": tensor.Int8, "i2": tensor.Int16, "i4": tensor.Int32, "i8": tensor.Int64,
	"u1": tensor.Uint8, "u2": tensor.Uint16, "u4": tensor.Uint32, "u8": tensor.Uint64,
	"f2": tensor.Float16, "f4": tensor.Float32, "f8": tensor.Float64,
	"c8": tensor.Complex64, "c16": tensor.Complex128,
}

var (
	// The byte order, then a code made of a kind and a count, then the unit of a date.
	descrPattern = lazy.Regexp(`^([<>|=]?)(([a-zA-Z])(\d{1,10}))(\[\d{0,10}(?:[YMWDhm]|[munpfa]?s)\])?$`)
	longDoubles  = []string{"f12", "f16", "c24", "c32"}
)

const runeWidth = 4 // NumPy's text is UTF-32

// ParseType reads a descr such as "<f4". Strings, dates, void and long doubles are
// [tensor.Unknown]. It reports false for objects, and for what is no type.
func ParseType(descr string) (Type, bool) {
	match := descrPattern().FindStringSubmatch(descr)
	if match == nil {
		return Type{}, false
	}
	bigEndian, code, kind, unit := match[1] == ">", match[2], match[3], match[5]
	count, _ := strconv.ParseInt(match[4], 10, 64)
	switch {
	case code == "M8" || code == "m8":
		return Type{DType: tensor.Unknown("<" + code + unit), Width: count, BigEndian: bigEndian}, true
	case unit != "" || count > MaxWidth:
		return Type{}, false
	case numbers[code] != "":
		return Type{DType: numbers[code], Width: count, BigEndian: bigEndian && count > 1}, true
	case code == "f1": // NumPy saves all types of ml_dtypes as void, except this and the next
		return Type{DType: tensor.Float8E5M2, Width: count}, true
	case code == "c4":
		return Type{DType: tensor.Unknown("complex32"), Width: count, BigEndian: bigEndian}, true
	case kind == "S" || kind == "V":
		return Type{DType: tensor.Unknown("|" + code), Width: count}, true
	case kind == "U" && count <= MaxWidth/runeWidth:
		return Type{DType: tensor.Unknown("<" + code), Width: count * runeWidth, BigEndian: bigEndian}, true
	case slices.Contains(longDoubles, code):
		return Type{DType: tensor.Unknown("<" + code), Width: count, BigEndian: bigEndian}, true
	}
	return Type{}, false
}

// Descr returns the little-endian descr of a type. It reports false if NumPy lacks the type, or it is unknown.
func Descr(dtype tensor.DType) (string, bool) {
	descr, found := descrs[dtype]
	return descr, found
}

var descrs = func() map[tensor.DType]string {
	inverse := map[tensor.DType]string{}
	for code, dtype := range numbers {
		inverse[dtype] = "<" + code
		if code[1:] == "1" {
			inverse[dtype] = "|" + code
		}
	}
	return inverse
}()

// Header returns the start of a .npy file of version 1.0 that holds a C-order array.
func Header(descr string, shape tensor.Shape) []byte {
	const magic, lengthSize, alignment = "\x93NUMPY\x01\x00", 2, 64
	dims := strings.Trim(shape.String(), "[]")
	if len(shape) == 1 {
		dims += ","
	}
	text := "{'descr': '" + descr + "', 'fortran_order': False, 'shape': (" + dims + "), }"
	text += strings.Repeat(" ", -(len(magic)+lengthSize+len(text)+1)&(alignment-1)) + "\n"
	return append(binary.LittleEndian.AppendUint16([]byte(magic), uint16(len(text))), text...)
}

// Size returns the size of an array in bytes. It reports false for a negative dimension or an overflow.
func (t Type) Size(shape tensor.Shape) (int64, bool) {
	elements, valid := shape.Elements()
	size, fits := tensor.Shape{elements, t.Width}.Elements()
	return size, valid && fits
}

// Steps returns the steps that make an array's stored bytes little-endian and C-order, or nil if they already are.
// The caller must have checked the shape with [Type.Size].
func (t Type) Steps(shape tensor.Shape, fortran bool) []tensor.Step {
	size, _ := t.Size(shape)
	if size == 0 {
		return nil
	}
	var steps []tensor.Step
	if fortran && slices.Max(append(tensor.Shape{1}, shape...)) < size/t.Width { // two axes are longer than 1
		steps = append(steps, t.transpose(shape))
	}
	if width := t.numberWidth(); t.BigEndian && width > 1 {
		steps = append(steps, codec.Swap(size, width))
	}
	return steps
}

func (t Type) transpose(shape tensor.Shape) tensor.Step {
	strides, stride := make([]int64, len(shape)), t.Width
	for axis, size := range shape {
		strides[axis] = stride
		stride *= size
	}
	if _, known := t.DType.Block(); known {
		return codec.Gather(t.Width, 0, shape, strides)
	}
	// A record or a string may be too wide to hold in memory, so its bytes become an axis.
	return codec.Gather(1, 0, append(slices.Clone(shape), t.Width), append(strides, 1))
}

// numberWidth returns the size of the unit whose bytes are swapped in big-endian data.
func (t Type) numberWidth() int64 {
	switch kind := strings.TrimPrefix(t.DType.String(), "<"); {
	case strings.HasPrefix(kind, "c"): // complex
		return t.Width / 2
	case strings.HasPrefix(kind, "U"):
		return runeWidth
	}
	return t.Width
}
