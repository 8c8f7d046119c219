package values

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/numeric"
	"tensorfs/internal/fault"
)

const packedPiece = 64 << 10

var (
	packedPieces = sync.Pool{New: func() any { return new([packedPiece]byte) }}
	wordPieces   = sync.Pool{New: func() any { return new([packedPiece]uint32) }}
)

// Unpack returns, as uint8, the first count fields of each row of words. A row is the last axis,
// and is one stream of fields of 1 to 8 bits, the lowest bit first, which may straddle words.
func Unpack(words *array.Array, bits, count int64) *array.Array {
	if words.Err != nil {
		return words
	}
	rank := len(words.Shape)
	word, _ := words.DType.Block()
	rowBytes, fits := words.DType.Size(words.Shape[max(rank-1, 0):])
	if rank == 0 || !fits || word.Elements != 1 || max(rowBytes, words.Size) > math.MaxInt64/16 || bits < 1 || bits > 8 ||
		count < 0 || count > rowBytes*8/bits || rowBytes*8-count*bits >= word.Bytes*8 {
		return words.WithErr(fault.Malformed("%s %v is not rows of %d codes of %d bits", words.DType, words.Shape, count, bits))
	}
	shape := slices.Concat(words.Shape[:rank-1], tensor.Shape{count})
	if count*bits == rowBytes*8 { // without padding, all rows are one stream
		if count, rowBytes = product(shape), words.Size; bits == 8 {
			return array.As(words, tensor.Uint8, shape)
		}
	}
	return array.Compute(fmt.Sprint("unpack", bits, shape), shape, 1, func(ctx context.Context, in array.Readers, dst []uint8, first int64) error {
		buffer := packedPieces.Get().(*[packedPiece]byte)
		defer packedPieces.Put(buffer)
		for len(dst) > 0 {
			column := first % count
			n := min(int64(len(dst)), count-column, packedPiece)
			packed := buffer[:((column+n)*bits+7)/8-column*bits/8]
			if err := in[0].Read(ctx, packed, first/count*rowBytes+column*bits/8); err != nil {
				return err
			}
			numeric.Unpack(dst[:n], buffer[:], uint(bits), uint(column*bits%8))
			dst, first = dst[n:], first+n
		}
		return nil
	}, words)
}

// UnpackDown returns, as uint8, 8 rows for each row of 32-bit words: the i-th has nibble order[i] of each word.
// After [array.Transpose], that unpacks a matrix whose nibbles run across the rows that are wanted, and moves only words.
func UnpackDown(words *array.Array, order [8]uint32) *array.Array {
	rank := len(words.Shape)
	if word, _ := words.DType.Block(); words.Err != nil || rank < 2 || word != (tensor.Block{Elements: 1, Bytes: 4}) || words.Shape[rank-2] > math.MaxInt64/8 {
		return words.WithErr(fault.Malformed("%s %v is not a matrix of 32-bit words", words.DType, words.Shape))
	}
	width := words.Shape[rank-1]
	shape := slices.Concat(words.Shape[:rank-2], tensor.Shape{words.Shape[rank-2] * 8, width})
	return array.Compute(fmt.Sprint("unpack-down", order), shape, 1, func(ctx context.Context, in array.Readers, dst []uint8, first int64) error {
		buffer := wordPieces.Get().(*[packedPiece]uint32)
		defer wordPieces.Put(buffer)
		var low, high int64 // the words in the buffer
		for len(dst) > 0 {
			row, column := first/width, first%width
			start, n := row/8*width+column, min(int64(len(dst)), width-column, packedPiece)
			if start < low || start+n > high {
				if low, high = start, start+n; int64(len(dst)) > n && width <= packedPiece {
					low -= column // for the next row
				}
				if err := array.Elements(ctx, in[0], buffer[:high-low], low); err != nil {
					return err
				}
			}
			numeric.Field(dst[:n], buffer[start-low:], 4*order[row%8], 4)
			dst, first = dst[n:], first+n
		}
		return nil
	}, words)
}

// Lookup returns, as float32, the entry of table that each of the uint8 codes names. The table has size entries.
func Lookup(codes, table *array.Array, size int64) *array.Array {
	if codes.Err == nil && table.Err == nil && (codes.DType != tensor.Uint8 || table.Elements() != size || size > 256) {
		codes = codes.WithErr(fault.Malformed("codes of %s need a table of %d values, not of shape %v", codes.DType, size, table.Shape))
	}
	return array.ComputeWithSetup("lookup", codes.Shape, 1, func(ctx context.Context, in array.Readers) (array.Kernel[float32], error) {
		entries := make([]float32, size)
		err := array.Elements(ctx, in[1], entries, 0)
		book := numeric.NewCodebook(entries)
		return func(ctx context.Context, in array.Readers, dst []float32, first int64) error {
			buffer := packedPieces.Get().(*[packedPiece]byte)
			defer packedPieces.Put(buffer)
			for piece := range slices.Chunk(dst, packedPiece) {
				if err := in[0].Read(ctx, buffer[:len(piece)], first); err != nil {
					return err
				}
				if !book.LookUp(piece, buffer[:]) {
					return blame(codes, fault.Corrupt("a code lies outside its table of %d values", size))
				}
				first += packedPiece
			}
			return nil
		}, err
	}, codes, array.Cast(table, tensor.Float32))
}
