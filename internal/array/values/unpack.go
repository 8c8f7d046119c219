package values

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/numeric"
	"tensorfs/internal/parse/fault"
)

// Unpack returns, as uint8, the first count fields of each row of words. A row is the last axis,
// and is one stream of fields of 1 to 8 bits, the lowest bit first, which may straddle words.
func Unpack(words *array.Array, bits, count int64) *array.Array {
	if words.Err != nil {
		return words
	}
	rank := len(words.Shape)
	if rank == 0 || bits < 1 || bits > 8 || count < 0 {
		return words.Unless(fault.Malformed("%s %v cannot hold rows of %d codes of %d bits", words.DType, words.Shape, count, bits))
	}
	word, _ := words.DType.Block()
	rowBytes, _ := words.DType.Size(words.Shape[rank-1:])
	if spare := rowBytes*8 - count*bits; word.Elements != 1 || count > rowBytes*8 || spare < 0 || spare >= word.Bytes*8 {
		return words.Unless(fault.Malformed("%s %v is not rows of %d codes of %d bits", words.DType, words.Shape, count, bits))
	}
	shape := slices.Concat(words.Shape[:rank-1], tensor.Shape{count})
	if count*bits == rowBytes*8 { // without padding, all rows are one stream
		count, rowBytes = product(shape), words.Size
	}
	return array.Compute(fmt.Sprint("unpack", bits, shape), shape, 1, func(ctx context.Context, in array.Readers, dst []uint8, first int64) error {
		buffer := packedPieces.Get().(*[packedPiece + 8]byte)
		defer packedPieces.Put(buffer)
		for len(dst) > 0 {
			column := first % count
			n := min(int64(len(dst)), count-column, packedPiece)
			packed := buffer[:((column+n)*bits+7)/8-column*bits/8]
			if err := in[0].Read(ctx, packed, first/count*rowBytes+column*bits/8); err != nil {
				return err
			}
			numeric.Unpack(dst[:n], packed, uint(bits), uint(column*bits%8))
			dst, first = dst[n:], first+n
		}
		return nil
	}, words)
}

const packedPiece = 32 << 10

var packedPieces = sync.Pool{New: func() any { return new([packedPiece + 8]byte) }}

// Lookup returns, as float32, the entry of table that each of the uint8 codes names. The table has size entries.
func Lookup(codes, table *array.Array, size int64) *array.Array {
	if codes.Err == nil && table.Err == nil && (codes.DType != tensor.Uint8 || table.Elements() != size || size > 256) {
		codes = codes.Unless(fault.Malformed("codes of %s need a table of %d values, not of shape %v", codes.DType, size, table.Shape))
	}
	return array.Compute("lookup", codes.Shape, 1, func(ctx context.Context, in array.Readers, dst []float32, first int64) error {
		var entries [256]float32
		err := array.Elements(ctx, in[1], entries[:size], 0)
		buffer := packedPieces.Get().(*[packedPiece + 8]byte)
		defer packedPieces.Put(buffer)
		for len(dst) > 0 && err == nil {
			piece := buffer[:min(len(dst), packedPiece)]
			err = in[0].Read(ctx, piece, first)
			for i, code := range piece {
				dst[i] = entries[code]
			}
			dst, first = dst[len(piece):], first+int64(len(piece))
		}
		return err
	}, codes, array.Cast(table, tensor.Float32))
}
