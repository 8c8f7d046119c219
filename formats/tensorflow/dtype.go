package tensorflow

import (
	"strconv"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

var dtypes = map[uint64]tensor.DType{
	1: tensor.Float32, 2: tensor.Float64, 3: tensor.Int32, 4: tensor.Uint8, 5: tensor.Int16, 6: tensor.Int8,
	8: tensor.Complex64, 9: tensor.Int64, 10: tensor.Bool, 14: tensor.BFloat16, 17: tensor.Uint16,
	18: tensor.Complex128, 19: tensor.Float16, 22: tensor.Uint32, 23: tensor.Uint64,
	24: tensor.Float8E5M2, 25: tensor.Float8E4M3FN, 26: tensor.Float8E4M3FNUZ, 28: tensor.Float8E5M2FNUZ,
	// The quantised types, such as qint8, are read as plain integers. Their ranges are separate tensors.
	11: tensor.Int8, 12: tensor.Uint8, 13: tensor.Int32, 15: tensor.Int16, 16: tensor.Uint16,
}

var unreadTypes = map[uint64]string{
	7: "string", 20: "resource", 21: "variant", 27: "float8_e4m3b11fnuz",
	// TensorFlow stores one of these values in each byte, whereas our types of the same names are packed.
	29: "int4", 30: "uint4", 31: "int2", 32: "uint2", 33: "float4_e2m1fn",
}

func dtypeOf(number uint64) (tensor.DType, error) {
	if dtype, known := dtypes[number]; known {
		return dtype, nil
	}
	name, named := unreadTypes[number]
	if !named {
		name = strconv.FormatUint(number, 10)
	}
	return tensor.Unknown(name), fault.Unsupported("TensorFlow's type %s is not read", name)
}

// wordSize returns the size of the unit whose bytes are swapped in big-endian data.
func wordSize(dtype tensor.DType) int64 {
	block, _ := dtype.Block()
	if dtype == tensor.Complex64 || dtype == tensor.Complex128 {
		return block.Bytes / 2
	}
	return block.Bytes
}
