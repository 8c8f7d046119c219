package values

import (
	"context"
	"fmt"
	"math"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/numeric"
	"tensorfs/internal/fault"
)

// Nibbles describes the 4-bit codes of [Tiles], so that one kernel can unpack and scale them.
type Nibbles struct {
	// Table, if it is not nil, has the 16 numbers that uint4 codes stand for.
	Table *array.Array
	// HighFirst is for uint4 codes whose bytes have their first code in the high half.
	HighFirst bool

	// InWords, if it is not empty, is the 4-bit type of codes that lie in 32-bit words, as for [UnpackDown]:
	// each row of words holds 8 rows of codes, and the i-th has nibble Order[i] of each word.
	InWords tensor.DType
	Order   [8]uint32
}

func (n Nibbles) key() string { return fmt.Sprint(n.HighFirst, n.InWords, n.Order) }

// isE2M1InOrder reports whether the codes are 4-bit floats in words, whose i-th nibbles make the i-th row.
func (n Nibbles) isE2M1InOrder() bool {
	return n.InWords == tensor.Float4E2M1FN && n.Order == [8]uint32{0, 1, 2, 3, 4, 5, 6, 7}
}

// shapeOf returns the shape of the codes that an array holds.
func (n Nibbles) shapeOf(stored *array.Array) (tensor.Shape, error) {
	switch {
	case (n.Table != nil || n.HighFirst) && stored.DType != tensor.Uint4:
		return nil, fault.Malformed("codes of %s are not indices of 4 bits", stored.DType)
	case n.InWords != "":
		return shapeDown(stored)
	}
	return stored.Shape, nil
}

// shapeDown returns the shape of the nibbles in a matrix of words, whose rows each hold 8 rows of them.
func shapeDown(words *array.Array) (tensor.Shape, error) {
	rank := len(words.Shape)
	word, _ := words.DType.Block()
	is32Bit := word == tensor.Block{Elements: 1, Bytes: 4}
	if rank < 2 || !is32Bit || words.Shape[rank-2] > math.MaxInt64/8 {
		return nil, fault.Malformed("%s %v is not a matrix of 32-bit words", words.DType, words.Shape)
	}
	shape := slices.Clone(words.Shape)
	shape[rank-2] *= 8
	return shape, nil
}

// formats returns the format of the codes. For codes in words, it returns one for each of the 8 rows.
func (n Nibbles) formats(ctx context.Context, in array.Readers) ([]*numeric.CodeFormat, error) {
	if n.InWords != "" {
		var byRow []*numeric.CodeFormat
		format := numeric.FormatOf(n.InWords)
		for _, nibble := range n.Order {
			byRow = append(byRow, format.InWords(int(nibble)))
		}
		return byRow, nil
	}
	format := numeric.FormatOf(in[codesAt].DType)
	if n.Table != nil {
		levels := new([16]float32)
		if err := array.Elements(ctx, in[tableAt], levels[:], 0); err != nil {
			return nil, err
		}
		format = numeric.TableFormat(levels)
	}
	if n.HighFirst {
		format = format.HighFirst()
	}
	return []*numeric.CodeFormat{format}, nil
}
