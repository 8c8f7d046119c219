package model

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"tensorfs/formats/tensor"
)

func TestSortByNameIsStable(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var got []tensor.Tensor
		for i, name := range rapid.SliceOf(rapid.StringMatching("[ab]{0,2}")).Draw(t, "names") {
			got = append(got, tensor.Tensor{Name: name, Shape: tensor.Shape{int64(i)}})
		}
		want := slices.Clone(got)
		slices.SortStableFunc(want, func(a, b tensor.Tensor) int { return strings.Compare(a.Name, b.Name) })
		sortByName(got)
		if !slices.EqualFunc(got, want, func(a, b tensor.Tensor) bool { return a.Shape[0] == b.Shape[0] }) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}
