// Package rearrange has the operations on arrays that lead from a checkpoint's layout to a GGUF's, and back.
// All keep an array's type, and its blocks where they can.
package rearrange

import (
	"context"
	"fmt"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/arch"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
)

// Rows permutes the first axis.
func Rows(a *array.Array, order arch.Reorder) *array.Array {
	if len(a.Shape) == 0 || !order.Fits(a.Shape[0]) {
		return misfit(a)
	}
	return array.PermuteRows(fmt.Sprint("reorder-rows", order), a, order.From)
}

// Columns permutes the last axis. A group that would split a block makes the result float32.
func Columns(a *array.Array, order arch.Reorder) *array.Array {
	if a.Err != nil || len(a.Shape) == 0 || order.Skip != 0 || !order.Fits(a.Shape[len(a.Shape)-1]) {
		return misfit(a)
	}
	if block, _ := a.DType.Block(); order.Unit%block.Elements != 0 {
		a = array.Cast(a, tensor.Float32)
	}
	// Groups are too small to be read one by one, so whole runs are read and then permuted in memory.
	order.Unit, _ = a.DType.Size(tensor.Shape{order.Unit})
	runBytes := order.Outer * order.Inner * order.Unit
	kernel := func(ctx context.Context, in array.Readers, dst []uint8, offset int64) error {
		if err := in[0].Read(ctx, dst, offset); err != nil {
			return err
		}
		before := make([]byte, runBytes)
		for run := range slices.Chunk(dst, int(runBytes)) {
			copy(before, run)
			for at := int64(0); at < runBytes; at += order.Unit {
				copy(run[at:at+order.Unit], before[order.From(at):])
			}
		}
		return nil
	}
	permuted := array.Compute(fmt.Sprint("reorder-columns", order), tensor.Shape{a.Size}, runBytes, kernel, a)
	return array.As(permuted, a.DType, a.Shape)
}

// Outputs permutes the second axis of a stack of experts, which is [experts, out, in] or, for biases, [experts, out].
func Outputs(stack *array.Array, order arch.Reorder) *array.Array {
	if len(stack.Shape) != 3 {
		return Columns(stack, order)
	}
	rows := array.As(stack, stack.DType, tensor.Shape{stack.Shape[0] * stack.Shape[1], stack.Shape[2]})
	return array.As(Rows(rows, order), stack.DType, stack.Shape)
}

// Expert returns one expert of a stack.
func Expert(stack *array.Array, number int64) *array.Array {
	return array.As(array.RowRange(stack, number, number+1), stack.DType, stack.Shape[1:])
}

// Stack stacks arrays of one shape on a new first axis. If their types differ, the result is float32.
func Stack(arrays []*array.Array) *array.Array {
	first := arrays[0]
	dtype := first.DType
	for _, a := range arrays {
		if a.Err != nil || !slices.Equal(a.Shape, first.Shape) {
			return misfit(a)
		}
		if a.DType != first.DType {
			dtype = tensor.Float32
		}
	}
	return array.Concatenate(arrays, dtype, slices.Concat(tensor.Shape{int64(len(arrays))}, first.Shape))
}

// Half returns the first (0) or the second (1) half of each expert's outputs.
func Half(stack *array.Array, which int64) *array.Array {
	if stack.Err != nil || len(stack.Shape) < 2 || stack.Shape[0] == 0 || stack.Shape[1]%2 != 0 {
		return misfit(stack)
	}
	size := stack.Shape[1] / 2
	var halves []*array.Array
	for number := range stack.Shape[0] {
		halves = append(halves, array.RowRange(Expert(stack, number), which*size, (which+1)*size))
	}
	return Stack(halves)
}

// JoinHalves is the inverse of [Half].
func JoinHalves(first, second *array.Array) *array.Array {
	if first.Err != nil || len(first.Shape) < 2 || first.Shape[0] == 0 || !slices.Equal(first.Shape, second.Shape) {
		return misfit(first)
	}
	var halves []*array.Array
	for number := range first.Shape[0] {
		halves = append(halves, Expert(first, number), Expert(second, number))
	}
	joined, shape := Stack(halves), slices.Clone(first.Shape)
	shape[1] *= 2
	return array.As(joined, joined.DType, shape)
}

// misfit returns a with its own error, or else with one about its shape.
func misfit(a *array.Array) *array.Array {
	return a.WithErr(fault.Malformed("the shape %v does not fit the model's heads or experts", a.Shape))
}
