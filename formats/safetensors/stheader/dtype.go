package stheader

import "tensorfs/formats/tensor"

var dtypes = map[string]tensor.DType{
	"BOOL":        tensor.Bool,
	"F4":          tensor.Float4E2M1FN,
	"F6_E2M3":     tensor.Float6E2M3FN,
	"F6_E3M2":     tensor.Float6E3M2FN,
	"U8":          tensor.Uint8,
	"I8":          tensor.Int8,
	"F8_E5M2":     tensor.Float8E5M2,
	"F8_E4M3":     tensor.Float8E4M3FN,
	"F8_E8M0":     tensor.Float8E8M0FNU,
	"F8_E4M3FNUZ": tensor.Float8E4M3FNUZ,
	"F8_E5M2FNUZ": tensor.Float8E5M2FNUZ,
	"I16":         tensor.Int16,
	"U16":         tensor.Uint16,
	"F16":         tensor.Float16,
	"BF16":        tensor.BFloat16,
	"I32":         tensor.Int32,
	"U32":         tensor.Uint32,
	"F32":         tensor.Float32,
	"C64":         tensor.Complex64,
	"F64":         tensor.Float64,
	"I64":         tensor.Int64,
	"U64":         tensor.Uint64,
}

// DType returns the type for a dtype name in a header.
func DType(name []byte) tensor.DType {
	if dtype, known := dtypes[string(name)]; known {
		return dtype
	}
	return tensor.Unknown(string(name))
}

var dtypeNames = func() map[tensor.DType]string {
	inverse := map[tensor.DType]string{}
	for name, dtype := range dtypes {
		inverse[dtype] = name
	}
	return inverse
}()

// Holds reports whether safetensors can hold a dense tensor: it has the type,
// and the elements fill whole bytes.
func Holds(dtype tensor.DType, shape tensor.Shape) bool {
	block, _ := dtype.Block()
	elements, _ := shape.Elements()
	return dtypeNames[dtype] != "" && elements%block.Elements == 0
}
