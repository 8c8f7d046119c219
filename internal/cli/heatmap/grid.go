package heatmap

import (
	"math"
	"slices"
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/values"
)

const (
	plotWidth, plotHeight = 1024, 768 // at most, in pixels and so in cells
	longestUnwrapped      = 64
)

// A cell sums up a rectangle of elements.
type cell struct {
	low, high  float64 // of the finite ones
	nans, infs int64
}

var emptyCell = cell{low: math.Inf(1), high: math.Inf(-1)}

func (c cell) hasFinite() bool { return c.low <= c.high }

func (c *cell) add(elements []float64) {
	for _, v := range elements {
		switch {
		case v >= c.low && v <= c.high:
		case math.IsNaN(v):
			c.nans++
		case math.IsInf(v, 0):
			c.infs++
		default:
			c.low, c.high = min(c.low, v), max(c.high, v)
		}
	}
}

func (c *cell) merge(other cell) {
	c.low = min(c.low, other.low)
	c.high = max(c.high, other.high)
	c.nans += other.nans
	c.infs += other.infs
}

// An axis shares its elements out among cells, step to each.
type axis struct {
	elements, step int64
	cells          int
}

func newAxis(elements, maxCells int64) axis {
	step := max(1, (elements+maxCells-1)/maxCells)
	return axis{elements: elements, step: step, cells: int((elements + step - 1) / step)}
}

// A grid is a tensor folded into a matrix and shrunk to fit the plot.
type grid struct {
	rows, columns axis
	elements      int64
	wrapped       bool // a vector, whose last row may be short
	byChannel     bool // a convolution, with a row for each output channel

	mu    sync.Mutex
	cells []cell
}

func newGrid(t *tensor.Tensor) *grid {
	g := new(grid)
	g.elements, _ = t.Shape.Elements()
	if g.elements == 0 {
		return g
	}
	columns := int64(1)
	for _, size := range t.Shape {
		if size > 1 {
			columns = size
		}
	}
	g.byChannel = isConvolution(t.Shape)
	g.wrapped = !g.byChannel && columns == g.elements && columns > longestUnwrapped
	if g.byChannel {
		columns = g.elements / t.Shape[0]
	} else if g.wrapped {
		columns = 1 << int(math.Ceil(math.Log2(float64(columns))/2))
	}
	if values.IsComplex(t) {
		g.elements, columns = 2*g.elements, 2*columns
	}
	g.rows = newAxis((g.elements+columns-1)/columns, plotHeight)
	g.columns = newAxis(columns, plotWidth)
	g.cells = slices.Repeat([]cell{emptyCell}, g.rows.cells*g.columns.cells)
	return g
}

// isConvolution recognises [out, in, kernel...] by its small kernel.
// Keras puts the kernel first, and needs no special fold.
func isConvolution(shape tensor.Shape) bool {
	const widestKernel = 32 // a vision transformer's patch
	if len(shape) < 3 || len(shape) > 5 || shape[0] == 1 || slices.Max(shape[1:]) == 1 {
		return false
	}
	isKernelFirst := len(shape) > 3 && shape[0] == shape[1] && shape[0] < shape[len(shape)-1]
	return slices.Max(shape[2:]) <= widestKernel && !isKernelFirst
}

// add takes in the elements from first on. It gathers each row of cells in band, to hold the lock briefly.
func (g *grid) add(elements []float64, first int64, band []cell) {
	width, step := g.columns.elements, g.columns.step
	for len(elements) > 0 {
		y := first / width / g.rows.step
		count := min(int64(len(elements)), (y+1)*g.rows.step*width-first)
		for x := range band {
			band[x] = emptyCell
		}
		column := first % width
		x := column / step
		for rest := elements[:count]; len(rest) > 0; {
			n := min(min((x+1)*step, width)-column, int64(len(rest)))
			band[x].add(rest[:n])
			rest = rest[n:]
			column += n
			x++
			if column == width {
				column, x = 0, 0
			}
		}
		g.mu.Lock()
		for x, c := range band {
			g.cells[int(y)*len(band)+x].merge(c)
		}
		g.mu.Unlock()
		elements = elements[count:]
		first += count
	}
}
