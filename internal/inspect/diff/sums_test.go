package diff_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/cli/heatmap"
	"tensorfs/internal/cli/report"
	"tensorfs/internal/inspect/diff"
	"tensorfs/internal/model"
)

func named(name string, v ...float32) tensor.Tensor {
	t := vector(v...)
	t.Name = name
	return t
}

// printed returns both forms of a report, with single spaces.
func printed(t *testing.T, d report.Diff) (text, json string) {
	t.Helper()
	var a, b strings.Builder
	if d.Print(&a, 0) != nil || d.PrintJSON(&b) != nil {
		t.Fatal("cannot print")
	}
	return strings.Join(strings.Fields(a.String()), " "), strings.Join(strings.Fields(b.String()), " ")
}

func wantAll(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("%s\nlacks %s", got, want)
		}
	}
}

func TestGroupsMeasureTensorsAsOne(t *testing.T) {
	a := modelOf(t, named("l.0.a", 3), named("l.0.b", 4), named("l.0.same", 12, 0), named("l.1.a", 1),
		named("l.2.same", 5), named("l.3.a", 100))
	b := modelOf(t, named("l.0.a", 6), named("l.0.b", 0), named("l.0.same", 12, 0), named("l.1.a", 2),
		named("l.2.same", 5), named("l.3.a", 101))
	r := diff.Run(t.Context(), a, b, diff.Options{Depth: 2})
	// The mean of l.0's ratios would be 2/3, and without its equal tensor it would be 1.
	g := r.Groups[1]
	if len(r.Groups) != 3 || g.Name != "l.0" || g.Tensors != 3 || g.Share != 0.5 ||
		g.MaxAbsError != 4 ||
		math.Abs(g.RelativeError-5.0/13) > 1e-15 || math.Abs(g.Cosine-162/13.0/math.Sqrt(180)) > 1e-15 {
		t.Errorf("got %+v", r.Groups)
	}
	text, json := printed(t, report.Diff{Report: r, Top: 2})
	wantAll(t, text, "PREFIX 100.0% 1 1 1.000000 float32 l.1 50.0% 4 0.385 0.928828 float32 l.0 ... "+
		"and 1 more Tensors: 4 changed, 2 same")
	wantAll(t, json, `"groups": [ { "prefix": "l.1", "tensors": 1, "changed": 1,`, `"dtype_b": "float32"`)
	if strings.Contains(json, "l.3") || strings.Count(json, `"name"`) != 2 {
		t.Errorf("--top 2 gives %s", json)
	}
}

func TestRetypedAreCounted(t *testing.T) {
	var a, b []tensor.Tensor
	for i := range 5 {
		wide := vector(1.0)
		if i == 0 {
			wide = vector[int8](1)
		}
		wide.Name = fmt.Sprint("w", i)
		a, b = append(a, named(wide.Name, 1)), append(b, wide)
	}
	const want = "Retyped: float32 -> int8: 1 tensor (w0) float32 -> float64: 4 tensors Tensors: 5 retyped, 0 same"
	r := diff.Run(t.Context(), modelOf(t, a...), modelOf(t, b...), diff.Options{})
	if text, _ := printed(t, shown(r)); text != want {
		t.Errorf("got %s", text)
	}
}

func TestPackedCodesCountBytes(t *testing.T) {
	facts := &model.Facts{Scheme: "nf4", Codes: map[string]model.Code{"l.w": {Packed: true}}}
	a := modelOf(t, named("l.w", 0), named("l.scale", 1)).Derive(model.Change{Facts: facts})
	b := modelOf(t, named("l.w", math.Float32frombits(0x7fc00000)), named("l.scale", 2))
	r := diff.Run(t.Context(), a, b, diff.Options{Depth: 1})
	c, g := r.Changed[0], r.Groups[0]
	if c.Name != "l.w" || c.Changed != 2 || c.NonFinite != 0 ||
		!math.IsNaN(c.RelativeError) || !math.IsNaN(g.RelativeError) {
		t.Errorf("got %+v in %+v", c, g)
	}
	wantAll(t, strings.Join(shown(r).Chart("").Heading, "\n"), "codes of nf4")
}

func TestChartPlacesTensors(t *testing.T) {
	side := func(x, y, z float32) *model.Model {
		return modelOf(t, named("m.h.2.q.weight", x), named("m.h.10.q.weight", 1), named("head.weight", y),
			named("m.h.10.experts.0.up.weight", z), named("m.h.10.experts.1.up.weight", 4))
	}
	r := diff.Run(t.Context(), side(2, 1, 3), side(3, float32(math.NaN()), 4), diff.Options{KeepSums: true})
	chart := shown(r).Chart("")
	got := fmt.Sprintln(chart.Corner, chart.Columns)
	for _, block := range chart.Blocks {
		for _, row := range block {
			got += row.Label
			for _, cell := range append(row.Cells, row.Total) {
				got += " " + map[heatmap.State]string{heatmap.Absent: "-", heatmap.Equal: "=",
					heatmap.NonFinite: "NaN", heatmap.Measured: fmt.Sprintf("%.3f", cell.Error)}[cell.State]
			}
			got += "\n"
		}
	}
	const want = "m.h [2 10]\nexperts.*.up - 0.200 0.200\nq 0.500 = 0.447\nwhole layer 0.500 0.196 0.258\nhead NaN\n"
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}
