package numeric

import (
	"cmp"

	"tensorfs/formats/tensor"
)

// Factors turn a sequence of codes into values: ((code - zero) * scale + bias) * Overall,
// with each step rounded to float32.
type Factors struct {
	// Run is how many codes share one element of Scales, Zeros and Biases. The first run is shorter by Skip.
	Run, Skip int64
	// Zeros and Biases may be empty.
	Scales, Zeros, Biases []float32
	// WideScales, if there are any, take the place of Scales. The product is then computed in float64.
	WideScales []float64
	// Overall is left out if it is 0.
	Overall float32

	// GroupOf, if it is not nil, takes the place of the runs: it has the index of each code's group in Groups
	// and Biases. The caller has checked that the indices lie within them.
	GroupOf []int32
	Groups  []Group
}

// skip drops the factors of the first count codes.
func (f *Factors) skip(count int) {
	if f.GroupOf != nil {
		f.GroupOf = f.GroupOf[count:]
		return
	}
	runs := (f.Skip + int64(count)) / f.Run
	f.Skip += int64(count) - runs*f.Run
	f.Scales = Tail(f.Scales, runs)
	f.Zeros = Tail(f.Zeros, runs)
	f.Biases = Tail(f.Biases, runs)
	f.WideScales = Tail(f.WideScales, runs)
}

// Tail returns the factors from start on. A list that is empty stays so.
func Tail[T any](factors []T, start int64) []T { return factors[min(start, int64(len(factors))):] }

// apply turns widened codes into values.
func (f *Factors) apply(codes []float32) {
	switch {
	case f.GroupOf != nil:
		ScaleGathered(codes, f.GroupOf, f.Groups)
		if len(f.Biases) > 0 {
			for i, group := range f.GroupOf[:len(codes)] {
				codes[i] += f.Biases[group]
			}
		}
	case len(f.WideScales) > 0:
		Scale(codes, f.Run, f.Skip, f.WideScales, f.Zeros, f.Biases)
	default:
		Scale(codes, f.Run, f.Skip, f.Scales, f.Zeros, f.Biases)
	}
	if f.Overall != 0 {
		Scale(codes, int64(len(codes)), 0, []float32{f.Overall}, nil, nil)
	}
}

// Dequantize fills dst with the values of the codes in src, from the code first on.
// It takes one pass where a fused kernel fits, and gives the same bits either way.
func (c *CodeFormat) Dequantize(dst Floats, src []byte, first int, f Factors) {
	for done, total := 0, dst.Len(); done < total; {
		count, isDone := c.fused(dst.Slice(done, total), src, first+done, &f)
		if !isDone {
			c.inPasses(dst.Slice(done, done+count), src, first+done, f)
		}
		done += count
		if done < total {
			f.skip(count)
		}
	}
}

// inPasses is the portable twin of the fused kernels: it widens, scales and rounds one after another.
func (c *CodeFormat) inPasses(dst Floats, src []byte, first int, f Factors) {
	dst.fillInBatches(func(batch []float32, start int) {
		c.widen(batch, src, first+start)
		f.apply(batch)
		f.skip(len(batch))
	})
}

// fused tries a fused kernel on the start of dst. It returns a number of elements above 0,
// and whether it has computed them or leaves them to the portable twin.
func (c *CodeFormat) fused(dst Floats, src []byte, first int, f *Factors) (count int, isDone bool) {
	count = dst.Len()
	switch {
	case count < fusedStep || len(f.WideScales) > 0:
		return count, false
	case f.GroupOf != nil:
		return c.fusedGathered(dst, src, first, f)
	}
	kernel := c.runsKernel(dst.Precision, f)
	if kernel == nil {
		return count, false
	}
	run, runs := int(min(f.Run-f.Skip, int64(count))), 1
	switch {
	case f.Run == 1:
		runs = min(count, maxRuns) / fusedStep * fusedStep
	case f.Skip%fusedStep != 0:
		return fusedStep - int(f.Skip%fusedStep), false
	case first*c.bits%8 != 0: // every run starts within a byte
		return count, false
	case int64(run) == f.Run:
		runs = min(count/run, maxRuns)
	default:
		run -= run % fusedStep
	}
	if short := c.shortRunsKernel(dst.Precision, f); short != nil && runs > 1 {
		kernel = short
		runs -= runs % 2
	}
	count = run * runs
	zeros, biases := orNeutral(f.Zeros, plusZeros), orNeutral(f.Biases, minusZeros)
	return count, kernel(dst.Data, c.bytes(src, first, count), run,
		f.Scales[:runs], zeros[:runs], biases[:runs], c.levels, c.shift, cmp.Or(f.Overall, 1))
}

func orNeutral(factors, neutral []float32) []float32 {
	if len(factors) == 0 {
		return neutral
	}
	return factors
}

// runsKernel returns the fused kernel for these codes and factors, or nil.
func (c *CodeFormat) runsKernel(out Precision, f *Factors) runsKernel {
	kernels := &vector.fused
	onlyScales := len(f.Zeros) == 0 && len(f.Biases) == 0
	switch {
	case f.Overall != 0 && c.dtype != tensor.Int8:
		return nil
	case f.Run == 1 && onlyScales && c.dtype == tensor.Float4E2M1FN && c.bits == 32:
		return kernels.wordE2M1Each[out]
	case f.Run%fusedStep != 0:
		return nil
	case c.levels != nil && c.bits == 4:
		return kernels.packedNibbles[out]
	case c.levels != nil:
		return kernels.wordNibbles[out]
	case c.dtype == tensor.Float8E4M3FN && onlyScales:
		return kernels.float8[out]
	case c.dtype == tensor.Int8:
		return kernels.int8[out]
	case c.dtype == tensor.Uint8:
		return kernels.uint8[out]
	}
	return nil
}

// shortRunsKernel returns a quicker kernel than [CodeFormat.runsKernel] for an even number of runs, or nil.
func (c *CodeFormat) shortRunsKernel(out Precision, f *Factors) runsKernel {
	isPacked := c.dtype == tensor.Float4E2M1FN && c.bits == 4 && c.shift == 0
	if !isPacked || f.Run != 16 || len(f.Zeros) > 0 || len(f.Biases) > 0 {
		return nil
	}
	return vector.fused.shortE2M1[out]
}

// fusedGathered is [CodeFormat.fused] for factors with GroupOf.
func (c *CodeFormat) fusedGathered(dst Floats, src []byte, first int, f *Factors) (count int, isDone bool) {
	kernel := vector.fused.gatheredUint4[dst.Precision]
	switch {
	case kernel == nil || !c.isPlainUint4() || len(f.Biases) > 0 || f.Overall != 0:
		return dst.Len(), false
	case first%2 != 0:
		return 1, false
	}
	count = dst.Len() / fusedStep * fusedStep
	return count, kernel(dst.Data, c.bytes(src, first, count), f.GroupOf[:count], reinterpret[float32](f.Groups))
}
