package values

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/parse/fault"
)

// A grouping says which group each element is in. In C order, run elements in a row
// share a group, and the runs go through a cycle of groups, repeats times before
// they move on to the next cycle.
type grouping struct{ run, cycle, repeats int64 }

var oneGroup = consecutive(math.MaxInt64)

func consecutive(size int64) grouping { return grouping{size, math.MaxInt64, 1} }

// An axisSplit has the number of elements before, along and after one axis.
type axisSplit struct{ outer, along, inner int64 }

// splitAt needs a shape whose elements can be counted. An empty one splits into zeros.
func splitAt(shape tensor.Shape, axis int64) axisSplit {
	if slices.Contains(shape, 0) {
		return axisSplit{}
	}
	outer, _ := shape[:axis].Elements()
	inner, _ := shape[axis+1:].Elements()
	return axisSplit{outer, shape[axis], inner}
}

func (s axisSplit) elements() int64 { return s.outer * s.along * s.inner }

// byChannel has a group for each index of the axis.
func (s axisSplit) byChannel() grouping { return grouping{s.inner, s.along, s.outer} }

// byLane has a group for each line of elements along the axis.
func (s axisSplit) byLane() grouping {
	if s.inner == 1 {
		return consecutive(s.along)
	}
	return grouping{1, s.inner, s.along}
}

// cover returns the groups, from low up to high, of count elements from first on.
// It shortens count where those groups do not lie together. They number at most 3*count.
func (g grouping) cover(first, count int64) (covered, low, high int64) {
	from, to := first/g.run, (first+count-1)/g.run
	base := from / g.cycle / g.repeats * g.cycle
	switch {
	case from/g.cycle == to/g.cycle:
		return count, base + from%g.cycle, base + to%g.cycle + 1
	case to-from < g.cycle:
		return (from/g.cycle+1)*g.cycle*g.run - first, base + from%g.cycle, base + g.cycle
	}
	return count, base, (to/g.cycle/g.repeats + 1) * g.cycle
}

// counted returns a part that must have count elements, whatever shape it was given.
func counted(part *tensor.Part, count int64) *array.Array {
	a := array.Of(part)
	if size, ok := part.DType.Size(tensor.Shape{count}); !ok || size != part.Size || a.Elements() != count {
		return a.Unless(fault.Malformed("the part %q must hold %d values of type %.80q, but has %d bytes", part.Name, count, part.DType, part.Size))
	}
	return a
}

// IsFloat reports whether a type is of real floats, of any width.
func IsFloat(dtype tensor.DType) bool {
	return strings.HasPrefix(string(dtype), "float") || dtype == tensor.BFloat16
}

func checkScales(scales *tensor.Part) error {
	if !IsFloat(scales.DType) {
		return fault.Malformed("scales must be floats, not %.80q", scales.DType)
	}
	return nil
}

// constant is the same scale or zero point for each of count groups.
func constant(value float32, count int64) *array.Array {
	return array.Constant(value, tensor.Shape{count})
}

// scaled gives (code - zero) * scale. The difference is a float32, and the product, of that precision, is rounded once.
func scaled(shape tensor.Shape, g grouping, codes, zeros, scales *array.Array, precision tensor.DType) *array.Array {
	kernel := scaler[float32]{g, &groups32}.read
	if precision == tensor.Float64 {
		kernel = scaler[float64]{g, &groups64}.read
	}
	return array.Compute(fmt.Sprint("scaled", g, shape), shape, 1, kernel,
		array.Cast(codes, tensor.Float32), array.Cast(scales, precision), array.Cast(zeros, tensor.Float32))
}

type scaler[S float32 | float64] struct {
	grouping
	buffers *sync.Pool
}

// The codes are still in the processor's cache when they are scaled.
const scaledPiece = 16 << 10

type groupBuffer[S any] struct {
	scales [3 * scaledPiece]S
	zeros  [3 * scaledPiece]float32
}

var (
	groups32 = sync.Pool{New: func() any { return new(groupBuffer[float32]) }}
	groups64 = sync.Pool{New: func() any { return new(groupBuffer[float64]) }}
)

func (r scaler[S]) read(ctx context.Context, in array.Readers, dst []float32, first int64) error {
	buffer := r.buffers.Get().(*groupBuffer[S])
	defer r.buffers.Put(buffer)
	for len(dst) > 0 {
		count, low, high := r.cover(first, min(int64(len(dst)), scaledPiece))
		scales, zeros := buffer.scales[:high-low], buffer.zeros[:high-low]
		err := cmp.Or(array.Elements(ctx, in[0], dst[:count], first), array.Elements(ctx, in[1], scales, low), array.Elements(ctx, in[2], zeros, low))
		if err != nil {
			return err
		}
		r.scale(dst[:count], first, scales, zeros, low)
		dst, first = dst[count:], first+count
	}
	return nil
}

// scale turns codes into values, a cycle at a time. scales and zeros start at the group low.
func (r scaler[S]) scale(codes []float32, first int64, scales []S, zeros []float32, low int64) {
	run, skip := first/r.run, first%r.run
	base, place, repeat := run/r.cycle/r.repeats*r.cycle-low, run%r.cycle, run/r.cycle%r.repeats
	for len(codes) > 0 {
		from := base + place
		to := from + min(r.cycle-place, int64(len(scales))-from)
		codes = codes[scaleRuns(codes, r.run, skip, scales[from:to], zeros[from:to]):]
		place, skip = 0, 0
		if repeat++; repeat == r.repeats {
			base, repeat = base+r.cycle, 0
		}
	}
}

// scaleRuns scales a run of codes for each scale, the first short by skip, and returns how many codes that was.
func scaleRuns[S float32 | float64](codes []float32, run, skip int64, scales []S, zeros []float32) (done int) {
	if run == 1 {
		done = min(len(codes), len(scales))
		for i, code := range codes[:done] {
			codes[i] = float32(S(code-zeros[i]) * scales[i])
		}
		return done
	}
	for group, scale := range scales {
		zero, shared := zeros[group], codes[done:][:min(run-skip, int64(len(codes)-done))]
		for i, code := range shared {
			shared[i] = float32(S(code-zero) * scale)
		}
		done, skip = done+len(shared), 0
	}
	return done
}
