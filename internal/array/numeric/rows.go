package numeric

import "tensorfs/formats/tensor"

// GroupRows is how many rows [CodeFormat.DequantizeRows] and [DequantizeWordRows] do at a time.
const GroupRows = 8

// A RowGroup has the zero point and the scale of one group in each of several rows.
type RowGroup struct{ Zeros, Scales [GroupRows]float32 }

// TakesRows reports whether [CodeFormat.DequantizeRows] has a kernel for rows of that width.
func (c *CodeFormat) TakesRows(out Precision, width int) bool {
	return vector.fused.rowsUint4[out] != nil && c.isPlainUint4() && width%fusedStep == 0
}

// DequantizeRows is a quicker [CodeFormat.Dequantize] for GroupRows whole rows that share groupOf, as those of
// GPTQ with desc_act do. TakesRows must be true, and first even. If it returns false, Dequantize must do the rows.
func (c *CodeFormat) DequantizeRows(dst Floats, src []byte, first int, groupOf []int32, groups []RowGroup) bool {
	count := GroupRows * len(groupOf)
	kernel := vector.fused.rowsUint4[dst.Precision]
	return kernel(dst.Slice(0, count).Data, c.bytes(src, first, count), groupOf, reinterpret[float32](groups))
}

// DequantizeWordRows is a quicker [CodeFormat.Dequantize] for the GroupRows rows of E2M1 codes that share a row of
// 32-bit words, and a scale for each column, as those of gpt-oss do. Row i has nibble i of each word.
// If it returns false, Dequantize must do the rows.
func DequantizeWordRows(dst Floats, words []byte, scales []float32) bool {
	kernel, width := vector.fused.wordRowsE2M1[dst.Precision], len(scales)
	if kernel == nil || width == 0 || width%fusedStep != 0 {
		return false
	}
	return kernel(dst.Slice(0, GroupRows*width).Data, words[:4*width], scales)
}

func (c *CodeFormat) isPlainUint4() bool {
	return c.dtype == tensor.Uint4 && c.bits == 4 && c.shift == 0
}
