package listing

import (
	"context"
	"errors"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/model"
)

func TestCodesCountAsTheirWeights(t *testing.T) {
	tensors := []tensor.Tensor{dense("a.codes", 8, 1), dense("a.scales", 2), dense("b.codes", 3), dense("c.bias", 4)}
	codes := func(values *array.Array) model.Code {
		return model.Code{Values: func(context.Context) *array.Array { return values }}
	}
	facts := &model.Facts{Codes: map[string]model.Code{
		"a.codes": codes(array.Constant(0.0, tensor.Shape{4, 8})), "a.scales": {},
		"b.codes": codes(array.Failed(errors.New("no shape"))),
	}}
	listed := func(picked ...int) string {
		var out strings.Builder
		ties := tieMap{}.of(tensors)
		weights, failure := FindWeights(t.Context(), facts, tensors, picked)
		if err := errors.Join(Print(&out, &tensor.Model{Tensors: tensors}, picked, ties, weights, 0),
			PrintGroups(&out, Groups(tensors, picked, ties, weights, 1),
				Sum(tensors, picked, ties, weights))); err != nil {
			t.Fatal(err)
		}
		if failure != nil {
			out.WriteString(failure.Error())
		}
		return strings.Join(strings.Fields(out.String()), " ")
	}
	want := func(got string, parts ...string) {
		t.Helper()
		for _, part := range parts {
			if !strings.Contains(got, part) {
				t.Errorf("%s\nlacks %s", got, part)
			}
		}
	}
	want(listed(0, 1, 3), "16 B codes of [4, 8]", "4 B companion", "8 B raw", "3 tensors, 36 parameters",
		"a 2 32 88.9%")
	want(listed(0, 2), "an unknown number of parameters", "a 1 32 - ", "b 1 unknown - ", `"b.codes": no shape`)
	facts.Incomplete = true
	want(listed(0, 3), "an unknown number of parameters", "c 1 unknown - ")
}
