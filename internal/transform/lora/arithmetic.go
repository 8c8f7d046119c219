package lora

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/numeric"
)

type float interface{ float32 | float64 }

// chunkElements is how many elements stay in the processor's cache between two passes.
const chunkElements = 32 << 10

// widened returns the arrays as T.
func widened[T float](arrays ...*array.Array) []*array.Array {
	for i, a := range arrays {
		arrays[i] = array.Cast(a, tensor.DTypeOf[T]())
	}
	return arrays
}

func reshaped(a *array.Array, shape ...int64) *array.Array { return array.As(a, a.DType, shape) }

func asMatrix(a *array.Array, rows int64) *array.Array { return reshaped(a, rows, a.Elements()/rows) }

// plusProduct returns w + scale * left * right. w has that product's elements, in any shape.
func plusProduct(w, left, right *array.Array, scale float64) *array.Array {
	if scale == 0 || w.Size == 0 { // multiplying by 0 would let a factor's NaNs in
		return w
	} else if w.DType == tensor.Float64 {
		return plusWideProduct(w, left, right, scale)
	}
	precision, isFloat := numeric.PrecisionOf(w.DType)
	if !isFloat {
		w = array.Cast(w, tensor.Float32)
	}
	setUp := func(ctx context.Context, in array.Readers) (array.FloatKernel, error) {
		p, err := openProduct(ctx, in[2], float32(scale))
		return func(ctx context.Context, in array.Readers, dst numeric.Floats, first int64) error {
			buffer := weightBuffers.Get().(*[weightBufferBytes]byte)
			defer weightBuffers.Put(buffer)
			size := precision.Bytes()
			add := func(start, end, column int, leftRows []float32) error {
				weights := numeric.Floats{Precision: precision, Data: buffer[:(end-start)*size]}
				if err := in[0].Read(ctx, weights.Data, (first+int64(start))*int64(size)); err != nil {
					return err
				}
				numeric.AddProduct(p.Product, dst.Slice(start, end), weights, column, leftRows)
				return nil
			}
			return p.eachBatch(ctx, in[1], first, dst.Len(), weightBufferBytes/int64(size), add)
		}, err
	}
	op := fmt.Sprintf("plus-product[%x]", float32(scale))
	factors := widened[float32](left, right)
	return array.ComputeFloats(op, w.Shape, setUp, w, factors[0], factors[1])
}

// weightBufferBytes holds several rows of the widest usual matrices, which share a pass over the right factor.
const weightBufferBytes = 256 << 10

var weightBuffers = sync.Pool{New: func() any { return new([weightBufferBytes]byte) }}

// plusWideProduct is [plusProduct] in float64.
func plusWideProduct(w, left, right *array.Array, scale float64) *array.Array {
	setUp := func(ctx context.Context, in array.Readers) (array.Kernel[float64], error) {
		p, err := openProduct(ctx, in[2], scale)
		return func(ctx context.Context, in array.Readers, dst []float64, first int64) error {
			add := func(start, end, column int, leftRows []float64) error {
				if err := array.Elements(ctx, in[0], dst[start:end], first+int64(start)); err != nil {
					return err
				}
				p.Add(dst[start:end], column, leftRows)
				return nil
			}
			return p.eachBatch(ctx, in[1], first, len(dst), chunkElements, add)
		}, err
	}
	op := fmt.Sprintf("plus-product[%x]", scale)
	return array.ComputeWithSetup(op, w.Shape, 1, setUp, widened[float64](w, left, right)...)
}

// A lowRank holds the right factor of a product in memory. The rows of the left factor are read as they are needed.
type lowRank[T float] struct {
	*numeric.Product[T]
	rank, columns int64
}

func openProduct[T float](ctx context.Context, right *array.Reader, scale T) (lowRank[T], error) {
	rank, columns := right.Shape[0], right.Shape[1]
	p := lowRank[T]{numeric.NewProduct(int(rank), int(columns), scale), rank, columns}
	row := make([]T, columns)
	for k := range rank {
		if err := array.Elements(ctx, right, row, k*columns); err != nil {
			return p, err
		}
		p.SetRight(int(k), row)
	}
	return p, nil
}

// eachBatch splits count elements, from first on, into batches of at most maxBatch. It calls add with each batch's
// range among those elements, its first column, and the rows of left that it touches.
func (p lowRank[T]) eachBatch(
	ctx context.Context, left *array.Reader, first int64, count int, maxBatch int64,
	add func(start, end, column int, leftRows []T) error,
) error {
	// For a narrow matrix, the rows of left take more memory than the sums.
	maxRows := min(maxBatch/p.columns, chunkElements/p.rank+1)
	if maxRows > numeric.TileRows {
		maxRows -= maxRows % numeric.TileRows
	}
	buffer := make([]T, (min(maxRows, int64(count)/p.columns)+2)*p.rank)
	for start := 0; start < count; {
		row, column := (first+int64(start))/p.columns, (first+int64(start))%p.columns
		length := min(int64(count-start), maxBatch, max(maxRows, 1)*p.columns-column)
		leftRows := buffer[:((column+length-1)/p.columns+1)*p.rank]
		if err := array.Elements(ctx, left, leftRows, row*p.rank); err != nil {
			return err
		}
		if err := add(start, start+int(length), int(column), leftRows); err != nil {
			return err
		}
		start += int(length)
	}
	return nil
}

