package values

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/extsort"
	"tensorfs/internal/array/numeric"
	"tensorfs/internal/content"
)

// IsInteger reports whether [OpenInt64] takes t.
func IsInteger(t *tensor.Tensor) bool {
	if IsSparse(t) {
		part, err := find(t, "values")
		_, adds := integerBits[t.DType]
		return err == nil && adds && part.DType == t.DType
	}
	return t.Layout == tensor.Dense && numeric.Int64(t.DType) != nil
}

// IsSparse reports whether t has a sparse layout that can be filled out.
func IsSparse(t *tensor.Tensor) bool {
	return strings.HasPrefix(t.Layout, "sparse_") && layouts[t.Layout] != nil
}

func openSparseAs[Out output](store *content.Store, t *tensor.Tensor) (Reader[Out], error) {
	if err := Check(t); err != nil {
		return nil, err
	}
	open, err := planSparseAs[Out](t, extsort.Default)
	if err != nil {
		return nil, err
	}
	return open(store)
}

// OpenInt64 returns the elements of a tensor of integers. A uint64 keeps its bits.
func OpenInt64(store *content.Store, t *tensor.Tensor) (Reader[int64], error) {
	if IsSparse(t) {
		return openSparseAs[int64](store, t)
	}
	open, err := planInt64(&t.Parts[0])
	if err = cmp.Or(t.Err(), err); err != nil {
		return nil, err
	}
	return open(store)
}

// OpenFloat64 is [Open] without the rounding of wide elements to float32.
func OpenFloat64(store *content.Store, t *tensor.Tensor) (Reader[float64], error) {
	if IsSparse(t) {
		return openSparseAs[float64](store, t)
	}
	if err := Check(t); err != nil {
		return nil, err
	}
	if t.Layout != tensor.Dense {
		narrow, err := Open(store, t)
		return widened{narrow}, err
	}
	open, err := planFloat64(&t.Parts[0])
	if err != nil {
		return nil, err
	}
	return open(store)
}

type widened struct{ Reader[float32] }

var narrowPieces = sync.Pool{New: func() any { return new([16 << 10]float32) }}

func (r widened) Read(dst []float64, first int64) error {
	piece := narrowPieces.Get().(*[16 << 10]float32)
	defer narrowPieces.Put(piece)
	for into := range slices.Chunk(dst, len(piece)) {
		if err := r.Reader.Read(piece[:len(into)], first); err != nil {
			return err
		}
		for i := range into {
			into[i] = float64(piece[i])
		}
		first += int64(len(into))
	}
	return nil
}

var halves = map[tensor.DType]tensor.DType{tensor.Complex64: tensor.Float32, tensor.Complex128: tensor.Float64}

// Pairs returns a dense complex tensor as a real one, whose last axis holds the
// real and the imaginary part. It returns any other tensor as it is.
func Pairs(t *tensor.Tensor) *tensor.Tensor {
	half, isComplex := halves[t.DType]
	if !isComplex || t.Layout != tensor.Dense {
		return t
	}
	pairs, part := *t, t.Parts[0]
	part.DType, part.Shape = half, append(slices.Clone(t.Shape), 2)
	pairs.DType, pairs.Shape, pairs.Parts = half, part.Shape, []tensor.Part{part}
	return &pairs
}
