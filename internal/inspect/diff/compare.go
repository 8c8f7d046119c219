package diff

import (
	"bytes"
	"cmp"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/scan"
	"tensorfs/internal/array/values"
	"tensorfs/internal/write/jsontext"
)

type comparer struct {
	*scan.Scanner
	tolerance Tolerance
	// Equal tensors are measured only for sums, in which their norms count.
	measuresEqual bool
}

// compare measures two tensors of one shape. With packed, one holds codes that mean nothing under its type.
func (c comparer) compare(p Pair, packed bool) (sum, error) {
	if err := cmp.Or(p.A.Err(), p.B.Err()); err != nil {
		return sum{}, err
	}
	for _, t := range []*tensor.Tensor{p.A, p.B} {
		for i := range t.Parts { // two sparse tensors are compared by their stored values, which these bound
			if err := values.CheckScan(array.Of(&t.Parts[i])); err != nil {
				return sum{}, err
			}
		}
	}
	parts := matchParts(p)
	if packed || values.Check(p.A) != nil || values.Check(p.B) != nil {
		return c.compareOpaque(p, parts)
	}
	var unequal []Pair
	for _, part := range parts {
		count, err := c.unequalBytes(part, true)
		if err != nil {
			return sum{}, err
		}
		if count > 0 {
			unequal = append(unequal, part)
		}
	}
	if parts != nil && unequal == nil && !c.measuresEqual {
		return sum{}, nil
	}
	result, err := c.compareValues(p)
	if result.changed > 0 || err != nil || p.A.Layout == tensor.Dense || values.IsSparse(p.A) {
		return result, err
	}
	for _, part := range unequal { // dequantising to float32 can round away a difference in float64 scales
		if part.A.DType == tensor.Float64 {
			if scales, err := c.compareValues(part); scales.changed > 0 || err != nil {
				return scales, err
			}
		}
	}
	return result, nil
}

// matchParts pairs the parts, each as a tensor.
// It returns nil unless equal bytes in the two tensors' parts would mean equal values.
func matchParts(p Pair) []Pair {
	if p.retyped() || p.A.Layout != p.B.Layout || len(p.A.Parts) != len(p.B.Parts) {
		return nil
	}
	if values.HasFactor(p.A) || values.HasFactor(p.B) || values.IsRotated(p.A) != values.IsRotated(p.B) {
		return nil
	}
	if p.A.Layout != tensor.Dense && len(p.A.Attributes)+len(p.B.Attributes) > 0 && // they may hold a scale
		!bytes.Equal(jsontext.Append(nil, p.A.Attributes), jsontext.Append(nil, p.B.Attributes)) {
		return nil
	}
	parts := make([]Pair, len(p.A.Parts))
	for i := range parts {
		a := &p.A.Parts[i]
		j := slices.IndexFunc(p.B.Parts, func(b tensor.Part) bool {
			return a.Name == b.Name && a.DType == b.DType && a.Size == b.Size && slices.Equal(a.Shape, b.Shape)
		})
		if j < 0 {
			return nil
		}
		parts[i] = Pair{A: new(values.Dense("", a)), B: new(values.Dense("", &p.B.Parts[j]))}
	}
	return parts
}

// compareOpaque counts unequal bytes. Where the parts do not line up, all of them count.
func (c comparer) compareOpaque(p Pair, parts []Pair) (sum, error) {
	size := max(p.A.Size(), p.B.Size())
	result := sum{units: float64(size)}
	if parts == nil {
		result.changed, result.inBytes = size, true
		return result, nil
	}
	for _, part := range parts {
		count, err := c.unequalBytes(part, false)
		if err != nil {
			return sum{}, err
		}
		result.changed += count
	}
	result.inBytes = result.changed > 0
	return result, nil
}
