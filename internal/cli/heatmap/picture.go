package heatmap

import (
	"fmt"
	"image"
	"image/color"
	"strconv"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/values"
	"tensorfs/internal/phrase"
)

// Sizes in pixels.
const (
	plotLeft, plotTop    = 110, 90
	legendWidth          = 250
	barWidth, barHeight  = 20, 241
	largestCell          = 48
	markerSide, ringSide = 9, 19
)

// A drawing is the picture of one tensor.
type drawing struct {
	canvas
	grid *grid
	zoom image.Point // the size of a cell
	plot image.Rectangle
}

func picture(t *tensor.Tensor, g *grid) canvas {
	zoom := image.Point{
		X: min(plotWidth/max(g.columns.cells, 1), largestCell),
		Y: min(plotHeight/max(g.rows.cells, 1), largestCell),
	}
	plot := image.Rect(0, 0, zoom.X*g.columns.cells, zoom.Y*g.rows.cells).Add(image.Pt(plotLeft, plotTop))
	width := max(plot.Max.X+legendWidth, narrowestChart)
	height := max(plot.Max.Y, plotTop+barHeight+8*lineHeight) + 2*lineHeight
	c := drawing{canvas: newCanvas(width, height, heading(t, g)), grid: g, zoom: zoom, plot: plot}
	if g.elements == 0 {
		return c.canvas
	}
	whole := emptyCell
	s, finite := newScale(g.cells)
	for i, one := range g.cells {
		whole.merge(one)
		if one.hasFinite() {
			c.fill(c.area(i), s.colour(s.extreme(one)))
		}
	}
	c.axes()
	for _, i := range s.outliers[:min(len(s.outliers), maxRings)] {
		c.ring(atLeast(c.area(i), ringSide))
	}
	c.markers(whole)
	at := image.Pt(plot.Max.X+3*letterWidth, plotTop)
	if finite {
		c.colourBar(at, s, whole)
		at.Y += barHeight + lineHeight
	}
	c.legend(at, whole, len(s.outliers))
	return c.canvas
}

func heading(t *tensor.Tensor, g *grid) []string {
	kind := t.DType.String() + " " + t.Shape.String()
	layout := "rows down, columns across"
	switch {
	case g.elements == 0:
		layout = "no elements"
	case g.wrapped:
		layout = fmt.Sprintf("wrapped into rows of %d", g.columns.elements)
	case g.byChannel:
		layout = "first axis (output channels) down, the rest across"
	case len(t.Shape) > 2:
		layout = fmt.Sprintf("leading axes folded into %d rows", g.rows.elements)
	}
	if values.IsComplex(t) {
		kind += ", real and imaginary parts in alternate columns"
	}
	if g.rows.step > 1 || g.columns.step > 1 {
		layout += fmt.Sprintf("; a cell shows the most extreme of %d x %d values", g.rows.step, g.columns.step)
	}
	return []string{t.Name, kind, layout}
}

func (c drawing) axes() {
	c.frame(c.plot.Inset(-1), 1, ink)
	rows, columns := c.grid.rows, c.grid.columns
	for i := int64(0); i < rows.elements; i += tickGap(rows, c.zoom.Y, 2*lineHeight) {
		y := plotTop + int(i/rows.step)*c.zoom.Y + c.zoom.Y/2
		label := strconv.FormatInt(i, 10)
		c.fill(image.Rect(plotLeft-6, y, plotLeft, y+1), ink)
		c.text(plotLeft-(len(label)+1)*letterWidth, y, label)
	}
	spacing := (len(strconv.FormatInt(columns.elements, 10)) + 4) * letterWidth
	for i := int64(0); i < columns.elements; i += tickGap(columns, c.zoom.X, spacing) {
		x := plotLeft + int(i/columns.step)*c.zoom.X + c.zoom.X/2
		label := strconv.FormatInt(i, 10)
		c.fill(image.Rect(x, c.plot.Max.Y, x+1, c.plot.Max.Y+6), ink)
		c.centred(x, c.plot.Max.Y+lineHeight-4, label, ink)
	}
}

