package heatmap

import (
	"cmp"
	"image/color"
	"math"
	"slices"
)

const (
	tailShare      = 500 // one cell in this many, at each end, is trimmed; the rest are the bulk
	minCellsToTrim = 8
	outlierReach   = 3 // an outlier lies this many times as far from the middle as the bulk goes
	maxRings       = 32
)

var (
	diverging = []color.RGBA{
		{20, 60, 140, 255}, {95, 160, 210, 255}, {245, 245, 245, 255}, {235, 135, 100, 255}, {150, 15, 35, 255},
	}
	sequential = []color.RGBA{{255, 248, 215, 255}, {250, 190, 90, 255}, {220, 90, 45, 255}, {110, 15, 30, 255}}
)

// A scale spreads colours over the bulk of the values, so that outliers cannot wash it out.
type scale struct {
	low, high float64 // the ends of the colours
	middle    float64 // a cell shows its value that lies farthest from this
	colours   []color.RGBA
	outliers  []int // cells, the farthest first
}

// newScale reports false if no value is finite.
func newScale(cells []cell) (scale, bool) {
	var lows, highs []float64
	for _, c := range cells {
		if c.hasFinite() {
			lows, highs = append(lows, c.low), append(highs, c.high)
		}
	}
	if len(lows) == 0 {
		return scale{}, false
	}
	slices.Sort(lows)
	slices.Sort(highs)
	last := len(lows) - 1
	tail := 0
	if len(lows) >= minCellsToTrim {
		tail = 1 + len(lows)/tailShare
	}
	s := between(lows[tail], highs[last-tail])
	var outliers []int
	for i, c := range cells {
		if c.hasFinite() && s.distance(s.extreme(c))/outlierReach > max(s.distance(s.low), s.distance(s.high)) {
			outliers = append(outliers, i)
		}
	}
	slices.SortStableFunc(outliers, func(a, b int) int {
		return cmp.Compare(s.distance(s.extreme(cells[b])), s.distance(s.extreme(cells[a])))
	})
	// A constant bulk has no detail to lose, and a small tensor without outliers needs no cut.
	if s.low == s.high || len(outliers) == 0 && tail <= 1 {
		bulk := s
		s = between(lows[0], highs[last])
		if bulk.low == bulk.high {
			s.middle = bulk.middle
		}
	}
	s.outliers = outliers
	return s, true
}

func between(low, high float64) scale {
	if low < 0 && high > 0 {
		reach := max(-low, high)
		return scale{low: -reach, high: reach, colours: diverging}
	}
	return scale{low: low, high: high, middle: low + (high-low)/2, colours: sequential}
}

// distance is halved, so that it cannot overflow.
func (s scale) distance(v float64) float64 { return math.Abs(v/2 - s.middle/2) }

func (s scale) extreme(c cell) float64 {
	if s.distance(c.low) > s.distance(c.high) {
		return c.low
	}
	return c.high
}

func (s scale) colour(v float64) color.RGBA {
	span := s.high/2 - s.low/2
	if span == 0 {
		return s.colours[0]
	}
	return s.shade(min(max((v/2-s.low/2)/span, 0), 1))
}

// shade returns the colour at a share of the way from low to high.
func (s scale) shade(share float64) color.RGBA {
	at := share * float64(len(s.colours)-1)
	i := min(int(at), len(s.colours)-2)
	mix := func(a, b uint8) uint8 { return uint8(math.Round(float64(a) + (at-float64(i))*(float64(b)-float64(a)))) }
	a, b := s.colours[i], s.colours[i+1]
	return color.RGBA{mix(a.R, b.R), mix(a.G, b.G), mix(a.B, b.B), 255}
}
