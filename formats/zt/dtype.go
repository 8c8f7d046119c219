package zt

import (
	"cmp"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

// storageTypes has the long names of 0.1 and 1.0, and the short ones of later versions.
var storageTypes = map[string]tensor.DType{
	"float64": tensor.Float64, "f64": tensor.Float64,
	"float32": tensor.Float32, "f32": tensor.Float32,
	"float16": tensor.Float16, "f16": tensor.Float16,
	"bfloat16": tensor.BFloat16, "bf16": tensor.BFloat16,
	"int64": tensor.Int64, "i64": tensor.Int64,
	"int32": tensor.Int32, "i32": tensor.Int32,
	"int16": tensor.Int16, "i16": tensor.Int16,
	"int8": tensor.Int8, "i8": tensor.Int8,
	"uint64": tensor.Uint64, "u64": tensor.Uint64,
	"uint32": tensor.Uint32, "u32": tensor.Uint32,
	"uint16": tensor.Uint16, "u16": tensor.Uint16,
	"uint8": tensor.Uint8, "u8": tensor.Uint8,
	"bool": tensor.Bool,

	// Only the 1.1 specification has these as dtypes.
	"f8_e4m3": tensor.Float8E4M3FN, "f8_e5m2": tensor.Float8E5M2,
	"complex64": tensor.Complex64, "complex128": tensor.Complex128,
}

type logicalType struct{ dtype, storage tensor.DType }

var logicalTypes = map[string]logicalType{
	"f8_e4m3fn":   {tensor.Float8E4M3FN, tensor.Uint8},
	"f8_e4m3fnuz": {tensor.Float8E4M3FNUZ, tensor.Uint8},
	"f8_e5m2":     {tensor.Float8E5M2, tensor.Uint8},
	"f8_e5m2fnuz": {tensor.Float8E5M2FNUZ, tensor.Uint8},
	"complex64":   {tensor.Complex64, tensor.Float32},
	"complex128":  {tensor.Complex128, tensor.Float64},
}

// ownTypePrefix marks the logical types that tensorfs writes for dtypes which a version of the format lacks.
// They are all stored as u8.
const ownTypePrefix = "tensorfs."

func logicalMeaning(name string) (logicalType, bool) {
	if own, found := strings.CutPrefix(name, ownTypePrefix); found {
		_, known := tensor.DType(own).Block()
		return logicalType{tensor.DType(own), tensor.Uint8}, known
	}
	meaning, known := logicalTypes[name]
	return meaning, known
}

// elementType returns the type that a dtype and an optional logical type stand for.
// It returns a type even with an error.
func elementType(storage, logical string) (tensor.DType, error) {
	if storage == "" {
		return tensor.Unknown(logical), fault.Malformed("it has no dtype")
	}
	if logical == "" || logical == storage {
		if dtype, known := storageTypes[storage]; known {
			return dtype, nil
		}
		return tensor.Unknown(storage), nil
	}
	meaning, known := logicalMeaning(logical)
	if !known {
		return tensor.Unknown(logical), nil
	}
	if storageTypes[storage] != meaning.storage {
		return meaning.dtype, fault.Malformed("type %q is stored as %s, not as %.40q",
			logical, meaning.storage, storage)
	}
	return meaning.dtype, nil
}

// width returns the bytes of one element. Parts of an unknown type are counted in bytes.
func width(dtype tensor.DType) int64 {
	if block, known := dtype.Block(); known {
		return block.Bytes
	}
	return 1
}

// vectorShape returns the one-dimensional shape that fills a part's size.
func vectorShape(part *tensor.Part) tensor.Shape {
	block, _ := part.DType.Block()
	return tensor.Shape{part.Size / width(part.DType) * cmp.Or(block.Elements, 1)}
}

// Version 2 has only the short names of the number types as dtypes.
var dtypesV2 = []string{"f64", "f32", "f16", "bf16", "i64", "i32", "i16", "i8", "u64", "u32", "u16", "u8"}

// bytewiseTypesV2 are the logical types that version 2 adds, all stored as u8.
var bytewiseTypesV2 = map[string]tensor.DType{
	"bool": tensor.Bool, "f8_e8m0": tensor.Float8E8M0FNU, "f4_e2m1": tensor.Float4E2M1FN,
}

func elementTypeV2(storage string, logical item) (tensor.DType, error) {
	if !slices.Contains(dtypesV2, storage) {
		return "", fault.Malformed("unknown dtype %.40q", storage)
	}
	if logical == nil {
		return storageTypes[storage], nil
	}
	name := logical.text()
	meaning, known := logicalMeaning(name)
	if dtype, added := bytewiseTypesV2[name]; added {
		meaning.dtype, meaning.storage = dtype, tensor.Uint8
	} else if !known {
		return tensor.Unknown(name), nil
	}
	if storageTypes[storage] != meaning.storage {
		return "", fault.Malformed("type %q is stored as %s, not as %q", name, meaning.storage, storage)
	}
	return meaning.dtype, nil
}
