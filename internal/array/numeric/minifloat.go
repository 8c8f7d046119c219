package numeric

import (
	"math"

	"tensorfs/formats/tensor"
)

var minifloats = map[tensor.DType]func([]float32, []byte){
	tensor.Float4E2M1FN: minifloat{exponentBits: 2, fractionBits: 1, bias: 1}.converter(),
	tensor.Float6E2M3FN: minifloat{exponentBits: 2, fractionBits: 3, bias: 1}.converter(),
	tensor.Float6E3M2FN: minifloat{exponentBits: 3, fractionBits: 2, bias: 3}.converter(),

	tensor.Float8E4M3FN:   minifloat{exponentBits: 4, fractionBits: 3, bias: 7, special: nanAtAllOnes}.converter(),
	tensor.Float8E4M3FNUZ: minifloat{exponentBits: 4, fractionBits: 3, bias: 8, special: nanAtMinusZero}.converter(),
	tensor.Float8E5M2:     minifloat{exponentBits: 5, fractionBits: 2, bias: 15, special: asIEEE}.converter(),
	tensor.Float8E5M2FNUZ: minifloat{exponentBits: 5, fractionBits: 2, bias: 16, special: nanAtMinusZero}.converter(),
	tensor.Float8E8M0FNU:  byTable(8, powerOfTwo),
}

// minifloat describes a signed float of at most 8 bits.
type minifloat struct {
	exponentBits, fractionBits, bias int
	special                          specialCodes
}

// specialCodes says which codes of a minifloat are not finite numbers.
type specialCodes int

const (
	_ specialCodes = iota // none
	asIEEE
	nanAtAllOnes
	nanAtMinusZero
)

func (m minifloat) converter() func([]float32, []byte) {
	return byTable(1+m.exponentBits+m.fractionBits, func(code byte) float32 {
		sign := uint32(code) >> (m.exponentBits + m.fractionBits)
		exponent := int(code) >> m.fractionBits % (1 << m.exponentBits)
		fraction := int(code) % (1 << m.fractionBits)
		return math.Float32frombits(sign<<31 | m.magnitudeBits(sign == 1, exponent, fraction))
	})
}

// magnitudeBits drops the payload of a NaN, as ml_dtypes does.
func (m minifloat) magnitudeBits(negative bool, exponent, fraction int) uint32 {
	one, topExponent := 1<<m.fractionBits, exponent == 1<<m.exponentBits-1
	switch {
	case m.special == asIEEE && topExponent && fraction == 0:
		return infinityBits
	case m.special == asIEEE && topExponent,
		m.special == nanAtAllOnes && topExponent && fraction == one-1,
		m.special == nanAtMinusZero && negative && exponent == 0 && fraction == 0:
		return quietNaNBits
	case exponent > 0:
		fraction += one
	}
	return math.Float32bits(float32(math.Ldexp(float64(fraction), max(exponent, 1)-m.bias-m.fractionBits)))
}

func powerOfTwo(code byte) float32 {
	if code == 0xff {
		return math.Float32frombits(quietNaNBits)
	}
	return float32(math.Ldexp(1, int(code)-127))
}
