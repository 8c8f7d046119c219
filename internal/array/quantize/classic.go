package quantize

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/numeric"
)

// classicSize is the number of values in a block of a classic type.
const classicSize = 32

// A classicType has one float16 scale for each block, which follows from the block's range without a search.
// The results equal those of the gguf Python package.
type classicType struct {
	anchor   anchor
	span     float32 // the anchor's value, in units of the scale
	rounding rounding
	pack     func(dst []byte, codes *[classicSize]byte) // fills the block after its scale and minimum
}

// An anchor says what sets a block's scale.
type anchor int

const (
	greatestMagnitude anchor = iota
	signedPeak               // the value of greatest magnitude, with its sign
	wholeRange               // the block stores its minimum too
)

// justBelowHalf rounds ties away from zero when it is added before truncation. A half would round 0.49999997 up too.
const justBelowHalf = 0.5 - 0x1p-25

var (
	q4_0 = classicType{anchor: signedPeak, span: -8, rounding: rounding{bias: 8.5, high: 15}, pack: packFourBits}
	q5_0 = classicType{anchor: signedPeak, span: -16, rounding: rounding{bias: 16.5, high: 31}, pack: packFiveBits}
	q5_1 = classicType{anchor: wholeRange, span: 31, rounding: rounding{bias: 0.5, high: 31}, pack: packFiveBits}
	q8_0 = classicType{
		anchor:   greatestMagnitude,
		span:     127,
		rounding: rounding{bias: justBelowHalf, biasSign: signBit, low: -127, high: 127},
		pack:     func(dst []byte, codes *[classicSize]byte) { *(*[classicSize]byte)(dst) = *codes },
	}
)

var toHalves = numeric.Narrow(tensor.Float32, tensor.Float16)

func (t *classicType) encode(w *workspace, dst []byte, values []float32) error {
	if !findRanges(w.ranges[:], values, classicSize) {
		return errNotFinite
	}
	count := len(values) / classicSize
	t.chooseScales(w, values)
	toHalves(w.halves[:count], w.scales[:count])
	encodeGroups(w.codes[:], values, classicSize, w.maps[:], &t.rounding)
	blockBytes := len(dst) / count
	for i, scale := range w.halves[:count] {
		if !float16.Frombits(scale).IsFinite() {
			return errTooLarge
		}
		block := dst[i*blockBytes:]
		binary.LittleEndian.PutUint16(block, scale)
		block = block[2:]
		if t.anchor == wholeRange {
			minimum := float16.Fromfloat32(w.maps[i].offset)
			if !minimum.IsFinite() {
				return errTooLarge
			}
			binary.LittleEndian.PutUint16(block, minimum.Bits())
			block = block[2:]
		}
		codes := (*[classicSize]byte)(w.codes[i*classicSize:])
		if math.Float32bits(w.maps[i].factor)&^signBit == infinityBits {
			clear(codes[:]) // the scale is zero as a float16, so any codes do; these are the gguf package's
		}
		t.pack(block, codes)
	}
	return nil
}

// chooseScales fills the workspace's scales and maps from its ranges.
func (t *classicType) chooseScales(w *workspace, values []float32) {
	for i, r := range w.ranges[:len(values)/classicSize] {
		var m codeMap
		var extent float32
		switch t.anchor {
		case greatestMagnitude:
			extent = math.Float32frombits(max(math.Float32bits(r.low)&^signBit, math.Float32bits(r.high)&^signBit))
		case signedPeak:
			extent = r.peak(values[i*classicSize:][:classicSize])
		case wholeRange:
			extent = r.high - r.low
			m.offset = r.low
		}
		scale := extent / t.span
		if scale != 0 {
			m.factor = 1 / scale
		}
		w.scales[i] = scale
		w.maps[i] = m
	}
}

func packFourBits(dst []byte, codes *[classicSize]byte) { packNibbles(dst[:16], codes[:]) }

// packFiveBits writes a word of the codes' fifth bits, and then their nibbles.
func packFiveBits(dst []byte, codes *[classicSize]byte) {
	const gather = 0x0102040810204080 // moves the lowest bit of each byte of a word into its top byte
	for i := range 4 {
		dst[i] = byte((word(codes[:], 8*i) >> 4 & eachByte) * gather >> 56)
	}
	packNibbles(dst[4:20], codes[:])
}
