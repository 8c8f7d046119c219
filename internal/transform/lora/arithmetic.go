package lora

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"slices"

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

// concatenated returns the elements of the pieces in a row, as one array of that type and shape.
func concatenated(pieces []*array.Array, dtype tensor.DType, shape tensor.Shape) *array.Array {
	var wide []*array.Array
	var ends []int64
	var size int64
	for _, piece := range pieces {
		piece = array.Cast(piece, dtype)
		if piece.Err != nil {
			return piece
		}
		if piece.Size > 0 {
			size += piece.Size
			wide = append(wide, piece)
			ends = append(ends, size)
		}
	}
	return array.As(array.Concat(ends, func(i int) *array.Array { return wide[i] }), dtype, shape)
}

// plusProduct returns w + scale * left * right. w has that product's elements, in any shape.
func plusProduct(w, left, right *array.Array, scale float64) *array.Array {
	if scale == 0 || w.Size == 0 { // multiplying by 0 would let a factor's NaNs in
		return w
	} else if w.DType == tensor.Float64 {
		return plusProductAs(w, left, right, scale)
	}
	return plusProductAs(w, left, right, float32(scale))
}

// plusProductAs holds right in memory while the result is open, and reads the rows of left as it needs them.
func plusProductAs[T float](w, left, right *array.Array, scale T) *array.Array {
	rank, columns := right.Shape[0], right.Shape[1]
	// For a narrow matrix, the rows of left take more memory than the sums.
	chunk := min(chunkElements, (chunkElements/rank+1)*columns)
	setUp := func(ctx context.Context, in array.Readers) (array.Kernel[T], error) {
		product := numeric.NewProduct(int(rank), int(columns), scale)
		row := make([]T, columns)
		for k := range rank {
			if err := array.Elements(ctx, in[2], row, k*columns); err != nil {
				return nil, err
			}
			product.SetRight(int(k), row)
		}
		return func(ctx context.Context, in array.Readers, dst []T, first int64) error {
			buffer := make([]T, (min(chunk, int64(len(dst)))/columns+2)*rank)
			for sums := range slices.Chunk(dst, int(chunk)) {
				end := first + int64(len(sums))
				firstRow, lastRow := first/columns, (end-1)/columns
				leftRows := buffer[:(lastRow+1-firstRow)*rank]
				if err := array.Elements(ctx, in[1], leftRows, firstRow*rank); err != nil {
					return err
				}
				if err := array.Elements(ctx, in[0], sums, first); err != nil {
					return err
				}
				product.Add(sums, int(first%columns), leftRows)
				first = end
			}
			return nil
		}, nil
	}
	op := fmt.Sprintf("plus-product[%x]", scale)
	return array.ComputeWithSetup(op, w.Shape, 1, setUp, widened[T](w, left, right)...)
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
