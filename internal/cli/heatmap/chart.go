package heatmap

import (
	"fmt"
	"image"
	"image/color"
	"math"
	"slices"
	"strconv"
	"strings"
)

// A chart holds this many columns, and this many rows in a block.
const (
	MaxColumns = 256
	MaxRows    = 64
)

// Sizes in pixels, or in letters.
const (
	margin, blockGap           = 2 * letterWidth, 8
	gridWidth, rowHeight       = 1024, 26
	widestCell, totalWidth     = 56, 56
	scaleWidth, narrowestChart = 321, 900
	longestLabel, longestNote  = 60, 30
)

// A Chart is a table of relative errors, drawn as colours.
type Chart struct {
	Heading []string
	Corner  string // says what the columns are
	Columns []string
	Blocks  [][]Row // with a gap between them
}

// A Row has a cell for each column or none, and then its total and a note.
type Row struct {
	Label, Note string
	Cells       []Cell
	Total       Cell
}

// A Cell has an Error if it is [Measured].
type Cell struct {
	State State
	Error float64
}

// State is what a cell shows.
type State int

// The states of a cell.
const (
	Absent State = iota
	Measured
	Equal
	NonFinite
	Unmeasured // it differs, but the ratio is not defined
)

var states = [...]struct {
	colour color.RGBA
	label  string
}{
	Equal:      {color.RGBA{232, 235, 238, 255}, "equal"},
	NonFinite:  {nanColour, "NaN or Inf"},
	Unmeasured: {diverging[1], "differs, no ratio"},
}

// Write draws the chart at path.
func (chart *Chart) Write(path string) error {
	rows := slices.Concat(chart.Blocks...)
	labelLetters := len(ascii(chart.Corner, longestLabel))
	var noteLetters int
	var largest float64
	var used [len(states)]bool
	for _, row := range rows {
		labelLetters = max(labelLetters, len(ascii(row.Label, longestLabel)))
		noteLetters = max(noteLetters, len(ascii(row.Note, longestNote)))
		for _, cell := range append(slices.Clip(row.Cells), row.Total) {
			largest = max(largest, cell.Error)
			used[cell.State] = true
		}
	}
	step := min(gridWidth/max(len(chart.Columns), 1), widestCell)
	left := margin + (labelLetters+1)*letterWidth
	y := (len(chart.Heading) + 2) * lineHeight
	totals := left + step*len(chart.Columns) + blockGap
	notesLeft := totals + totalWidth + letterWidth
	width := max(notesLeft+noteLetters*letterWidth+margin, narrowestChart)
	height := y + len(rows)*rowHeight + len(chart.Blocks)*blockGap + 3*lineHeight + margin
	c := newCanvas(width, height, chart.Heading)
	s := between(0, roundUp(largest))
	if len(rows) == 0 {
		return c.save(path)
	}

	titles := y - lineHeight/2
	label := func(y int, text string) {
		text = ascii(text, longestLabel)
		c.text(left-(len(text)+1)*letterWidth, y, text)
	}
	label(titles, chart.Corner)
	c.columnTitles(chart.Columns, left, step, titles)
	c.centred(totals+totalWidth/2, titles, "all", ink)
	for _, block := range chart.Blocks {
		for _, row := range block {
			label(y+rowHeight/2, row.Label)
			for i, cell := range row.Cells {
				c.cell(image.Rect(left+i*step, y, left+(i+1)*step-1, y+rowHeight-1), cell, s)
			}
			total := image.Rect(totals, y, totals+totalWidth, y+rowHeight-1)
			if row.Cells == nil { // it belongs to no column
				total.Min.X = left
			}
			c.cell(total, row.Total, s)
			c.text(notesLeft, y+rowHeight/2, ascii(row.Note, longestNote))
			y += rowHeight
		}
		y += blockGap
	}
	c.key(image.Pt(margin, y+lineHeight), s, used[:])
	return c.save(path)
}

// roundUp returns an end for the scale whose quarters are round numbers.
func roundUp(largest float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(largest)))
	for _, digits := range []float64{1, 1.2, 1.6, 2, 3, 4, 6, 8, 10} {
		if end := digits * power; end >= largest && !math.IsInf(end, 0) {
			return end
		}
	}
	return largest
}

// columnTitles leaves out titles evenly until the rest fit.
func (c canvas) columnTitles(titles []string, left, step, y int) {
	const longest = 6
	letters := 0
	for _, title := range titles {
		letters = max(letters, min(len(title), longest))
	}
	gap := tickGap(axis{step: 1}, step, (letters+1)*letterWidth)
	for i := 0; i < len(titles); i += int(gap) {
		c.centred(left+i*step+step/2, y, ascii(titles[i], longest), ink)
	}
}

func (c canvas) cell(area image.Rectangle, cell Cell, s scale) {
	if cell.State == Absent {
		return
	} else if cell.State != Measured {
		c.fill(area, states[cell.State].colour)
		return
	}
	c.fill(area, s.colour(cell.Error))
	pen := ink
	if cell.Error > 0.75*s.high { // the colours are dark from here on
		pen = paper
	}
	if text := percent(cell.Error, (area.Dx()-2)/letterWidth); text != "" {
		c.centred((area.Min.X+area.Max.X)/2, (area.Min.Y+area.Max.Y)/2, text, pen)
	}
}

// percent gives a ratio in two digits, or in one where those take more than maxLetters.
// It gives "" if that does not fit either.
func percent(ratio float64, maxLetters int) string {
	const minLetters = 3 // with less, only some of the cells would get a number
	maxDecimals := max(0, 1-int(math.Floor(math.Log10(max(100*ratio, 1e-9)))))
	for decimals := maxDecimals; decimals >= max(maxDecimals-1, 0) && maxLetters >= minLetters; decimals-- {
		text := strconv.FormatFloat(100*ratio, 'f', decimals, 64)
		if len(text) > maxLetters {
			text = strings.TrimPrefix(text, "0")
		}
		if len(text) <= maxLetters {
			return text
		}
	}
	return ""
}

// key draws the colour scale, and the other colours that are used.
func (c canvas) key(at image.Point, s scale, used []bool) {
	const title, side = "|A-B| / |A| in %", 16
	middle := at.Y + side/2
	if used[Measured] {
		c.text(at.X, middle, title)
		at.X += (len(title) + 2) * letterWidth
		for x := range scaleWidth {
			v := s.high * (float64(x) / (scaleWidth - 1))
			c.fill(image.Rect(x, 0, x+1, side).Add(at), s.colour(v))
			if x%(scaleWidth/4) == 0 {
				c.fill(image.Rect(x, side, x+1, side+4).Add(at), ink)
				c.centred(at.X+x, middle+lineHeight+2, fmt.Sprintf("%.3g", 100*v), ink)
			}
		}
		at.X += scaleWidth + 3*letterWidth
	}
	for state, look := range states {
		if used[state] && look.label != "" {
			c.fill(image.Rect(0, 0, side, side).Add(at), look.colour)
			c.text(at.X+side+letterWidth, middle, look.label)
			at.X += side + (len(look.label)+3)*letterWidth
		}
	}
}
