package stats

import "math"

type number interface{ float64 | int64 | uint64 }

// bounds is what the first pass finds: the range of the values, and the counts.
type bounds[T number] struct {
	min, max                T
	finite, zeros, nan, inf int64
	firstNonFinite          int64
}

// survey returns the bounds of the elements from first on. Here and in
// measure, weights say how often each value occurs; nil means once.
func survey[T number](values []T, weights []int64, first int64) (e bounds[T]) {
	for i, v := range values {
		n := weight(weights, i)
		if n == 0 {
			continue
		}
		if v*0 != 0 { // NaN or infinite
			if e.nan+e.inf == 0 {
				e.firstNonFinite = first + int64(i)
			}
			if math.IsNaN(float64(v)) {
				e.nan += n
			} else {
				e.inf += n
			}
			continue
		}
		if v < e.min || e.finite == 0 {
			e.min = v
		}
		if v > e.max || e.finite == 0 {
			e.max = v
		}
		if v == 0 {
			e.zeros += n
		}
		e.finite += n
	}
	return e
}

func weight(weights []int64, i int) int64 {
	if weights == nil {
		return 1
	}
	return weights[i]
}

func (e *bounds[T]) merge(next bounds[T]) {
	if e.nan+e.inf == 0 {
		e.firstNonFinite = next.firstNonFinite
	}
	if e.finite == 0 {
		e.min, e.max = next.min, next.max
	} else if next.finite > 0 {
		e.min, e.max = min(e.min, next.min), max(e.max, next.max)
	}
	e.finite += next.finite
	e.zeros += next.zeros
	e.nan += next.nan
	e.inf += next.inf
}

// A frame moves and scales values to about [-1, 1], where squares neither
// overflow nor vanish, and a large common offset costs no digits.
type frame[T number] struct {
	origin     T       // the point of the range nearest to 0, so that subtracting it cannot overflow
	scale      float64 // a power of two
	low, width float64
}

func (e *bounds[T]) frame() frame[T] {
	origin := min(max(0, e.min), e.max)
	low, high := float64(e.min-origin), float64(e.max-origin)
	_, exponent := math.Frexp(max(-low, high))
	scale := math.Ldexp(1, -min(max(exponent, -1000), 1000))
	if low == high { // the middle bin, as in numpy
		return frame[T]{origin: origin, scale: scale, low: -0.5, width: 1}
	}
	return frame[T]{origin: origin, scale: scale, low: low * scale, width: high*scale - low*scale}
}

// spread is what the second pass finds, in a frame's units.
type spread struct {
	count, mean, squares float64 // squares sums the squared distances from mean
	histogram            [bins]int64
}

func (f frame[T]) measure(values []T, weights []int64) (s spread) {
	var count, sum, squares float64
	for i, v := range values {
		if v*0 == 0 {
			x := float64(v-f.origin) * f.scale
			n := weight(weights, i)
			count += float64(n)
			sum += x * float64(n)
			// The clamp also holds if the file changed since the first pass.
			s.histogram[min(uint(int((x-f.low)*bins/f.width)), bins-1)] += n
		}
	}
	mean := sum / max(count, 1)
	for i, v := range values {
		if v*0 == 0 {
			distance := float64(v-f.origin)*f.scale - mean
			squares += distance * distance * float64(weight(weights, i))
		}
	}
	s.count, s.mean, s.squares = count, mean, squares
	return s
}

// merge is the pairwise update of Chan, Golub and LeVeque.
func (s *spread) merge(next spread) {
	if next.count == 0 {
		return
	}
	delta := next.mean - s.mean
	share := next.count / (s.count + next.count)
	s.squares += next.squares + delta*delta*s.count*share
	s.mean += delta * share
	s.count += next.count
	for i, n := range next.histogram {
		s.histogram[i] += n
	}
}

func (e *bounds[T]) fill(row *Row, s spread) {
	row.Zeros, row.NaN, row.Inf = e.zeros, e.nan, e.inf
	if s.count == 0 {
		return
	}
	f := e.frame()
	row.Min, row.Max, row.Histogram = e.min, e.max, &s.histogram
	// Rounding must not carry either past the largest float.
	row.Mean = new(min(max(float64(f.origin)+s.mean/f.scale, float64(e.min)), float64(e.max)))
	row.Std = new(min(math.Sqrt(s.squares/s.count), f.width/2) / f.scale)
}
