package stats

import (
	"encoding/binary"
	"fmt"
	"math"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/scan"
	"tensorfs/internal/model/load"
	"tensorfs/internal/test/fixture"
)

func TestRowsMatchClosedForms(t *testing.T) {
	const n = 2*scan.MinStripe + 2
	halves, offset := make([]uint16, n), make([]float64, n)
	for i := range n {
		halves[i], offset[i] = 0x4000*uint16(i%2), 1e9+float64(i%2) // bfloat16 0 and 2
	}
	halves[scan.MinStripe+1], halves[n-2] = 0x7f80, 0x7fc0
	for _, c := range []struct {
		dtype tensor.DType
		shape tensor.Shape
		data  any
		want  string // min, max, mean, std, zeros, NaN, Inf, first
	}{
		{tensor.Float32, tensor.Shape{0, 3}, []float32{}, "<nil> <nil> - 0 0 0 []"},
		{tensor.Float32, nil, []float32{2.5}, "2.5 2.5 2.5 0 0 0 0 []"},
		{tensor.Float64, tensor.Shape{2}, []float64{math.NaN(), math.NaN()}, "<nil> <nil> - 0 2 0 [0]"},
		{tensor.Float64, tensor.Shape{2}, []float64{-1.7e308, 1.7e308}, "-1.7e+308 1.7e+308 0 1.7e+308 0 0 0 []"},
		{tensor.Int64, tensor.Shape{2}, []int64{1 << 62, 1<<62 + 1},
			"4611686018427387904 4611686018427387905 4.6116860184e+18 0.5 0 0 0 []"},
		{tensor.Uint64, tensor.Shape{2}, []uint64{0, 1<<64 - 1},
			"0 18446744073709551615 9.2233720369e+18 9.2233720369e+18 1 0 0 []"},
		{tensor.Complex64, tensor.Shape{1}, []float32{1, 3}, "1 3 2 1 0 0 0 []"},
		{tensor.Float64, tensor.Shape{n}, offset, "1e+09 1.000000001e+09 1000000000.5 0.5 0 0 0 []"},
		{tensor.BFloat16, tensor.Shape{n / 2, 2}, halves, "0 2 1 1 2097152 1 1 [1048576 1]"},
	} {
		data, _ := binary.Append(nil, binary.LittleEndian, c.data)
		m, err := load.Open(t.Context(), fixture.Write(t, fixture.Safetensors(map[string][]byte{"w": data}),
			t.TempDir(), "m.safetensors"), load.Options{})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = m.Close() })
		part := m.Header().Tensors[0].Parts[0]
		part.DType, part.Shape = c.dtype, c.shape
		subject := &tensor.Tensor{DType: c.dtype, Shape: c.shape, Layout: tensor.Dense, Parts: []tensor.Part{part}}
		report := Run(t.Context(), m, []*tensor.Tensor{subject}, nil)
		if len(report.Rows) != 1 {
			t.Fatalf("%s %v: %+v", c.dtype, c.shape, report)
		}
		r, moments := report.Rows[0], "-"
		if r.Mean != nil {
			moments = fmt.Sprintf("%.11g %.11g", *r.Mean, *r.Std)
		}
		if got := fmt.Sprintf("%v %v %s %d %d %d %v",
			r.Min, r.Max, moments, r.Zeros, r.NaN, r.Inf, r.FirstNonFinite); got != c.want {
			t.Errorf("%s %v gives %s, want %s", c.dtype, c.shape, got, c.want)
		}
	}
}
