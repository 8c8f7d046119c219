package show

import (
	"math"
	"strconv"
	"strings"

	"github.com/x448/float16"

	"tensorfs/formats/tensor"
)

// A style formats elements so that all have one width. Every element is passed to fit before any is passed to
// format. An element is one number, or two if it is complex.
type style[T any] interface {
	fit(element []T)
	format(element []T) string
}

// padding returns the characters that bring text to a width.
func padding(with, text string, width int) string {
	return strings.Repeat(with, max(width-len(text), 0))
}

type booleans struct{}

func (booleans) fit([]float64) {}

func (booleans) format(v []float64) string {
	if v[0] != 0 {
		return " True"
	}
	return "False"
}

type integers struct {
	unsigned bool
	width    int
}

func (s *integers) fit(v []int64) { s.width = len(s.format(v)) }

func (s *integers) format(v []int64) string {
	text := strconv.FormatInt(v[0], 10)
	if s.unsigned {
		text = strconv.FormatUint(uint64(v[0]), 10)
	}
	return padding(" ", text, s.width) + text
}

type complexes struct{ re, im floats }

func (s *complexes) fit(v []float64) {
	s.re.fit(v)
	s.im.fit(v[1:])
}

func (s *complexes) format(v []float64) string {
	padded := s.im.format(v[1:])
	im := strings.TrimRight(padded, " ")
	return s.re.format(v) + im + "j" + padded[len(im):]
}

// floats measures both notations, as only the last value settles which is used.
type floats struct {
	dtype tensor.DType
	plus  string // the sign of positive values

	smallest, largest float64 // of the magnitudes that are finite and not zero
	plain, scientific widths
	special           int // the width of nan and inf
}

type widths struct{ whole, fraction, exponent int }

func (w *widths) fit(whole, fraction, exponent string) {
	*w = widths{max(w.whole, len(whole)), max(w.fraction, len(fraction)), max(w.exponent, len(exponent))}
}

func (s *floats) fit(element []float64) {
	v := element[0]
	if name := s.name(v); name != "" {
		s.special = max(s.special, len(name))
		return
	}
	if size := math.Abs(v); size != 0 {
		if s.smallest == 0 || size < s.smallest {
			s.smallest = size
		}
		s.largest = max(s.largest, size)
	}
	v, bits := shortest(v, s.dtype)
	s.scientific.fit(s.split(v, 'e', bits))
	if !s.isScientific() {
		s.plain.fit(s.split(v, 'f', bits))
	}
}

func (s *floats) format(element []float64) string {
	w := s.plain
	notation := byte('f')
	tail := 1 + w.fraction
	if s.isScientific() {
		w = s.scientific
		notation = 'e'
		tail = 1 + w.fraction + 1 + w.exponent
	}
	text := s.name(element[0])
	if text == "" {
		v, bits := shortest(element[0], s.dtype)
		whole, fraction, exponent := s.split(v, notation, bits)
		if notation == 'e' {
			text = whole + "." + fraction + padding("0", fraction, w.fraction) +
				"e" + exponent[:1] + padding("0", exponent, w.exponent) + exponent[1:]
		} else {
			text = whole + "." + fraction + padding(" ", fraction, w.fraction)
		}
	}
	return padding(" ", text, max(w.whole+tail, s.special)) + text
}

// isScientific is numpy's rule, which never shows more whole digits than the type holds.
func (s *floats) isScientific() bool {
	limit := 1e6
	switch s.dtype {
	case tensor.Float16, tensor.BFloat16:
		limit = 1e3
	case tensor.Float64:
		limit = 1e8
	}
	return s.largest != 0 && (s.largest >= limit || s.smallest < 1e-4 || s.largest/s.smallest > 1e3)
}

// name returns "" for a finite value.
func (s *floats) name(v float64) string {
	switch {
	case math.IsNaN(v):
		return s.plus + "nan"
	case math.IsInf(v, 1):
		return s.plus + "inf"
	case math.IsInf(v, -1):
		return "-inf"
	}
	return ""
}

func (s *floats) split(v float64, notation byte, bits int) (whole, fraction, exponent string) {
	mantissa, exponent, _ := strings.Cut(strconv.FormatFloat(v, notation, -1, bits), "e")
	whole, fraction, _ = strings.Cut(mantissa, ".")
	if !math.Signbit(v) {
		whole = s.plus + whole
	}
	return whole, fraction, exponent
}

// shortest returns the number, and the size for strconv, that print as the
// fewest digits from which the type gets v back. Types of a byte or less keep
// float32's digits, as 450 for 448 would mislead.
func shortest(v float64, dtype tensor.DType) (float64, int) {
	var round func(float32) float32
	switch dtype {
	case tensor.Float64:
		return v, 64
	case tensor.Float16:
		round = func(f float32) float32 { return float16.Fromfloat32(f).Float32() }
	case tensor.BFloat16:
		round = func(f float32) float32 {
			bits := math.Float32bits(f)
			return math.Float32frombits((bits + 0x7fff + bits>>16&1) &^ 0xffff)
		}
	default:
		return v, 32
	}
	for decimals := range 5 {
		short, _ := strconv.ParseFloat(strconv.FormatFloat(v, 'e', decimals, 64), 64)
		if round(float32(short)) == float32(v) {
			return short, 64
		}
	}
	return v, 32
}
