package diff_test

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"math"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/scan"
	"tensorfs/internal/array/values"
	"tensorfs/internal/cli/report"
	"tensorfs/internal/inspect/diff"
	"tensorfs/internal/model"
	"tensorfs/internal/model/load"
	"tensorfs/internal/test/fixture"
)

func part[T tensor.Number](name string, v ...T) tensor.Part {
	data, _ := binary.Append(nil, binary.LittleEndian, v)
	size := int64(len(data))
	m, err := load.Bytes(fixture.Safetensors(map[string][]byte{"x": data}), load.Options{})
	if err != nil {
		panic(err)
	}
	p := m.Header().Tensors[0].Parts[0]
	return tensor.Part{Name: name, DType: tensor.DTypeOf[T](), Shape: tensor.Shape{int64(len(v))},
		Size: size, Length: size, File: p.File, Offset: p.Offset}
}

func vector[T tensor.Number](v ...T) tensor.Tensor {
	return values.Dense("", new(part("", v...)))
}

func modelOf(t *testing.T, tensors ...tensor.Tensor) *model.Model {
	t.Helper()
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	m, err := load.Bytes(fixture.Safetensors(map[string][]byte{"x": {1}}), load.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = m.Close() })
	return m.Derive(model.Change{Header: &tensor.Model{Tensors: tensors}})
}

func shown(r *diff.Report) report.Diff { return report.Diff{Report: r} }

func run(t *testing.T, a, b tensor.Tensor, tolerance diff.Tolerance) *diff.Report {
	t.Helper()
	r := diff.Run(t.Context(), modelOf(t, a), modelOf(t, b), diff.Options{Tolerance: tolerance})
	var out bytes.Buffer
	if err := shown(r).PrintJSON(&out); err != nil || !json.Valid(out.Bytes()) || r.Failures != nil {
		t.Fatal(err, out.String(), r.Failures)
	}
	return r
}

func TestValues(t *testing.T) {
	nan, inf := math.NaN(), math.Inf(1)
	scalar := func(x float64) tensor.Tensor {
		s := vector(x)
		s.Shape, s.Parts[0].Shape = nil, nil
		return s
	}
	parts := func(layout string, x float64) tensor.Tensor {
		return tensor.Tensor{DType: tensor.Float64, Shape: tensor.Shape{2, 2}, Layout: layout,
			Parts: []tensor.Part{part("values", x), part[uint64]("indices", 1), part[uint64]("indptr", 0, 1, 1)}}
	}
	// Both values lie in the second of two cells, and add up.
	repeated := func(values tensor.Part) tensor.Tensor {
		return tensor.Tensor{DType: values.DType, Shape: tensor.Shape{2}, Layout: tensor.SparseCOO,
			Parts: []tensor.Part{values, part[uint64]("indices", 1, 1)}}
	}
	for name, c := range map[string]struct {
		a, b      tensor.Tensor
		tolerance diff.Tolerance
		want      []float64 // changed, largest error, relative error, cosine
	}{
		"empty":        {a: vector[float32](), b: vector[int8]()},
		"all NaN":      {a: vector(nan, nan), b: vector(-nan, float64(float32(nan)))},
		"zero and inf": {a: vector(0, inf), b: vector(math.Copysign(0, -1), inf)},
		"same integer": {a: vector[int64](1<<62 + 1), b: vector[uint64](1<<62 + 1)},
		"within rtol":  {a: vector(1.0), b: vector(2.0), tolerance: diff.Tolerance{Relative: 0.5}},
		"rtol is of b": {vector(2.0), vector(1.0), diff.Tolerance{Relative: 0.5}, []float64{1, 1, 0.5, 1}},
		"scalar":       {a: scalar(2), b: scalar(-1), want: []float64{1, 3, 1.5, -1}},
		"beside NaN":   {a: vector(3, nan, 4), b: vector(4, nan, 3), want: []float64{2, 1, math.Sqrt2 / 5, 0.96}},
		"new NaN":      {a: vector(3, 1.0, 4), b: vector(4, nan, 3), want: []float64{3, 1, math.Sqrt2 / 5, 0.96}},
		"new inf":      {vector(1.0), vector(inf), diff.Tolerance{Relative: 1}, []float64{1, 0, 0, nan}},
		"huge": {a: vector(3e200, 4e200), b: vector(4e200, 3e200),
			want: []float64{2, 1e200, math.Sqrt2 / 5, 0.96}},
		"tiny": {a: vector(3e-200, 4e-200), b: vector(4e-200, 3e-200),
			want: []float64{2, 1e-200, math.Sqrt2 / 5, 0.96}},
		"uint64":       {a: vector[uint64](1<<64 - 1), b: vector[uint64](1<<64 - 2), want: []float64{1, 1, 0x1p-64, 1}},
		"across signs": {a: vector[int64](1<<63 - 1), b: vector[uint64](1 << 63), want: []float64{1, 1, 0x1p-63, 1}},
		"same bits":    {a: vector[int64](-1), b: vector[uint64](1<<64 - 1), want: []float64{1, 0x1p64, 0x1p64, -1}},
		"int to float": {a: vector[int64](1<<53 + 1), b: vector(0x1p53), want: []float64{1, 1, 0x1p-53, 1}},
		"complex":      {a: vector(3 + 4i), b: vector[float32](3), want: []float64{1, 4, 0.8, 0.6}},
		"sparse": {a: parts(tensor.SparseCSR, 1), b: parts(tensor.SparseCSR, 1+0x1p-40),
			want: []float64{1, 0x1p-40, 0x1p-40, 1}},
		"coo float64": {a: repeated(part("values", 1, 0x1p-40)), b: vector(0, 1+0x1p-40)},
		"coo int64": {a: repeated(part[int64]("values", 1<<62, 1)), b: vector[int64](0, 1<<62),
			want: []float64{1, 1, 0x1p-62, 1}},
		"coo uint64": {a: repeated(part[uint64]("values", 1<<63, 1)), b: vector[uint64](0, 1<<63+1)},
		"coo wraps":  {a: repeated(part[int8]("values", 127, 1)), b: vector[int8](0, -128)},
		"no values":  {a: parts("other", 1), b: parts("other", -1), want: []float64{1, nan, nan, nan}},
	} {
		t.Run(name, func(t *testing.T) {
			var got []float64
			for _, x := range run(t, c.a, c.b, c.tolerance).Changed {
				got = append(got, float64(x.Changed), x.MaxAbsError, x.RelativeError, x.Cosine)
			}
			ok := len(got) == len(c.want)
			for i := 0; ok && i < len(got); i++ {
				ok = cmp.Compare(got[i], c.want[i]) == 0 || math.Abs(got[i]/c.want[i]-1) < 1e-12
			}
			if !ok {
				t.Errorf("got %v, want %v", got, c.want)
			}
		})
	}
}

