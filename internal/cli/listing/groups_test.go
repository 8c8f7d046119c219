package listing

import (
	"fmt"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/names"
)

func TestGroups(t *testing.T) {
	tensors := []tensor.Tensor{dense("wte.w", 60), dense("head.w", 60), dense("h.10.a", 10),
		dense("h.2/a", 20), dense("h.2.b", 10)}
	ties := tieMap{1: 0}.of(tensors)
	for _, c := range []struct {
		glob  string
		depth int
		want  string
	}{
		{"*", 1, "h 3 40 80;head 0 0 0;wte 1 60 120;"},
		{"h*", 2, "h.2 2 30 60;h.10 1 10 20;head.w 1 60 120;"},
		{"*a", 9, "h.2/a 1 20 40;h.10.a 1 10 20;"},
	} {
		picked, _ := names.Select(tensors, []string{c.glob})
		var got strings.Builder
		for _, g := range Groups(tensors, picked, ties, Weights{}, c.depth) {
			fmt.Fprintf(&got, "%s %d %v %v;", g.Prefix, g.Tensors, g.Parameters, g.Bytes)
		}
		if got.String() != c.want {
			t.Errorf("%q at depth %d gives %s, want %s", c.glob, c.depth, &got, c.want)
		}
	}
}
