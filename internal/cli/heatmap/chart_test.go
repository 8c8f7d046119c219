package heatmap

import (
	"image/color"
	"image/png"
	"os"
	"path/filepath"
	"testing"
)

func TestChartColoursItsCells(t *testing.T) {
	cells := []Cell{{Measured, 0.08}, {State: Equal}, {}, {State: NonFinite}, {Measured, 1e-12}}
	chart := Chart{Heading: []string{"模\x1b"}, Columns: []string{"0", "1", "2", "3", "4"},
		Blocks: [][]Row{{{Label: "q", Cells: cells}}}}
	path := filepath.Join(t.TempDir(), "chart.png")
	if err := chart.Write(path); err != nil {
		t.Fatal(err)
	}
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	m, err := png.Decode(file)
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range []color.RGBA{
		sequential[len(sequential)-1], states[Equal].colour, paper,
		nanColour, sequential[0],
	} {
		if got := m.At(margin+2*letterWidth+i*widestCell+1, 3*lineHeight+1); got != want {
			t.Errorf("cell %d is %v, want %v", i, got, want)
		}
	}
}

func TestPercentFitsItsRoom(t *testing.T) {
	for _, c := range []struct {
		ratio float64
		room  int
		want  string
	}{{0.0713, 3, "7.1"}, {0.0054, 3, ".54"}, {0.0054, 6, "0.54"}, {1.3, 3, "130"}, {0.0999, 3, "10"},
		{60, 3, ""}, {1e-9, 6, ""}, {0.07, 2, ""}} {
		if got := percent(c.ratio, c.room); got != c.want {
			t.Errorf("%v in %d letters is %q, want %q", c.ratio, c.room, got, c.want)
		}
	}
}
