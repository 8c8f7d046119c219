// Package quantize turns floats into GGUF's block types and into block FP8, as they are read.
//
// The bytes depend on the values alone: not on the processor, the number of threads or where a read starts.
// Each AVX2 kernel has a portable twin that does the same operations in the same order. A product that feeds a sum
// is converted explicitly, which forbids Go to fuse the two.
package quantize

import (
	"context"
	"errors"
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
)

// batchValues is the number of values that are quantised together. It is a multiple of every block size,
// and small enough that they stay in the processor's first cache.
const batchValues = 4096

// readValues is the number of values that are read from the input at once.
const readValues = 8 * batchValues

var (
	errNotFinite = errors.New("it holds a NaN or an infinity")
	errTooLarge  = errors.New("its values are too large for the float16 scale of a block")
)

// An encoder fills dst with the blocks for at most batchValues values.
type encoder interface {
	encode(w *workspace, dst []byte, values []float32) error
}

var encoders = map[tensor.DType]encoder{
	"q4_0": &q4_0, "q5_0": &q5_0, "q5_1": &q5_1, "q8_0": &q8_0,
	"q4_k": &q4K, "q5_k": &q5K, "q6_k": &q6K,
}

// A workspace holds the buffers of one goroutine. A group is a run of 16 or 32 values that share a scale.
type workspace struct {
	input  [readValues]float32
	ranges [batchValues / 16]valueRange // of each group
	maps   [batchValues / 16]codeMap    // of each group
	codes  [batchValues]byte
	scales [batchValues / 32]float32
	halves [batchValues / 32]uint16 // the scales as float16
	tiles  [2]tile
	block  kBlock
}

var workspaces = sync.Pool{New: func() any { return new(workspace) }}

// Blocks returns real values as one of the GGUF types q4_0, q5_0, q5_1, q8_0, q4_k, q5_k and q6_k.
// A read fails, with the tensor's name, if it needs a NaN, an infinity, or a value that is too large for the type.
func Blocks(name string, values *array.Array, dtype tensor.DType) *array.Array {
	encoder := encoders[dtype]
	if encoder == nil {
		return values.WithErr(fault.Unsupported("values cannot be quantised to %s", dtype))
	}
	block, _ := dtype.Block()
	shape := values.Shape
	if len(shape) == 0 || shape[len(shape)-1]%block.Elements != 0 {
		return values.WithErr(fault.Unsupported("the rows of the shape %v do not fill blocks of %s", shape, dtype))
	}
	kernel := func(ctx context.Context, in array.Readers, dst []byte, offset int64) error {
		w := workspaces.Get().(*workspace)
		defer workspaces.Put(w)
		first := offset / block.Bytes * block.Elements
		for len(dst) > 0 {
			count := min(int64(len(dst))/block.Bytes*block.Elements, readValues)
			if err := array.Elements(ctx, in[0], w.input[:count], first); err != nil {
				return err
			}
			for start := int64(0); start < count; start += batchValues {
				batch := w.input[start:min(start+batchValues, count)]
				size := int64(len(batch)) / block.Elements * block.Bytes
				if err := encoder.encode(w, dst[:size], batch); err != nil {
					return refusal(name, dtype, err)
				}
				dst = dst[size:]
			}
			first += count
		}
		return nil
	}
	size := tensor.Shape{values.Elements() / block.Elements * block.Bytes}
	floats := array.Cast(values, tensor.Float32)
	return array.As(array.Compute("quantize-"+string(dtype), size, block.Bytes, kernel, floats), dtype, shape)
}

func refusal(name string, dtype tensor.DType, cause error) error {
	return fault.Malformed("cannot quantise %.200q to %s: %w", name, dtype, cause)
}
