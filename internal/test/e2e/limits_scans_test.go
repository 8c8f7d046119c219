package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tensorfs/internal/test/fixture"
)

const side = 1 << 24

// hugeSparse writes a copied tree with one sparse matrix of side*side elements. Each row in rows has that value in its
// first width cells. With a width of 1 the matrix is square. Otherwise it has width columns, and stores whole rows.
func hugeSparse(t *testing.T, width int, rows map[int64]float64) string {
	var coords, columns, values string
	for _, row := range slices.Backward(slices.Sorted(maps.Keys(rows))) {
		coords, columns = coords+le64(row), columns+le64(0)
		for range width {
			values += le64(int64(math.Float64bits(rows[row])))
		}
	}
	shape := []int{side * side / width, width}
	coordsShape := []int{1, len(rows)}
	valuesShape := []int{len(rows), width}
	if width == 1 {
		coords += columns
		shape = []int{side, side}
		coordsShape[0] = 2
		valuesShape = valuesShape[:1]
	}
	sidecar := func(dtype string, shape []int, more string) string {
		text, _ := json.Marshal(shape)
		return fmt.Sprintf(`{"dtype": %q, "shape": %s%s}`, dtype, text, more)
	}
	dir := t.TempDir()
	for name, text := range map[string]string{
		"t.json":        sidecar("float64", shape, `, "layout": "sparse_coo", "parts": {"coords": {}, "values": {}}`),
		"t/coords.json": sidecar("int64", coordsShape, ""), "t/coords.bin": coords,
		"t/values.json": sidecar("float64", valuesShape, ""), "t/values.bin": values,
	} {
		fixture.Write(t, []byte(text), dir, name)
	}
	return dir
}

func near(got, want float64) bool { return math.Abs(got-want) <= 1e-9*math.Abs(want) }

func (c capped) answersFromStoredValues(t *testing.T) {
	for _, width := range []int{1, 64} {
		n := float64(width)
		a := hugeSparse(t, width, map[int64]float64{0: 3, 5: 4, side - 1: 12})
		b := hugeSparse(t, width, map[int64]float64{5: 4, 6: -4, 77: math.NaN(), side - 1: 12})

		var stats struct {
			Tensors []struct {
				Min, Max, Mean, Std float64
				Zeros, NaN          int64
				First               []int64 `json:"first_nonfinite"`
			}
		}
		r := c.run(t, "stats", "--json", b)
		check(t, json.Unmarshal([]byte(r.stdout), &stats))
		finite := side*side - n
		mean := 12 * n / finite
		s := stats.Tensors[0]
		if r.status != 1 || s.Min != -4 || s.Max != 12 ||
			!near(s.Mean, mean) || !near(s.Std, math.Sqrt(176*n/finite-mean*mean)) ||
			s.Zeros != side*side-4*int64(width) || s.NaN != int64(width) || !slices.Equal(s.First, []int64{77, 0}) {
			t.Errorf("stats at width %d: %+v", width, r)
		}

		var diff struct {
			Changed []struct {
				Changed, NonFinite, Cosine float64
				Largest                    float64 `json:"max_abs_error"`
				Relative                   float64 `json:"relative_error"`
			}
		}
		r = c.run(t, "diff", "--json", a, b)
		check(t, json.Unmarshal([]byte(r.stdout), &diff))
		d := diff.Changed[0]
		if d.Changed != 3*n || d.NonFinite != n || d.Largest != 4 || !near(d.Relative, 5./13) ||
			!near(d.Cosine, 160/13./math.Sqrt(176)) {
			t.Errorf("diff at width %d: %+v", width, r)
		}
		r = c.run(t, "verify", a)
		if r.status != 0 {
			t.Errorf("verify: %+v", r)
		}
		r = c.run(t, "stats", "--png", filepath.Join(t.TempDir(), "t.png"), a)
		wantFailure(t, result{status: r.status, stderr: r.stderr}, 1, "over the limit")
	}
}

func (c capped) refusesEndlessScans(t *testing.T) {
	for _, source := range []string{expandedTorch(t, "t", side, side), fixture.Path("limits/petabyte.h5")} {
		for _, command := range [][]string{{"stats", source}, {"diff", source, source}, {"verify", source}} {
			r := c.run(t, command...)
			if r.status != 1 && r.status != 3 || !strings.Contains(r.stdout+r.stderr, "over the limit") {
				t.Errorf("%v: %+v", command, r)
			}
		}
	}
}
