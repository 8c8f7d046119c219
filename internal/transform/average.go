package transform

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/scan"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/model/config"
	"tensorfs/internal/names"
)

// Average returns the mean of m and others, by weights that are divided by their sum, m's first.
// Integers and bools are m's, with a note if the others differ. No model may hold codes; quant.Mark refuses one that
// does.
func Average(ctx context.Context, m *model.Model, others []*model.Model, weights []float64) (*model.Model, error) {
	shares, err := sharesOf(weights)
	if err != nil {
		return nil, err
	}
	for _, other := range others {
		if err := checkAlike(m, other); err != nil {
			return nil, err
		}
	}
	if len(others) == 0 {
		return m, nil
	}
	settings, _ := config.Read(ctx, m, config.Name) // it only gives quantised tensors their type
	dense := cmp.Or(settings.DType(), tensor.Float32)
	e := NewEdit(m)
	var integers [][]*tensor.Tensor
	for i := range m.Header().Tensors {
		t := &m.Header().Tensors[i]
		all := []*tensor.Tensor{t}
		for _, other := range others {
			all = append(all, &other.Header().Tensors[i])
		}
		if !isAveraged(t) {
			e.Keep(t)
			integers = append(integers, all)
			continue
		}
		if values.IsComplex(t) {
			e.Compute(t.Name, array.As(mean(all, shares), t.DType, t.Shape), t.DType, t)
		} else {
			e.Compute(t.Name, mean(all, shares), ResultType(t, dense), t)
		}
		for j, other := range others {
			e.Facts.From[t.Name] = AppendMissing(e.Facts.From[t.Name], Stored(other, all[j+1])...)
		}
	}
	differing, err := whichDiffer(ctx, m.Store(), integers)
	if len(differing) > 0 {
		e.Notes.Addf("integers are not averaged, and the models differ in these, which are those of %s: %s",
			m.Source(), names.Some(differing))
	}
	if err != nil {
		return nil, err
	}
	return e.Model()
}

// ResultType returns the type that arithmetic on t is rounded to: its own, or dense if that is a type of codes.
func ResultType(t *tensor.Tensor, dense tensor.DType) tensor.DType {
	block, _ := t.DType.Block()
	isWideFloat := values.IsFloat(t.DType) && block.Elements == 1 && block.Bytes > 1
	if isWideFloat && !values.IsQuantised(t) {
		return t.DType
	}
	return dense
}

func isAveraged(t *tensor.Tensor) bool {
	return values.IsFloat(t.DType) || values.IsQuantised(t) || values.IsComplex(t)
}

func sharesOf(weights []float64) ([]float64, error) {
	var sum, size float64
	for _, weight := range weights {
		sum += weight
		size += math.Abs(weight)
	}
	if math.Abs(sum) <= size*1e-9 { // 0.1,0.2,-0.3 misses 0 only by rounding
		return nil, fault.Misuse("--weights are divided by their sum, which is 0")
	}
	shares := make([]float64, len(weights))
	for i, weight := range weights {
		shares[i] = weight / sum
	}
	return shares, nil
}

// checkAlike fails unless both have the same names and shapes. Their tensors then stand at the same positions.
func checkAlike(m, other *model.Model) error {
	pairs, missing, extra := names.Match(m.Header().Tensors, other.Header().Tensors)
	var differences []string
	for _, p := range pairs {
		isSameKind := isAveraged(p.A) == isAveraged(p.B) && values.IsComplex(p.A) == values.IsComplex(p.B)
		if !isSameKind || !slices.Equal(p.A.Shape, p.B.Shape) {
			differences = append(differences,
				fmt.Sprintf("has %.200q as %s %v, not %s %v", p.B.Name, p.B.DType, p.B.Shape, p.A.DType, p.A.Shape))
		}
	}
	const maxListed = 3 // of each kind
	count := len(differences) + len(missing) + len(extra)
	differences = differences[:min(len(differences), maxListed)]
	if len(missing) > 0 {
		differences = append(differences, "lacks "+names.Quoted(missing[:min(len(missing), maxListed)], ", "))
	}
	if len(extra) > 0 {
		differences = append(differences, "also has "+names.Quoted(extra[:min(len(extra), maxListed)], ", "))
	}
	if count == 0 {
		return nil
	}
	return fault.Misuse("cannot average %s with %s, which %s (differences in all: %d); --only, "+
		"--drop and --rename apply to both",
		m.Source(), other.Source(), strings.Join(differences, "; "), count)
}

func mean(tensors []*tensor.Tensor, shares []float64) *array.Array {
	var terms []*array.Array
	var factors []float64
	for i, t := range tensors {
		if shares[i] != 0 { // or it would bring its NaNs in
			terms = append(terms, values.Pairs(Exact(t)))
			factors = append(factors, shares[i])
		}
	}
	if values.Pairs(Exact(tensors[0])).DType == tensor.Float64 {
		return weightedSum[float64](terms, factors)
	}
	return weightedSum[float32](terms, factors)
}

func weightedSum[T float32 | float64](terms []*array.Array, factors []float64) *array.Array {
	const chunkSize = 16 << 10 // the sums stay in the processor's cache
	for i := range terms {
		terms[i] = array.Cast(terms[i], tensor.DTypeOf[T]())
	}
	compute := func(ctx context.Context, in array.Readers, dst []T, first int64) error {
		buffer := make([]T, min(len(dst), chunkSize))
		for sums := range slices.Chunk(dst, chunkSize) {
			for i, r := range in {
				term, factor := buffer[:len(sums)], T(factors[i])
				if err := array.Elements(ctx, r, term, first); err != nil {
					return err
				}
				for j, x := range term {
					x = T(x * factor) //nolint:unconvert // the conversion keeps the compiler from fusing
					if i > 0 {
						x += sums[j]
					}
					sums[j] = x
				}
			}
			first += int64(len(sums))
		}
		return nil
	}
	return array.Compute(fmt.Sprint("sum", factors), terms[0].Shape, 1, compute, terms...)
}

// whichDiffer returns the name of each group whose tensors do not all have the first one's bytes.
func whichDiffer(ctx context.Context, store *array.Store, groups [][]*tensor.Tensor) (differing []string, err error) {
	differs := make([]bool, len(groups))
	errs := scan.New(ctx, store, func(int64) {}).Each(len(groups), func(s *scan.Scanner, i int) (err error) {
		for _, other := range groups[i][1:] {
			if err == nil && !differs[i] {
				differs[i], err = bytesDiffer(s, values.Of(groups[i][0]), values.Of(other))
			}
		}
		return err
	})
	for i, group := range groups {
		if differs[i] {
			differing = append(differing, fmt.Sprintf("%.200q", group[0].Name))
		}
	}
	return differing, cmp.Or(errs...)
}

func bytesDiffer(s *scan.Scanner, a, b *array.Array) (bool, error) {
	if cmp.Or(a.Err, b.Err, values.CheckScan(a)) != nil { // what cannot be read in full is not known to differ
		return false, nil
	}
	if a.DType != b.DType {
		return true, nil
	}
	in, err := s.Open(a, b)
	if err != nil {
		return false, err
	}
	defer in.Close()
	unequal, err := scan.Stripes(s, in, 0, func(chunks scan.Chunks[byte]) bool {
		for _, pair := range chunks {
			if !bytes.Equal(pair[0], pair[1]) {
				return true
			}
		}
		return false
	})
	return slices.Contains(unequal, true), err
}
