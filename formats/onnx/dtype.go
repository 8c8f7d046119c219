package onnx

import (
	"strconv"

	"tensorfs/formats/tensor"
)

// dataType is an element type, and how it is stored in TensorProto's typed fields, such as int32_data.
type dataType struct {
	dtype tensor.DType
	key   uint64 // of the typed field, unpacked
	bits  int64  // how many bits of data one entry of that field holds
}

const (
	typeUndefined = 0
	typeInt64     = 7
	typeString    = 8
)

// One entry of a typed field holds one element, except that it holds half of a complex number, and a whole byte of
// 4-bit or 2-bit elements.
var dataTypes = map[int32]dataType{
	typeUndefined: {dtype: tensor.Unknown("undefined")},
	1:             {tensor.Float32, tensorFloats, 32},
	2:             {tensor.Uint8, tensorInt32s, 8},
	3:             {tensor.Int8, tensorInt32s, 8},
	4:             {tensor.Uint16, tensorInt32s, 16},
	5:             {tensor.Int16, tensorInt32s, 16},
	6:             {tensor.Int32, tensorInt32s, 32},
	typeInt64:     {tensor.Int64, tensorInt64s, 64},
	typeString:    {dtype: tensor.Unknown("string")},
	9:             {tensor.Bool, tensorInt32s, 8},
	10:            {tensor.Float16, tensorInt32s, 16},
	11:            {tensor.Float64, tensorDoubles, 64},
	12:            {tensor.Uint32, tensorUint64s, 32},
	13:            {tensor.Uint64, tensorUint64s, 64},
	14:            {tensor.Complex64, tensorFloats, 32},
	15:            {tensor.Complex128, tensorDoubles, 64},
	16:            {tensor.BFloat16, tensorInt32s, 16},
	17:            {tensor.Float8E4M3FN, tensorInt32s, 8},
	18:            {tensor.Float8E4M3FNUZ, tensorInt32s, 8},
	19:            {tensor.Float8E5M2, tensorInt32s, 8},
	20:            {tensor.Float8E5M2FNUZ, tensorInt32s, 8},
	21:            {tensor.Uint4, tensorInt32s, 8},
	22:            {tensor.Int4, tensorInt32s, 8},
	23:            {tensor.Float4E2M1FN, tensorInt32s, 8},
	24:            {tensor.Float8E8M0FNU, tensorInt32s, 8},
	25:            {tensor.Uint2, tensorInt32s, 8},
	26:            {tensor.Int2, tensorInt32s, 8},
	27:            {tensor.Float6E2M3FN, tensorInt32s, 6},
	28:            {tensor.Float6E3M2FN, tensorInt32s, 6},
}

func typeOf(id int32) dataType {
	if kind, known := dataTypes[id]; known {
		return kind
	}
	return dataType{dtype: tensor.Unknown(strconv.Itoa(int(id)))}
}

// size returns the bytes of an array. ONNX pads to a whole byte, not to a whole block.
func (d dataType) size(shape tensor.Shape) (int64, bool) {
	size, valid := d.dtype.Size(shape)
	if elements, _ := shape.Elements(); valid && d.bits == 6 {
		size = elements - elements/4
	}
	return size, valid
}

// valueCount returns how many values of the typed field an array of a valid size takes.
func (d dataType) valueCount(shape tensor.Shape) int64 {
	if d.bits == 6 {
		elements, _ := shape.Elements()
		return elements
	}
	size, _ := d.size(shape)
	return size / (d.bits / 8)
}
