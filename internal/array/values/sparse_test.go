package values

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"tensorfs/cache"
	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/extsort"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/test/sourcetest"
)

var tinySort = extsort.Limits{Run: 5, FanIn: 3}

// sparsePart is a part of int64 or float32 elements.
type sparsePart struct {
	name     string
	elements any
	shape    tensor.Shape
}

func indexPart(name string, shape tensor.Shape, elements ...int64) sparsePart {
	return sparsePart{name, elements, shape}
}

func zeroValues(shape ...int64) sparsePart {
	return sparsePart{"values", make([]float32, product(shape)), shape}
}

func sparseTensor(t testing.TB, layout string, shape tensor.Shape, parts ...sparsePart) *tensor.Tensor {
	t.Helper()
	made := &tensor.Tensor{DType: tensor.Float32, Layout: layout, Shape: shape}
	for _, part := range parts {
		data, _ := binary.Append(nil, binary.LittleEndian, part.elements)
		file := sourcetest.Open(t, fixture.Write(t, data, t.TempDir(), "sparse.bin"), false)
		dtype := tensor.Float32
		if _, isIndex := part.elements.([]int64); isIndex {
			dtype = tensor.Int64
		}
		made.Parts = append(made.Parts, tensor.Part{
			Name: part.name, DType: dtype, Shape: part.shape, Size: file.Size(), File: file, Length: file.Size(),
		})
	}
	return made
}

func openSparse(c *cache.Cache, t *tensor.Tensor, limits extsort.Limits) (floats, error) {
	sortLimits = limits
	return openFloats(array.NewStore(c, true, false), t)
}

func sparseWindow(
	t testing.TB, c *cache.Cache, made *tensor.Tensor, limits extsort.Limits, first, count int64,
) []float32 {
	t.Helper()
	r, err := openSparse(c, made, limits)
	if err != nil {
		t.Fatalf("%s %s %v: %v", made.Name, made.Layout, made.Shape, err)
	}
	defer r.Close()
	got := slices.Repeat([]float32{-99}, int(count))
	if err := r.Read(got, first); err != nil {
		t.Fatal(err)
	}
	return got
}

// randomSparse returns a tensor with unsorted and repeated entries, and what adding them up one by one gives.
func randomSparse(t testing.TB, random *rand.Rand, layout string) (*tensor.Tensor, []float32) {
	upTo := func(n int64) int64 { return 1 + random.Int64N(n) }
	batches, block, storedBlock := upTo(3), tensor.Shape{1, 1}, tensor.Shape{}
	if strings.HasPrefix(layout, "sparse_b") {
		block = tensor.Shape{upTo(3), upTo(3)}
		storedBlock = block
	}
	grid, depth, count := [2]int64{upTo(5), upTo(5)}, []int64{1, 1, 3, 16, 40}[random.IntN(5)], random.Int64N(20)
	shape := tensor.Shape{batches, grid[0] * block[0], grid[1] * block[1], depth}
	major := 0
	if strings.HasSuffix(layout, "c") {
		major = 1
	}
	dense := make([]float32, product(shape))
	var values []float32
	var indptr, indices []int64
	var coords [3][]int64
	for batch := range batches {
		cells := make([][2]int64, count)
		for i := range cells {
			cells[i] = [2]int64{random.Int64N(grid[0]), random.Int64N(grid[1])}
		}
		if layout != tensor.SparseCOO {
			slices.SortStableFunc(cells, func(a, b [2]int64) int { return int(a[major] - b[major]) })
			for line := range grid[major] + 1 {
				byLine := func(c [2]int64, line int64) int { return int(c[major] - line) }
				start, _ := slices.BinarySearchFunc(cells, line, byLine)
				indptr = append(indptr, int64(start))
			}
		}
		for _, cell := range cells {
			indices = append(indices, cell[1-major])
			coords = [3][]int64{append(coords[0], batch), append(coords[1], cell[0]), append(coords[2], cell[1])}
			for i := range block[0] * block[1] * depth {
				row, column := cell[0]*block[0]+i/depth/block[1], cell[1]*block[1]+i/depth%block[1]
				values = append(values, float32(random.NormFloat64()))
				dense[((batch*shape[1]+row)*shape[2]+column)*depth+i%depth] += values[len(values)-1]
			}
		}
	}
	if layout == tensor.SparseCOO {
		return sparseTensor(t, layout, shape, sparsePart{"values", values, tensor.Shape{batches * count, depth}},
			indexPart("coords", tensor.Shape{3, batches * count}, slices.Concat(coords[:]...)...)), dense
	}
	return sparseTensor(t, layout, shape,
		sparsePart{"values", values, slices.Concat(tensor.Shape{batches, count}, storedBlock, tensor.Shape{depth})},
		indexPart("indices", tensor.Shape{batches, count}, indices...),
		indexPart("indptr", tensor.Shape{batches, grid[major] + 1}, indptr...)), dense
}

