package quant

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
)

// unpack returns the codes of a pack-quantized weight and their zero points.
// Both are offset by half their range, which cancels when one is subtracted from the other.
func (w compressed) unpack(
	ctx context.Context, g *configGroup, words, scales, zeros *array.Array,
) (codes, zeroPoints *array.Array) {
	if err := cmp.Or(words.Err, scales.Err); err != nil {
		return array.Failed(err), nil
	}
	shape, err := w.shape(ctx, g, scales.Shape)
	if err != nil {
		return array.Failed(err), nil
	}
	last := len(shape) - 1
	columns, perWord := shape[last], 32/g.bits
	unpackCodes, unpackZeros := values.Fields, values.Unpack
	if 32%g.bits != 0 && columns > perWord && words.Shape[last] == (columns-1)/perWord+1 {
		unpackCodes, unpackZeros = unpackWordwise, unpackWordwise
		if words.Shape[last] == (columns*g.bits+31)/32 {
			const ambiguous = "%d codes of %d bits take as many words whether or not they straddle them"
			return array.Failed(fault.Unsupported(ambiguous, columns, g.bits)), nil
		}
	}
	codes = unpackCodes(words, g.bits, columns)
	offset := float32(int(1) << (g.bits - 1))
	switch {
	case zeros == nil:
		zeros = array.Constant(offset, g.grid(shape))
	case zeros.DType != tensor.Int32: // unpacked, as before version 0.9.4, and still for tensors and blocks
		add := func(zero, offset float32) float32 { return zero + offset }
		zeros = values.Combine("add", zeros, array.Constant(offset, tensor.Shape{1}), add)
	case g.symmetric:
		zeros = zeros.WithErr(fault.Malformed("it has packed zero points, but the config says symmetric"))
	default:
		zeros = array.Transpose(unpackZeros(array.Transpose(zeros), g.bits, shape[last-1]))
	}
	return codes, zeros
}

// shape returns the shape that the tensor weight_shape holds. Reading it takes a request for each weight,
// so for a remote model it is derived from the number of groups where that is certain.
func (w compressed) shape(ctx context.Context, g *configGroup, scales tensor.Shape) (tensor.Shape, error) {
	stored := w.need(w.name+"_shape", tensor.Int64, tensor.Int32)
	shape := slices.Clone(w.codes.Shape)
	last := len(shape) - 1
	if stored.Err != nil {
		return nil, stored.Err
	}
	if last < 1 || stored.Elements() != int64(len(shape)) {
		return nil, fault.Malformed("a weight_shape of %d numbers does not go with the shape %v",
			stored.Elements(), shape)
	}
	maxColumns := shape[last] * 32
	hasSeveralGroups := g.isGrouped && len(scales) == len(shape) && scales[last] > 1
	if w.IsRemote() && w.isCertain && hasSeveralGroups && g.columns <= maxColumns/scales[last] {
		shape[last] = scales[last] * g.columns
		return shape, nil
	}
	data, err := w.Store().ReadAll(ctx, array.Cast(stored, tensor.Int64), 8*stored.Elements())
	if err == nil {
		_, err = binary.Decode(data, binary.LittleEndian, []int64(shape))
	}
	if err == nil && (!slices.Equal(shape[:last], w.codes.Shape[:last]) || shape[last] < 0 ||
		shape[last] > maxColumns) {
		err = fault.Malformed("its weight_shape is %v, which words of shape %v cannot hold", shape, w.codes.Shape)
	}
	return shape, err
}

// unpackWordwise is [values.Unpack] for versions before 0.18, in which no field straddles two words.
func unpackWordwise(words *array.Array, bits, count int64) *array.Array {
	last, perWord := len(words.Shape)-1, 32/bits
	if words.Err != nil || last < 0 || words.Shape[last] != (count+perWord-1)/perWord {
		return words.WithErr(fault.Malformed("%s %v is not rows of %d codes of %d bits",
			words.DType, words.Shape, count, bits))
	}
	shape := slices.Concat(words.Shape[:last], tensor.Shape{count})
	wordOf := func(field int64) int64 { return field/count*words.Shape[last] + field%count/perWord }
	kernel := func(ctx context.Context, in array.Readers, dst []uint8, first int64) error {
		packed := make([]uint32, wordOf(first+int64(len(dst))-1)-wordOf(first)+1)
		if err := array.Elements(ctx, in[0], packed, wordOf(first)); err != nil {
			return err
		}
		column, field := first%count, first%count%perWord
		for i := range dst {
			dst[i] = uint8(packed[0] >> (field * bits) & (1<<bits - 1))
			column++
			field++
			if column == count || field == perWord { // each row starts a new word
				packed = packed[1:]
				column %= count
				field = 0
			}
		}
		return nil
	}
	return array.Compute(fmt.Sprint("unpack wordwise", bits, shape), shape, 1, kernel, words)
}