// tickGap returns the smallest round number of elements that spans spacing pixels.
func tickGap(a axis, zoom, spacing int) int64 {
	for power := int64(1); ; power *= 10 {
		for _, gap := range []int64{power, 2 * power, 5 * power} {
			if gap/a.step*int64(zoom) >= int64(spacing) {
				return gap
			}
		}
	}
}

// markers draws NaN and Inf: the rarer on top, and smaller where a cell has both.
func (c drawing) markers(whole cell) {
	type kind struct {
		colour color.RGBA
		in     func(cell) bool
	}
	common := kind{colour: nanColour, in: func(c cell) bool { return c.nans > 0 }}
	rare := kind{colour: infColour, in: func(c cell) bool { return c.infs > 0 }}
	if whole.infs > whole.nans {
		common, rare = rare, common
	}
	for layer, k := range []kind{common, rare} {
		for i, one := range c.grid.cells {
			if !k.in(one) {
				continue
			}
			marker := atLeast(c.area(i), markerSide)
			if layer > 0 && common.in(one) {
				marker = marker.Inset(2)
			}
			c.fill(marker, k.colour)
		}
	}
}

func (c drawing) colourBar(at image.Point, s scale, whole cell) {
	bar := image.Rect(0, 0, barWidth, barHeight).Add(at)
	c.frame(bar.Inset(-1), 1, ink)
	for y := range barHeight {
		share := 1 - float64(y)/(barHeight-1)
		v := s.low*(1-share) + s.high*share
		c.fill(image.Rect(0, y, barWidth, y+1).Add(at), s.colour(v))
		if y%(barHeight/4) != 0 {
			continue
		}
		label := fmt.Sprintf("%.4g", v)
		if share == 1 && whole.high > s.high {
			label += " and above"
		} else if share == 0 && whole.low < s.low {
			label += " and below"
		}
		c.fill(image.Rect(barWidth, y, barWidth+5, y+1).Add(at), ink)
		c.text(bar.Max.X+letterWidth, at.Y+y, label)
	}
}

func (c drawing) legend(at image.Point, whole cell, outliers int) {
	addLine := func(text string) (swatch image.Rectangle) {
		at.Y += lineHeight + 2
		c.text(at.X+barWidth+letterWidth, at.Y-lineHeight/2-2, text)
		return image.Rect(2, -lineHeight, barWidth-2, -4).Add(at)
	}
	if whole.hasFinite() {
		addLine(fmt.Sprintf("max %.6g", whole.high))
		addLine(fmt.Sprintf("min %.6g", whole.low))
	}
	c.fill(addLine(phrase.Count(whole.nans, "NaN", "NaN")), nanColour)
	c.fill(addLine(phrase.Count(whole.infs, "Inf", "Inf")), infColour)
	if outliers > 0 {
		c.ring(addLine(phrase.Count(outliers, "outlying cell", "outlying cells")))
	}
	if outliers > maxRings {
		addLine(fmt.Sprintf("(farthest %d boxed)", maxRings))
	}
}

// area returns the pixels of the cell at an index.
func (c drawing) area(i int) image.Rectangle {
	corner := c.plot.Min.Add(image.Pt(i%c.grid.columns.cells*c.zoom.X, i/c.grid.columns.cells*c.zoom.Y))
	return image.Rectangle{corner, corner.Add(c.zoom)}
}

// atLeast grows r about its centre until no side is shorter than side.
func atLeast(r image.Rectangle, side int) image.Rectangle {
	margin := image.Pt(max(side-r.Dx()+1, 0)/2, max(side-r.Dy()+1, 0)/2)
	return image.Rectangle{r.Min.Sub(margin), r.Max.Add(margin)}
}

// ring is black in white, to stand out on any colour.
func (c drawing) ring(r image.Rectangle) {
	c.frame(r.Inset(-2), 2, paper)
	c.frame(r, 3, ink)
}
