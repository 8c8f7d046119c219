package array

import "tensorfs/formats/tensor"

// Concatenate returns the elements of the pieces in order, as one array of that type and shape.
// Each piece of another type is cast, as by [Cast].
func Concatenate(pieces []*Array, dtype tensor.DType, shape tensor.Shape) *Array {
	var kept []*Array
	var ends []int64
	var size int64
	for _, piece := range pieces {
		piece = Cast(piece, dtype)
		if piece.Err != nil {
			return piece
		}
		if piece.Size > 0 {
			size += piece.Size
			kept = append(kept, piece)
			ends = append(ends, size)
		}
	}
	return As(Concat(ends, func(i int) *Array { return kept[i] }), dtype, shape)
}
