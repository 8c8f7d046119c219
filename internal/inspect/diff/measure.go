package diff

import "math"

// measure describes a run of values. It keeps norms and not their squares, which float64 values can overflow.
type measure struct {
	changed                 int64
	maxError                float64
	normA, normB, normError float64
	cosine                  float64 // 0 while either norm is 0
	nonFinite               int64   // the changed values that are NaN or infinite on either side
}

func (m *measure) add(next measure) {
	normA, normB := math.Hypot(m.normA, next.normA), math.Hypot(m.normB, next.normB)
	if normA > 0 && normB > 0 {
		m.cosine = m.cosine*(m.normA/normA)*(m.normB/normB) + next.cosine*(next.normA/normA)*(next.normB/normB)
	}
	m.normA, m.normB = normA, normB
	m.normError = math.Hypot(m.normError, next.normError)
	m.changed += next.changed
	m.maxError = max(m.maxError, next.maxError)
	m.nonFinite += next.nonFinite
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}

// measurePlain is the fast way for finite values whose squares float64 can hold. It reports false for others.
func measurePlain(a, b []float64, t Tolerance) (m measure, ok bool) {
	var aa, bb, ab, dd float64 // dot products of a, b and their difference d
	var changed int64
	var largest uint64 // the bits of |d|, shifted past the sign, which sort as the values do
	b = b[:len(a)]
	for i, x := range a {
		y := b[i]
		d := x - y
		aa += x * x
		bb += y * y
		ab += x * y
		dd += d * d
		size := math.Float64bits(d) << 1
		largest = max(largest, size)
		changed += oneIf(size != 0)
	}
	safe := func(sum float64) bool { return sum > 1e-250 && sum < 1e250 }
	if !safe(dd) && largest != 0 || !safe(aa) && !allZero(a) || !safe(bb) && !allZero(b) {
		return m, false
	}
	if changed > 0 && t != (Tolerance{}) {
		changed = 0
		for i, x := range a {
			changed += oneIf(math.Abs(x-b[i]) > t.of(math.Abs(b[i])))
		}
	}
	m = measure{
		changed:   changed,
		maxError:  math.Float64frombits(largest >> 1),
		normA:     math.Sqrt(aa),
		normB:     math.Sqrt(bb),
		normError: math.Sqrt(dd),
	}
	if aa > 0 && bb > 0 {
		m.cosine = ab / m.normA / m.normB
	}
	return m, true
}

func allZero(values []float64) bool {
	for _, x := range values {
		if x != 0 {
			return false
		}
	}
	return true
}

// of returns the error allowed beside a value of that size. The conversion forbids a fused multiply-add.
func (t Tolerance) of(size float64) float64 { return t.Absolute + float64(t.Relative*size) }

// measureAny takes any values, and overwrites them. Those that are not finite stay out of the norms.
func measureAny(a, b exactChunk, t Tolerance) (m measure) {
	var topA, topB float64
	errs := make([]float64, len(a.real))
	for i := range errs {
		x, y := modulus(a.real[i], a.imag[i]), modulus(b.real[i], b.imag[i])
		d := modulus(a.real[i]-b.real[i]+(a.rest[i]-b.rest[i]), a.imag[i]-b.imag[i])
		if x <= math.MaxFloat64 && y <= math.MaxFloat64 {
			m.changed += oneIf(d > t.of(y))
			errs[i] = d
			m.maxError = max(m.maxError, d)
			topA, topB = max(topA, x), max(topB, y)
			continue
		}
		if !identical(a.real[i], b.real[i]) || !identical(a.imag[i], b.imag[i]) {
			m.changed++
			m.nonFinite++
		}
		errs[i], a.real[i], a.imag[i], b.real[i], b.imag[i] = 0, 0, 0, 0, 0
	}
	scale := func(top float64) float64 { return min(max(top, math.SmallestNonzeroFloat64), math.MaxFloat64) }
	scaleA, scaleB, scaleError := scale(topA), scale(topB), scale(m.maxError)
	var aa, bb, ab, dd float64
	for i, d := range errs {
		xr, xi, yr, yi := a.real[i]/scaleA, a.imag[i]/scaleA, b.real[i]/scaleB, b.imag[i]/scaleB
		d /= scaleError
		aa += xr*xr + xi*xi
		bb += yr*yr + yi*yi
		ab += xr*yr + xi*yi
		dd += d * d
	}
	m.normA, m.normB, m.normError = scaleA*math.Sqrt(aa), scaleB*math.Sqrt(bb), scaleError*math.Sqrt(dd)
	if aa > 0 && bb > 0 {
		m.cosine = ab / math.Sqrt(aa*bb)
	}
	return m
}

func modulus(re, im float64) float64 {
	if im == 0 {
		return math.Abs(re)
	}
	return math.Hypot(re, im)
}

func identical(x, y float64) bool { return x == y || math.IsNaN(x) && math.IsNaN(y) }
