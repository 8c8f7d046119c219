package quantize

import "math"

// laneCount is the number of groups that are searched together, one in each lane of a vector.
// Each group's sums then keep their order, so the vector and the portable code agree bit for bit.
const laneCount = 8

type lanes = [laneCount]float32

// A search has the limits of a K type and the candidates that are tried for each group.
type search struct {
	groupSize                 int
	lowCode, highCode         float32
	lowMultiple, highMultiple float32
	hasOffset                 bool // the type has minimums
	// spans are the numbers of steps into which the distance from a group's offset to its anchor is divided.
	spans []float32
	moves []move
}

// A move is added to the multiples that are nearest to a group's scale and minimum.
type move struct{ scale, minimum float32 }

// A tile holds laneCount groups and the state of their search. A code stands for code*scale + offset.
type tile struct {
	values [32]lanes
	anchor lanes // the value that lies furthest from the offset

	scale, offset, fitError                   lanes // the best fit so far
	scaleMultiple, minimumMultiple, snapError lanes // the result of snap
}

// fitMargin is the squared error, in squared steps, by which a fit must beat an earlier one.
// It keeps rounding errors from deciding between exact fits.
const fitMargin = 0x1p-14

// nearest rounds a value of small magnitude to an integer, ties to even.
func nearest(value float32) float32 {
	const shift = 3 << 22 // a float32 of this size has no fraction
	return float32(value+shift) - shift
}

// fit improves each group's scale and offset. For each span it rounds the values to codes, and fits a line to
// the residuals by least squares. Residuals are small, so the error follows from their sums without cancellation.
// A candidate that divides by zero gets a NaN for its error, and loses.
func fit(tiles []tile, s *search) {
	if useVectors {
		vectorFit(tiles, s, float32(s.groupSize), fitMargin)
		return
	}
	for i := range tiles {
		for _, span := range s.spans {
			for lane := range laneCount {
				tiles[i].fitSpan(s, lane, span)
			}
		}
	}
}

func (t *tile) fitSpan(s *search, lane int, span float32) {
	offset := t.offset[lane]
	extent := t.anchor[lane] - offset
	factor, step := span/extent, extent/span
	var sumQ, sumQQ, sumR, sumRQ, sumRR float32 // of codes Q and residuals R
	for i := range t.values[:s.groupSize] {
		mapped := float32((t.values[i][lane] - offset) * factor)
		code := nearest(clamp(mapped, s.lowCode, s.highCode))
		residual := mapped - code
		sumQ += code
		sumQQ += float32(code * code)
		sumR += residual
		sumRQ += float32(residual * code)
		sumRR += float32(residual * residual)
	}
	count := float32(s.groupSize)
	determinant := float32(count*sumQQ) - float32(sumQ*sumQ)
	maxIntercept := 0 - float32(offset*factor) // a greater one would make the offset positive
	intercept := maxIntercept
	free := (float32(sumQQ*sumR) - float32(sumQ*sumRQ)) / determinant
	if s.hasOffset && free < maxIntercept {
		intercept = free
	}
	covariance := sumRQ - float32(intercept*sumQ)
	slope := covariance / sumQQ
	shifted := sumRR + float32((float32(count*intercept)-sumR-sumR)*intercept)
	remaining := shifted - float32(slope*covariance)
	squaredStep := step * step
	if (remaining+fitMargin)*squaredStep < t.fitError[lane] {
		t.fitError[lane] = remaining * squaredStep
		t.scale[lane] = float32(slope*step) + step
		t.offset[lane] = (intercept - maxIntercept) * step
	}
}

// snap gives each group the multiples of the units with the least error, among those near its scale and offset.
func (t *tile) snap(s *search, scaleUnit, minimumUnit float32) {
	for lane := range laneCount {
		t.snapError[lane] = math.MaxFloat32
	}
	if useVectors {
		vectorSnap(t, s, scaleUnit, minimumUnit)
		return
	}
	for lane := range laneCount {
		nearestScale := nearest(clamp(t.scale[lane]/scaleUnit, s.lowMultiple, s.highMultiple))
		nearestMinimum := nearest(clamp((0-t.offset[lane])/minimumUnit, s.lowMultiple, s.highMultiple))
		for _, m := range s.moves {
			scaleMultiple := clamp(nearestScale+m.scale, s.lowMultiple, s.highMultiple)
			minimumMultiple := clamp(nearestMinimum+m.minimum, s.lowMultiple, s.highMultiple)
			sum := t.squaredError(s, lane, scaleMultiple*scaleUnit, float32(minimumMultiple*minimumUnit))
			if sum < t.snapError[lane] {
				t.snapError[lane] = sum
				t.scaleMultiple[lane] = scaleMultiple
				t.minimumMultiple[lane] = minimumMultiple
			}
		}
	}
}

func (t *tile) squaredError(s *search, lane int, scale, minimum float32) (sum float32) {
	factor := 1 / scale
	for i := range t.values[:s.groupSize] {
		raised := t.values[i][lane] + minimum
		code := nearest(clamp(float32(raised*factor), s.lowCode, s.highCode))
		difference := float32(code*scale) - raised
		sum += float32(difference * difference)
	}
	return sum
}