func TestSparseWindowsMatchASimpleDensifier(t *testing.T) {
	random, c := rand.New(rand.NewPCG(5, 0)), fixture.Cache(t, 0)
	for round := range 200 {
		layout := "sparse_" + []string{"coo", "csr", "csc", "bsr", "bsc"}[round%5]
		limits := []extsort.Limits{extsort.Default, tinySort}[round%2]
		made, dense := randomSparse(t, random, layout)
		first, end := int64(0), int64(len(dense))
		for range 8 {
			if got := sparseWindow(t, c, made, limits, first, end-first); !slices.Equal(got, dense[first:end]) {
				t.Fatalf("round %d, %s %v, from %d: got %v, want %v",
					round, layout, made.Shape, first, got, dense[first:end])
			}
			first = random.Int64N(int64(len(dense)))
			end = first + random.Int64N(int64(len(dense))-first+1)
		}
	}
}

func TestSparseRowsLongerThanAWindow(t *testing.T) {
	const width = 150_001
	values, want := make([]float32, 3*width), make([]float32, 3*width)
	rows := []int64{2, 0, 2}
	for i := range values {
		values[i] = float32(i)
		want[int(rows[i/width])*width+i%width] += values[i]
	}
	made := sparseTensor(t, tensor.SparseCOO, tensor.Shape{3, width},
		sparsePart{"values", values, tensor.Shape{3, width}}, indexPart("coords", tensor.Shape{1, 3}, rows...))
	if got := sparseWindow(t, fixture.Cache(t, 0), made, extsort.Default, 7, 3*width-7); !slices.Equal(got, want[7:]) {
		t.Error("wrong values")
	}
}

func TestSparseCachesOnlyItsIndex(t *testing.T) {
	const side, middle = 1 << 20, 1 << 39 // 4 TiB as float32
	for _, c := range []struct {
		positions []int64
		want      []float32
		fills     int64
	}{
		{[]int64{0, 1, 2, 3, middle, middle + 2, side*side - 1}, []float32{0, 5, 0, 6}, 1},
		{[]int64{middle + 2, 1, middle, 3, side*side - 1, 0, middle}, []float32{0, 10, 0, 1}, 2},
	} {
		made := sparseTensor(t, tensor.SparseCOO, tensor.Shape{side, side},
			sparsePart{"values", []float32{1, 2, 3, 4, 5, 6, 7}, tensor.Shape{7}},
			indexPart("indices", tensor.Shape{7}, c.positions...))
		kept := fixture.Cache(t, 0)
		for range 2 {
			got, stats := sparseWindow(t, kept, made, tinySort, middle-1, 4), kept.Stats()
			if !slices.Equal(got, c.want) || stats.Misses != c.fills ||
				stats.BytesWritten != c.fills*7*extsort.PairSize {
				t.Errorf("%v: got %v with %+v", c.positions, got, stats)
			}
		}
	}
}

