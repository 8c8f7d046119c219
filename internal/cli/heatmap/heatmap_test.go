package heatmap

import (
	"encoding/binary"
	"image"
	"image/color"
	"image/png"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/scan"
	"tensorfs/internal/source"
)

func drawn(t *testing.T, dtype tensor.DType, shape tensor.Shape, elements any) image.Image {
	t.Helper()
	data, err := binary.Append(nil, binary.LittleEndian, elements)
	if err != nil {
		t.Fatal(err)
	}
	stored, err := source.InMemory(data).Open(source.MemoryName)
	if err != nil {
		t.Fatal(err)
	}
	size, path := int64(len(data)), filepath.Join(t.TempDir(), "map.png")
	part := tensor.Part{DType: dtype, Shape: shape, Size: size, Length: size, File: stored}
	of := &tensor.Tensor{Name: "w\x1b", DType: dtype, Shape: shape, Layout: tensor.Dense, Parts: []tensor.Part{part}}
	if err := Write(path, scan.New(t.Context(), array.NewStore(nil, false, false), func(int64) {}), of); err != nil {
		t.Fatal(err)
	}
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	decoded, err := png.Decode(file)
	if err != nil {
		t.Fatal(err)
	}
	return decoded
}

func plotted(m image.Image, x, y int) color.Color { return m.At(plotLeft+x, plotTop+y) }

func TestSingleElementsStayVisible(t *testing.T) {
	const rows, columns = 2 * plotHeight, 2 * plotWidth
	random, elements := rand.New(rand.NewPCG(1, 2)), make([]float32, rows*columns)
	for i := range elements {
		elements[i] = float32(random.NormFloat64())
	}
	elements[201*columns+401] = float32(math.NaN())
	elements[600*columns+800] = float32(math.Inf(-1))
	elements[1000*columns+1201] = -1e9
	m := drawn(t, tensor.Float32, tensor.Shape{2, rows / 2, columns}, elements)
	for at, want := range map[image.Point]color.RGBA{
		{197, 97}: nanColour, {203, 103}: nanColour, {397, 303}: infColour, {600, 500}: diverging[0], {608, 500}: ink,
	} {
		if got := plotted(m, at.X, at.Y); got != want {
			t.Errorf("%v is %v, want %v", at, got, want)
		}
	}
	shades := map[color.Color]bool{}
	for x := range plotWidth {
		shades[plotted(m, x, 0)] = true
	}
	if len(shades) < 100 {
		t.Errorf("a row of the bulk has %d shades", len(shades))
	}
}

func TestOddTensors(t *testing.T) {
	last := diverging[len(diverging)-1]
	for name, c := range map[string]struct {
		dtype    tensor.DType
		shape    tensor.Shape
		elements any
		x, y     int // in cells of the largest size
		want     color.RGBA
	}{
		"scalar":  {tensor.Float32, nil, []float32{3}, 0, 0, sequential[0]},
		"empty":   {tensor.Float32, tensor.Shape{0, 4}, []float32{}, 0, 0, paper},
		"all NaN": {tensor.Float64, tensor.Shape{2, 2}, slices.Repeat([]float64{math.NaN()}, 4), 1, 1, nanColour},
		"widest":  {tensor.Float64, tensor.Shape{2}, []float64{-math.MaxFloat64, math.MaxFloat64}, 1, 0, last},
		"complex": {tensor.Complex64, tensor.Shape{2}, []complex64{1, -1 + 2i}, 3, 0, last},
		"convolution": {tensor.Int8, tensor.Shape{4, 2, 2, 2}, append(make([]int8, 31), 1), 7,
			3, sequential[len(sequential)-1]},
		"kernel first": {tensor.Int8, tensor.Shape{2, 2, 2, 4}, append(make([]int8, 31), 1), 3,
			7, sequential[len(sequential)-1]},
		"wrapped": {tensor.Int8, tensor.Shape{100}, append(make([]int8, 99), 1), 3, 6,
			sequential[len(sequential)-1]},
	} {
		m := drawn(t, c.dtype, c.shape, c.elements)
		if got := plotted(m, c.x*largestCell+largestCell/2, c.y*largestCell+largestCell/2); got != c.want {
			t.Errorf("%s: the cell is %v, want %v", name, got, c.want)
		}
	}
}
