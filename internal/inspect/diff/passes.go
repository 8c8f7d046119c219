package diff

import (
	"bytes"
	"slices"
	"sync/atomic"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/scan"
	"tensorfs/internal/array/values"
)

// unequalBytes counts the bytes in which two parts differ. With firstOnly, any count above 0 will do.
func (c comparer) unequalBytes(p Pair, firstOnly bool) (int64, error) {
	in, err := c.Open(array.Of(&p.A.Parts[0]), array.Of(&p.B.Parts[0]))
	if err != nil {
		return 0, err
	}
	defer in.Close()
	var total atomic.Int64
	_, err = scan.Stripes(c.Scanner, in, 0, func(chunks scan.Chunks[byte]) (none struct{}) {
		for _, sides := range chunks {
			var count int64
			if x, y := sides[0], sides[1]; !bytes.Equal(x, y) {
				for i := range x {
					count += oneIf(x[i] != y[i])
				}
			}
			soFar := total.Add(count)
			if soFar > 0 && firstOnly {
				break
			}
		}
		return none
	})
	return total.Load(), err
}

func (c comparer) compareValues(p Pair) (sum, error) {
	sides, _ := values.Compact(p.A, p.B)
	arrays := []*array.Array{array.Cast(sides[0], tensor.Float64), array.Cast(sides[1], tensor.Float64)}
	plain := fitsFloat64(sides[0]) && fitsFloat64(sides[1])
	if !plain {
		arrays = slices.Concat(exactly(sides[0]), exactly(sides[1]))
	}
	in, err := c.Open(arrays...)
	if err != nil {
		return sum{}, err
	}
	defer in.Close()
	stripes, err := scan.Stripes(c.Scanner, in, 0, func(chunks scan.Chunks[float64]) (stripe measure) {
		for _, v := range chunks {
			if !plain {
				a := exactChunk{real: v[0], rest: v[1], imag: v[2]}
				b := exactChunk{real: v[3], rest: v[4], imag: v[5]}
				stripe.add(measureAny(a, b, c.tolerance))
			} else if m, ok := measurePlain(v[0], v[1], c.tolerance); ok {
				stripe.add(m)
			} else {
				zeros := make([]float64, len(v[0]))
				a := exactChunk{real: v[0], rest: zeros, imag: zeros}
				b := exactChunk{real: v[1], rest: zeros, imag: zeros}
				stripe.add(measureAny(a, b, c.tolerance))
			}
		}
		return stripe
	})
	elements, _ := p.A.Shape.Elements()
	whole := sum{units: float64(elements)}
	for _, m := range stripes {
		whole.add(m)
	}
	return whole, err
}
