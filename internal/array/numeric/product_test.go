package numeric

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func normals(random *rand.Rand, count int) []float32 {
	values := make([]float32, count)
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	return values
}

func TestProductIsTheSameInAnyRanges(t *testing.T) {
	bothWays(t, func(t *testing.T, random *rand.Rand) {
		for _, columns := range []int{1, 27, 64, 65, 128, 200} {
			rows, rank, scale := 9, 1+random.IntN(20), float32(0.7)
			got, left, right := normals(random, rows*columns), normals(random, rows*rank), normals(random, rank*columns)
			want, product := slices.Clone(got), NewProduct(rank, columns, scale)
			for i := range want {
				var sum float32
				for k := range rank {
					sum += float32(left[i/columns*rank+k] * right[k*columns+i%columns])
				}
				want[i] += float32(sum * scale)
			}
			for k := range rank {
				product.SetRight(k, right[k*columns:])
			}
			for start := 0; start < len(got); {
				end := min(start+1+random.IntN(4*columns), len(got))
				product.Add(got[start:end], start%columns, left[start/columns*rank:((end-1)/columns+1)*rank])
				start = end
			}
			if !slices.Equal(got, want) {
				t.Errorf("%d columns at rank %d differ", columns, rank)
			}
		}
	})
}

func BenchmarkProduct(b *testing.B) {
	const rank, columns, rows = 16, 8192, 4
	random := rand.New(rand.NewPCG(1, 2))
	dst, left := normals(random, rows*columns), normals(random, rows*rank)
	product := NewProduct[float32](rank, columns, 2)
	b.SetBytes(int64(4 * len(dst)))
	for b.Loop() {
		product.Add(dst, 0, left)
	}
}