func TestSparseTensorsThatSharePartsKeepTheirOwnIndex(t *testing.T) {
	made := sparseTensor(t, tensor.SparseCSR, tensor.Shape{2, 2}, sparsePart{"values", []float32{7}, tensor.Shape{1}},
		indexPart("indices", tensor.Shape{1}, 0), indexPart("indptr", tensor.Shape{3}, 0, 0, 1))
	kept := fixture.Cache(t, 0)
	for _, c := range []struct {
		layout            string
		columns, position int64
	}{{"sparse_csr", 2, 2}, {"sparse_csr", 3, 3}, {"sparse_csc", 2, 1}} {
		made.Layout, made.Shape = c.layout, tensor.Shape{2, c.columns}
		if got := sparseWindow(t, kept, made, tinySort, c.position, 1); got[0] != 7 {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestSparseRefusals(t *testing.T) {
	type shape = tensor.Shape
	csr := func(column int64, indptr ...int64) []sparsePart {
		return []sparsePart{
			zeroValues(2),
			indexPart("indices", shape{2}, 0, column),
			indexPart("indptr", shape{int64(len(indptr))}, indptr...),
		}
	}
	coo := func(values int64, name string, of shape, indices ...int64) []sparsePart {
		return []sparsePart{zeroValues(values), indexPart(name, of, indices...)}
	}
	for _, c := range []struct {
		layout string
		parts  []sparsePart
		kind   error
		says   string
	}{
		{"coo", coo(2, "coords", shape{2, 2}, 0, 1, 0, 3), tensor.ErrCorrupt,
			"sparse.bin: element 3 of coords is 3, outside an axis of size 3"},
		{"coo", coo(2, "coords", shape{2, 2}, 0, -1, 0, 0), tensor.ErrCorrupt, "element 1 of coords is -1"},
		{"coo", coo(2, "indices", shape{2, 2}, 0, 2, 2, 0), tensor.ErrCorrupt, "element 2 of indices is 2"},
		{"coo", coo(7, "indices", shape{7}, 5, 4, 3, 2, 1, 0, 6), tensor.ErrCorrupt, "element 6 of indices is 6"},
		{"csr", csr(3, 0, 1, 2), tensor.ErrCorrupt, "element 1 of indices is 3"},
		{"csc", csr(2, 0, 1, 2, 2), tensor.ErrCorrupt, "element 1 of indices is 2"},
		{"csr", csr(0, 1, 1, 2), tensor.ErrCorrupt, "element 0 of indptr is 1"},
		{"csr", csr(0, 0, 3, 2), tensor.ErrCorrupt, "element 1 of indptr is 3"},
		{"csr", csr(0, 0, 1, 1), tensor.ErrCorrupt, "element 2 of indptr is 1"},
		{"csc", csr(0, 0, 2, 1, 2), tensor.ErrCorrupt, "element 2 of indptr is 1"},
		{"csr", csr(0, 0, 2), tensor.ErrMalformed, `"indptr" is [2]`},
		{"csr", csr(0)[:2], tensor.ErrMalformed, `needs the part "indptr"`},
		{"bsr", csr(0, 0, 1, 2), tensor.ErrMalformed, `"values" is [2]`},
		{"bsr", append(csr(0, 0, 2)[1:], zeroValues(2, 2, 2)), tensor.ErrMalformed, "[2, 2, 2]"},
		{"bsr", append(csr(0, 0, 2)[1:], zeroValues(2, 0, 1)), tensor.ErrMalformed, "[2, 0, 1]"},
		{"coo", coo(3, "coords", shape{2, 1}, 0, 0), tensor.ErrMalformed, `"values" is [3]`},
		{"coo", coo(1, "coords", shape{3, 1}, 0, 0, 0), tensor.ErrMalformed, `"coords" is [3, 1]`},
		{"coo", []sparsePart{zeroValues(1), {"coords", []float32{0, 0}, shape{2, 1}}},
			tensor.ErrUnsupported, "as integers"},
	} {
		made := sparseTensor(t, "sparse_"+c.layout, shape{2, 3}, c.parts...)
		_, err := openSparse(fixture.Cache(t, 0), made, tinySort)
		if !errors.Is(err, c.kind) || !strings.Contains(fmt.Sprint(err), c.says) {
			t.Errorf("%s: got %v, want %v with %q", c.layout, err, c.kind, c.says)
		}
	}
}
