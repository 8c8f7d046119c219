package tensor

import (
	"errors"
	"math"
	"testing"
)

func TestSize(t *testing.T) {
	for _, c := range []struct {
		dtype DType
		shape Shape
		want  int64 // -1 if there is none
	}{
		{Float32, nil, 4},
		{BFloat16, Shape{2, 3}, 12},
		{Float64, Shape{math.MaxInt64, 0, 7}, 0},
		{Int4, Shape{3}, 2},
		{Uint2, Shape{5}, 2},
		{Float6E2M3FN, Shape{5}, 4},
		{Float6E3M2FN, Shape{7}, 6},
		{"q4_k", Shape{2, 512}, 576},
		{Int16, Shape{1 << 62}, -1},
		{Uint8, Shape{1 << 32, 1 << 32}, -1},
		{Uint8, Shape{-1, 0}, -1},
		{Unknown("float32"), Shape{1}, -1},
	} {
		if got, ok := c.dtype.Size(c.shape); ok != (c.want >= 0) || ok && got != c.want {
			t.Errorf("%s %v: got %d, %t; want %d", c.dtype, c.shape, got, ok, c.want)
		}
	}
}

func TestParseDType(t *testing.T) {
	for name, want := range map[string]DType{"BFloat16": BFloat16, "Q4_K": "q4_k", "float": "", "": ""} {
		if got, err := ParseDType(name); got != want || errors.Is(err, ErrUnsupported) != (want == "") {
			t.Errorf("%q: got %q, %v", name, got, err)
		}
	}
}
