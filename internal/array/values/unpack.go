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

const unpackBatch = 64 << 10

var (
	packedBuffers = sync.Pool{New: func() any { return new([unpackBatch]byte) }}
	wordBuffers   = sync.Pool{New: func() any { return new([unpackBatch]uint32) }}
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
	hasRows := rank > 0 && fits && word.Elements == 1 && max(rowBytes, words.Size) <= math.MaxInt64/16
	codesFit := bits >= 1 && bits <= 8 && count >= 0 && count <= rowBytes*8/bits
	if !hasRows || !codesFit || rowBytes*8-count*bits >= word.Bytes*8 { // padding must be less than a word
		return words.WithErr(fault.Malformed("%s %v is not rows of %d codes of %d bits",
			words.DType, words.Shape, count, bits))
	}
	shape := slices.Concat(words.Shape[:rank-1], tensor.Shape{count})
	if count*bits == rowBytes*8 { // without padding, all rows are one stream
		count, rowBytes = product(shape), words.Size
		if bits == 8 {
			return array.As(words, tensor.Uint8, shape)
		}
	}
	kernel := func(ctx context.Context, in array.Readers, dst []uint8, first int64) error {
		buffer := packedBuffers.Get().(*[unpackBatch]byte)
		defer packedBuffers.Put(buffer)
		for len(dst) > 0 {
			column := first % count
			n := min(int64(len(dst)), count-column, unpackBatch)
			packed := buffer[:((column+n)*bits+7)/8-column*bits/8]
			if err := in[0].Read(ctx, packed, first/count*rowBytes+column*bits/8); err != nil {
				return err
			}
			numeric.Unpack(dst[:n], buffer[:], uint(bits), uint(column*bits%8))
			dst, first = dst[n:], first+n
		}
		return nil
	}
	return array.Compute(fmt.Sprint("unpack", bits, shape), shape, 1, kernel, words)
}

// Fields is [Unpack] for the codes of [Tiles]. It leaves 4-bit fields packed, as uint4, unless the rows are padded.
func Fields(words *array.Array, bits, count int64) *array.Array {
	unpacked := Unpack(words, bits, count)
	if unpacked.Err == nil && bits == 4 && unpacked.Size == 2*words.Size {
		return array.As(words, tensor.Uint4, unpacked.Shape)
	}
	return unpacked
}

// UnpackDown returns, as uint8, 8 rows for each row of 32-bit words: the i-th has nibble order[i] of each word.
// With [array.Transpose] before it, a matrix of nibbles is transposed by moving only whole words.
func UnpackDown(words *array.Array, order [8]uint32) *array.Array {
	shape, err := shapeDown(words)
	if err != nil {
		return words.WithErr(err)
	}
	width := shape[len(shape)-1]
	kernel := func(ctx context.Context, in array.Readers, dst []uint8, first int64) error {
		buffer := wordBuffers.Get().(*[unpackBatch]uint32)
		defer wordBuffers.Put(buffer)
		var low, high int64 // the words in the buffer
		for len(dst) > 0 {
			row, column := first/width, first%width
			start, n := row/8*width+column, min(int64(len(dst)), width-column, unpackBatch)
			if start < low || start+n > high {
				low, high = start, start+n
				if int64(len(dst)) > n && width <= unpackBatch {
					// The next rows need the same words from their start, and then those below.
					lastRow := (first + int64(len(dst)) - 1) / width
					low -= column
					high = low + min(lastRow/8-row/8+1, unpackBatch/width)*width
				}
				if err := array.Elements(ctx, in[0], buffer[:high-low], low); err != nil {
					return err
				}
			}
			numeric.Field(dst[:n], buffer[start-low:], 4*order[row%8], 4)
			dst, first = dst[n:], first+n
		}
		return nil
	}
	return array.Compute(fmt.Sprint("unpack-down", order), shape, 1, kernel, words)
}

// Lookup returns, as float32, the entry of table that each of the uint8 codes names. The table has size entries.
func Lookup(codes, table *array.Array, size int64) *array.Array {
	if codes.Err == nil && table.Err == nil && (codes.DType != tensor.Uint8 || table.Elements() != size || size > 256) {
		codes = codes.WithErr(fault.Malformed("codes of %s need a table of %d values, not of shape %v",
			codes.DType, size, table.Shape))
	}
	setup := func(ctx context.Context, in array.Readers) (array.Kernel[float32], error) {
		entries := make([]float32, size)
		err := array.Elements(ctx, in[1], entries, 0)
		book := numeric.NewCodebook(entries)
		return func(ctx context.Context, in array.Readers, dst []float32, first int64) error {
			buffer := packedBuffers.Get().(*[unpackBatch]byte)
			defer packedBuffers.Put(buffer)
			for batch := range slices.Chunk(dst, unpackBatch) {
				if err := in[0].Read(ctx, buffer[:len(batch)], first); err != nil {
					return err
				}
				if !book.LookUp(batch, buffer[:]) {
					return nameFile(codes, fault.Corrupt("a code lies outside its table of %d values", size))
				}
				first += unpackBatch
			}
			return nil
		}, err
	}
	return array.ComputeWithSetup("lookup", codes.Shape, 1, setup, codes, array.Cast(table, tensor.Float32))
}
