package diff

import (
	"bytes"
	"cmp"
	"math"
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
}

// compare returns nil if two tensors of one shape have equal values.
func (c comparer) compare(p Pair) (*Change, error) {
	if err := cmp.Or(p.A.Err(), p.B.Err()); err != nil {
		return nil, err
	}
	for _, t := range []*tensor.Tensor{p.A, p.B} {
		for i := range t.Parts { // two sparse tensors are compared by their stored values, which these bound
			if err := values.CheckScan(array.Of(&t.Parts[i])); err != nil {
				return nil, err
			}
		}
	}
	parts := matchParts(p)
	if values.Check(p.A) != nil || values.Check(p.B) != nil {
		return c.compareOpaque(p, parts)
	}
	var unequal []Pair
	for _, part := range parts {
		count, err := c.unequalBytes(part, true)
		if err != nil {
			return nil, err
		}
		if count > 0 {
			unequal = append(unequal, part)
		}
	}
	if parts != nil && unequal == nil {
		return nil, nil
	}
	change, err := c.compareValues(p)
	if change != nil || err != nil || p.A.Layout == tensor.Dense || values.IsSparse(p.A) {
		return change, err
	}
	return c.compareScales(unequal)
}

// compareScales finds a difference in float64 parts that dequantising to float32 rounds away.
func (c comparer) compareScales(parts []Pair) (*Change, error) {
	for _, part := range parts {
		if part.A.DType != tensor.Float64 {
			continue
		}
		change, err := c.compareValues(part)
		if change != nil || err != nil {
			return change, err
		}
	}
	return nil, nil
}

// matchParts pairs the parts, each as a tensor. It returns nil unless equal bytes in the two tensors' parts would mean equal values.
func matchParts(p Pair) []Pair {
	if p.retyped() || p.A.Layout != p.B.Layout || len(p.A.Parts) != len(p.B.Parts) {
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
		parts[i] = Pair{A: new(values.Dense("", p.A, i)), B: new(values.Dense("", p.B, j))}
	}
	return parts
}

// compareOpaque counts unequal bytes. Where the parts do not line up, all of them count.
func (c comparer) compareOpaque(p Pair, parts []Pair) (*Change, error) {
	nan, size := math.NaN(), max(p.A.Size(), p.B.Size())
	change := &Change{MaxAbsError: nan, RelativeError: nan, Cosine: nan, InBytes: true}
	if parts == nil {
		change.Changed, change.Share = size, 1
		return change, nil
	}
	for _, part := range parts {
		count, err := c.unequalBytes(part, false)
		if err != nil {
			return nil, err
		}
		change.Changed += count
	}
	if change.Changed == 0 {
		return nil, nil
	}
	change.Share = float64(change.Changed) / float64(size)
	return change, nil
}
