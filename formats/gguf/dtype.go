package gguf

import (
	"fmt"

	"tensorfs/formats/tensor"
)

// ggmlTypes is ggml's numbering. The gaps are retired types.
var ggmlTypes = map[uint32]tensor.DType{
	0: tensor.Float32, 1: tensor.Float16, 28: tensor.Float64, 30: tensor.BFloat16,
	24: tensor.Int8, 25: tensor.Int16, 26: tensor.Int32, 27: tensor.Int64,
	2: "q4_0", 3: "q4_1", 6: "q5_0", 7: "q5_1", 8: "q8_0", 9: "q8_1", 41: "q1_0", 42: "q2_0",
	10: "q2_k", 11: "q3_k", 12: "q4_k", 13: "q5_k", 14: "q6_k", 15: "q8_k",
	16: "iq2_xxs", 17: "iq2_xs", 18: "iq3_xxs", 19: "iq1_s", 20: "iq4_nl", 21: "iq3_s", 22: "iq2_s",
	23: "iq4_xs", 29: "iq1_m",
	34: "tq1_0", 35: "tq2_0", 39: "mxfp4", 40: "nvfp4",
	43: tensor.Float8E4M3FN,
}

func dtypeOf(id uint32) tensor.DType {
	if dtype, known := ggmlTypes[id]; known {
		return dtype
	}
	return tensor.Unknown(fmt.Sprintf("ggml_type_%d", id))
}

// TypeNumber returns ggml's number for a type, if it has one.
func TypeNumber(dtype tensor.DType) (uint32, bool) {
	for id, known := range ggmlTypes {
		if known == dtype {
			return id, true
		}
	}
	return 0, false
}

// hasByteOrder reports whether a type holds any number wider than a byte.
func hasByteOrder(dtype tensor.DType) bool {
	return dtype != tensor.Int8 && dtype != tensor.Float8E4M3FN && dtype != "mxfp4" && dtype != "nvfp4"
}