func TestLongTensorOnAnyNumberOfCores(t *testing.T) {
	a, b := make([]float32, 2*scan.MinStripe+5), make([]float32, 2*scan.MinStripe+5)
	var aa, bb, ab, dd float64
	for i := range a {
		a[i], b[i] = float32(i%97), float32(i%97+i/scan.MinStripe)
		x, y := float64(a[i]), float64(b[i])
		aa, bb, ab, dd = aa+x*x, bb+y*y, ab+x*y, dd+(x-y)*(x-y)
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	one := run(t, vector(a...), vector(b...), diff.Tolerance{}).Changed
	runtime.GOMAXPROCS(5)
	if many := run(t, vector(a...), vector(b...), diff.Tolerance{}).Changed; !reflect.DeepEqual(one, many) {
		t.Errorf("%v on one core, %v on five", one, many)
	}
	c := one[0]
	if c.Changed != scan.MinStripe+5 || c.MaxAbsError != 2 ||
		math.Abs(c.RelativeError-math.Sqrt(dd/aa)) > 1e-12 || math.Abs(c.Cosine-ab/math.Sqrt(aa*bb)) > 1e-12 {
		t.Errorf("got %+v", c)
	}
}

func TestNewNaNIsCountedAndComesFirst(t *testing.T) {
	nan := math.NaN()
	r := run(t, vector(1, nan, 2, nan, 5), vector(nan, nan, math.Inf(-1), 0, 5), diff.Tolerance{})
	r.Changed = append([]diff.Change{{Name: "far", Changed: 1, RelativeError: 9,
		TypesA: []tensor.DType{"int8"}, TypesB: []tensor.DType{"q4_0"}}}, r.Changed...)
	slices.SortFunc(r.Changed, diff.WorstFirst)
	var table, document bytes.Buffer
	if err := errors.Join(shown(r).Print(&table, 0), shown(r).PrintJSON(&document)); err != nil {
		t.Fatal(err)
	}
	const want = "CHANGED MAX ABS RELATIVE COSINE NAN/INF DTYPE NAME 60.0% 0 0 1.000000 3 float64 <0.1% 0 9 " +
		"0.000000 0 int8 -> q4_0 far"
	got := strings.Join(strings.Fields(table.String()), " ")
	if !strings.HasPrefix(got, want) ||
		!strings.Contains(document.String(), `"nonfinite": 3`) {
		t.Errorf("got %s\n%s", got, &document)
	}
}
