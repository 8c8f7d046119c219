package listing

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/model"
	"tensorfs/internal/names"
)

type tieMap map[int]int

func (m tieMap) of(tensors []tensor.Tensor) model.Ties {
	ties := make(model.Ties, len(tensors))
	for i := range ties {
		ties[i] = uint32(i)
	}
	for i, first := range m {
		ties[i] = uint32(first)
	}
	return ties
}

func dense(name string, shape ...int64) tensor.Tensor {
	size, _ := tensor.BFloat16.Size(shape)
	part := tensor.Part{DType: tensor.BFloat16, Shape: shape, Size: size}
	return tensor.Tensor{Name: name, DType: part.DType, Shape: shape, Layout: tensor.Dense, Parts: []tensor.Part{part}}
}

func printed(t *testing.T, model *tensor.Model, ties tieMap, columns int) string {
	t.Helper()
	var out strings.Builder
	picked, _ := names.Select(model.Tensors, nil)
	if err := Print(&out, model, picked, ties.of(model.Tensors), Weights{}, columns); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestSumCountsTiesOnce(t *testing.T) {
	tensors := []tensor.Tensor{dense("a", 100), dense("b", 100), dense("c", 100), dense("d")}
	for want, picked := range map[string][]int{
		"2 tensors (and 2 tied names), 101 parameters, 202 B": {2, 1, 0, 3},
		"1 tensor (and 1 tied name), 100 parameters, 200 B":   {1, 2},
		"1 tensor, 100 parameters, 200 B":                     {2},
		"0 tensors, 0 parameters, 0 B":                        nil,
	} {
		if got := Sum(tensors, picked, tieMap{1: 0, 2: 0}.of(tensors), Weights{}).String(); got != want {
			t.Errorf("%v sums to %q, want %q", picked, got, want)
		}
	}
}

func TestSumPastInt64(t *testing.T) {
	huge := tensor.Tensor{Shape: tensor.Shape{1 << 62}}
	got := Sum([]tensor.Tensor{huge, huge}, []int{0, 1}, model.Ties{0, 1}, Weights{}).String()
	if !strings.Contains(got, "9,223,372,036,854,775,808 parameters") {
		t.Error(got)
	}
}

func TestPrintShowsPartsTiesAndErrors(t *testing.T) {
	broken, sparse := dense("e\x1b", 1), dense("s", 9, 9)
	broken.Parts[0].Err = errors.New("unknown\nencoding")
	sparse.Layout = tensor.SparseCOO
	sparse.Parts = []tensor.Part{{Name: "values", DType: tensor.BFloat16, Shape: tensor.Shape{3}, Size: 6}}
	model := &tensor.Model{Format: "zt", Version: "1.2.0", Metadata: map[string]any{"k": nil, "m": map[string]any{}},
		Tensors: []tensor.Tensor{dense("a", 2), dense("b", 2), broken, sparse}}
	const want = `format: zt 1.2.0
metadata: k=null, m={...}

NAME       DTYPE     SHAPE   SIZE  ENCODING
a          bfloat16  [2]      4 B  raw
b          bfloat16  [2]      4 B  raw
  ^ tied to a
e\x1b      bfloat16  [1]      2 B  -
  ^ error: unknown\nencoding
s          bfloat16  [9, 9]   6 B  sparse_coo
  /values  bfloat16  [3]      6 B  raw

3 tensors (and 1 tied name), 84 parameters, 12 B
`
	if got := printed(t, model, tieMap{1: 0}, 80); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestNarrowTableFitsAndLosesNoName(t *testing.T) {
	names := []string{
		"lm_head.weight",
		"model.layers.2.mlp.up.weight",
		"model.layers.2.post_attention_layernorm.weight",
		"model.layers.10.block_sparse_moe.shared_expert.gate_proj.weight",
		"model.norm.weight",
	}
	model := &tensor.Model{Format: "zt", Version: strings.Repeat("9", 999), Metadata: map[string]any{}}
	for i := range 1000 {
		model.Metadata[fmt.Sprint(i, strings.Repeat("k", 99))] = strings.Repeat("v\n", 999)
	}
	for _, name := range names {
		model.Tensors = append(model.Tensors, dense(name, 128256, 4096))
	}
	var heading string
	var got []string
	for line := range strings.SplitSeq(printed(t, model, tieMap{}, 80), "\n") {
		if len(line) > 80 {
			t.Errorf("too wide: %q", line)
		}
		switch {
		case !strings.HasSuffix(line, " raw"):
			heading = line
		case strings.HasPrefix(line, indent):
			got = append(got, heading+strings.Fields(line)[0])
		default:
			got = append(got, strings.Fields(line)[0])
		}
	}
	if !slices.Equal(got, names) {
		t.Errorf("the table spells %q", got)
	}
}