// eachRow splits the elements from first on at the ends of rows.
func eachRow[T float](elements []T, first, columns int64, do func(part []T, row, column int64)) {
	for row, column := first/columns, first%columns; len(elements) > 0; row, column = row+1, 0 {
		n := min(int64(len(elements)), columns-column)
		do(elements[:n], row, column)
		elements = elements[n:]
	}
}

// withLengths returns w with each row, or each column, scaled to its Euclidean length in lengths.
func withLengths(w, lengths *array.Array, ofColumns bool) *array.Array {
	if w.Err != nil {
		return w
	} else if w.DType == tensor.Float64 {
		return withLengthsAs[float64](w, lengths, ofColumns)
	}
	return withLengthsAs[float32](w, lengths, ofColumns)
}

func withLengthsAs[T float](w, lengths *array.Array, ofColumns bool) *array.Array {
	count := lengths.Elements()
	columns := w.Elements() / w.Shape[0]
	inputs := widened[T](w, lengths)
	inputs = append(inputs, sumsOfSquares[T](inputs[0], count, columns, ofColumns))
	setUp := func(ctx context.Context, in array.Readers) (array.Kernel[T], error) {
		factors, sums := make([]T, count), make([]float64, count)
		if err := array.Elements(ctx, in[1], factors, 0); err != nil {
			return nil, err
		}
		if err := array.Elements(ctx, in[2], sums, 0); err != nil {
			return nil, err
		}
		for i, sum := range sums {
			factors[i] /= T(math.Sqrt(sum))
		}
		return func(ctx context.Context, in array.Readers, dst []T, first int64) error {
			err := array.Elements(ctx, in[0], dst, first)
			eachRow(dst, first, columns, func(part []T, row, column int64) {
				if ofColumns {
					for i, factor := range factors[column:][:len(part)] {
						part[i] *= factor
					}
					return
				}
				factor := factors[row]
				for i := range part {
					part[i] *= factor
				}
			})
			return err
		}, nil
	}
	return array.ComputeWithSetup(fmt.Sprint("with-lengths ", ofColumns), w.Shape, 1, setUp, inputs...)
}

// sumsOfSquares returns a float64 for each row or column of w, which takes a pass over it.
func sumsOfSquares[T float](w *array.Array, count, columns int64, ofColumns bool) *array.Array {
	total := w.Elements()
	fill := func(ctx context.Context, _ *array.Store, in array.Readers, dst io.WriterAt) error {
		sums := make([]float64, count)
		buffer := make([]T, chunkElements)
		for first := int64(0); first < total; first += chunkElements {
			elements := buffer[:min(chunkElements, total-first)]
			if err := array.Elements(ctx, in[0], elements, first); err != nil {
				return err
			}
			eachRow(elements, first, columns, func(part []T, row, column int64) {
				if ofColumns {
					for i, x := range part {
						sums[column+int64(i)] += float64(float64(x) * float64(x)) // the conversion forbids fusing
					}
					return
				}
				sum := sums[row]
				for _, x := range part {
					sum += float64(float64(x) * float64(x))
				}
				sums[row] = sum
			})
		}
		return binary.Write(io.NewOffsetWriter(dst, 0), binary.LittleEndian, sums)
	}
	return array.Cached(fmt.Sprint("sums-of-squares ", ofColumns), 8*count, fill, w)
}

// withRows returns the matrix w with the rows of other instead of those at these positions.
func withRows(w, other *array.Array, positions []int64) *array.Array {
	if w.Size == 0 {
		return w
	} else if w.DType == tensor.Float64 {
		return withRowsAs[float64](w, other, positions)
	}
	return withRowsAs[float32](w, other, positions)
}

func withRowsAs[T float](w, other *array.Array, positions []int64) *array.Array {
	columns := other.Shape[1]
	sourceOf := map[int64]int64{}
	for i, row := range positions {
		sourceOf[row] = int64(i)
	}
	kernel := func(ctx context.Context, in array.Readers, dst []T, first int64) error {
		err := array.Elements(ctx, in[0], dst, first)
		eachRow(dst, first, columns, func(part []T, row, column int64) {
			if i, isReplaced := sourceOf[row]; isReplaced && err == nil {
				err = array.Elements(ctx, in[1], part, i*columns+column)
			}
		})
		return err
	}
	return array.Compute(fmt.Sprint("with-rows", positions), w.Shape, 1, kernel, widened[T](w, other)...)
}
