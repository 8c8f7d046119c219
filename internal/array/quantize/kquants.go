package quantize

import (
	"encoding/binary"
	"math"
	"math/bits"
	"unsafe"

	"github.com/x448/float16"

	"tensorfs/internal/array/numeric"
)

// kSize is the number of values in a block of a K type.
const kSize = 256

// A kType splits a block into groups. A group's scale is an integer multiple of the block's unit of scale, and its
// minimum, if the type has minimums, is one of the block's unit of minimum. The units are float16.
//
// The format leaves the choice of these numbers open. They are chosen here for the least squared error, in two
// stages: [fit] finds each group's best scale and offset as real numbers, and [tile.snap] the best multiples.
type kType struct {
	search
	// topMultiple is the multiple that the greatest scale gets, unless that gives a poor result.
	topMultiple float32
	rounding    rounding
	pack        func(dst []byte, b *kBlock, codes []byte)
}

// A kBlock holds the numbers that have been chosen for a block.
type kBlock struct {
	scaleUnit, minimumUnit float16.Float16
	scales, minimums       [kSize / 16]int8 // multiples of the units
	squaredError           float32
}

var (
	q4K = withMinimums(15, packQ4K)
	q5K = withMinimums(31, packQ5K)
	q6K = kType{
		search: search{
			groupSize: 16,
			lowCode:   -32, highCode: 31,
			lowMultiple: -128, highMultiple: 127,
			spans: []float32{32, 32.8, 32.5, 32.25, 31.5, 31, 30.5, 30, 29, 28},
			moves: []move{{0, 0}, {-1, 0}, {1, 0}},
		},
		topMultiple: -128,
		rounding:    rounding{bias: 32.5, high: 63},
		pack:        packQ6K,
	}
)

func withMinimums(highCode float32, pack func([]byte, *kBlock, []byte)) kType {
	var spans []float32
	for _, extra := range []float32{0, -1, -0.8, -0.6, -0.4, -0.2, 0.2, 0.4, 0.6, 0.8, 1, -2} {
		spans = append(spans, highCode+extra)
	}
	return kType{
		search: search{
			groupSize:    32,
			highCode:     highCode,
			highMultiple: 63,
			hasOffset:    true,
			spans:        spans,
			// A greater scale with a smaller minimum, or the reverse, moves the levels too far to win.
			moves: []move{{0, 0}, {0, -1}, {0, 1}, {-1, 0}, {1, 0}, {-1, -1}, {1, 1}},
		},
		topMultiple: 63,
		rounding:    rounding{bias: 0.5, high: highCode},
		pack:        pack,
	}
}

func (t *kType) encode(w *workspace, dst []byte, values []float32) error {
	if !findRanges(w.ranges[:], values, t.groupSize) {
		return errNotFinite
	}
	groups := kSize / t.groupSize
	count := len(values) / kSize
	blockBytes := len(dst) / count
	tiles := w.tiles[:groups/laneCount]
	for i := range count {
		block := values[i*kSize:][:kSize]
		for j := range tiles {
			t.load(&tiles[j], block[j*laneCount*t.groupSize:], w.ranges[i*groups+j*laneCount:])
		}
		fit(tiles, &t.search)
		b := &w.block
		*b = t.chooseMultiples(tiles)
		if !b.scaleUnit.IsFinite() || !b.minimumUnit.IsFinite() {
			return errTooLarge
		}
		b.fillMaps(w.maps[:groups])
		encodeGroups(w.codes[:], block, t.groupSize, w.maps[:], &t.rounding)
		t.pack(dst[i*blockBytes:], b, w.codes[:kSize])
	}
	return nil
}

// load fills a tile with the first groups of values, and with the scales that just cover their ranges.
func (t *kType) load(tile *tile, values []float32, ranges []valueRange) {
	const width = 4 // of a float32
	src := unsafe.Slice((*byte)(unsafe.Pointer(&values[0])), len(values)*width)
	dst := unsafe.Slice((*byte)(unsafe.Pointer(&tile.values)), unsafe.Sizeof(tile.values))
	numeric.Transpose(dst, src, laneCount*width, t.groupSize*width, laneCount, t.groupSize, width)
	for lane, r := range ranges[:laneCount] {
		var anchor, offset float32
		if t.hasOffset {
			anchor = r.high
			offset = min(r.low, 0) // the format subtracts a minimum that is never negative
		} else {
			anchor = -r.peak(values[lane*t.groupSize:][:t.groupSize]) // the codes reach further below zero
		}
		tile.anchor[lane] = anchor
		tile.offset[lane] = offset
		tile.scale[lane] = (anchor - offset) / t.spans[0]
		tile.fitError[lane] = math.MaxFloat32
		if anchor == offset {
			tile.fitError[lane] = 0
		}
	}
}

// chooseMultiples chooses the block's units, and the multiples of each group, for tiles that have been fitted.
func (t *kType) chooseMultiples(tiles []tile) kBlock {
	var scaleBuffer, minimumBuffer [kSize / 16]float32
	scales, minimums := scaleBuffer[:len(tiles)*laneCount], minimumBuffer[:0]
	var fitError float32
	for i := range tiles {
		copy(scales[i*laneCount:], tiles[i].scale[:])
		for lane, offset := range &tiles[i].offset {
			fitError += tiles[i].fitError[lane]
			if t.hasOffset {
				minimums = append(minimums, -offset)
			}
		}
	}
	best := t.snap(tiles, unit(scales, t.topMultiple), unit(minimums, t.topMultiple))
	// If the values lie on a grid already, or are tiny, most of the error comes from rounding the units.
	// Slightly greater units may round better.
	const retries = 7
	for retry := 1.0; retry <= retries && best.squaredError > 1.5*fitError; retry++ {
		top := t.topMultiple - float32(math.Copysign(retry, float64(t.topMultiple)))
		b := t.snap(tiles, unit(scales, top), unit(minimums, top))
		if b.squaredError < best.squaredError {
			best = b
		}
	}
	return best
}

// unit returns the float16 whose multiples fit the numbers best, if the greatest in magnitude gets the multiple top.
func unit(numbers []float32, top float32) float16.Float16 {
	var peak uint32
	for _, number := range numbers {
		peak = max(peak, bits.RotateLeft32(math.Float32bits(number), 1)) // orders by magnitude, and keeps the sign
	}
	peak = bits.RotateLeft32(peak, -1)
	const negligible = 0x1p-100
	if math.Float32frombits(peak&^signBit) < negligible {
		return 0
	}
	factor := top / math.Float32frombits(peak)
	var products, squares float32
	for _, number := range numbers {
		multiple := nearest(float32(number * factor))
		products += float32(multiple * number)
		squares += float32(multiple * multiple)
	}
	half := float16.Fromfloat32(products / squares)
	if half&0x7FFF == 0 {
		half |= 1 // the least float16 does better than zero
	}
	return half
}

// snap returns the best block that has these units.
func (t *kType) snap(tiles []tile, scaleUnit, minimumUnit float16.Float16) kBlock {
	b := kBlock{scaleUnit: scaleUnit, minimumUnit: minimumUnit}
	for i := range tiles {
		tile := &tiles[i]
		tile.snap(&t.search, scaleUnit.Float32(), minimumUnit.Float32())
		for lane := range laneCount {
			b.scales[i*laneCount+lane] = int8(tile.scaleMultiple[lane])
			b.minimums[i*laneCount+lane] = int8(tile.minimumMultiple[lane])
			b.squaredError += tile.snapError[lane]
		}
	}
	return b
}

func (b *kBlock) fillMaps(maps []codeMap) {
	scaleUnit, minimumUnit := b.scaleUnit.Float32(), b.minimumUnit.Float32()
	for i := range maps {
		maps[i] = codeMap{offset: -minimumUnit * float32(b.minimums[i])}
		if scale := scaleUnit * float32(b.scales[i]); scale != 0 {
			maps[i].factor = 1 / scale
		}
	}
}

// packHead writes the 16 bytes that start a Q4_K or Q5_K block: the units, then the multiples in 6 bits each.
func packHead(dst []byte, b *kBlock) {
	binary.LittleEndian.PutUint16(dst, b.scaleUnit.Bits())
	binary.LittleEndian.PutUint16(dst[2:], b.minimumUnit.Bits())
	for i := range 4 {
		laterScale, laterMinimum := byte(b.scales[4+i]), byte(b.minimums[4+i])
		dst[4+i] = byte(b.scales[i]) | laterScale>>4<<6
		dst[8+i] = byte(b.minimums[i]) | laterMinimum>>4<<6
		dst[12+i] = laterScale&15 | laterMinimum<<4
	}
}

func packQ4K(dst []byte, b *kBlock, codes []byte) {
	packHead(dst, b)
	for pair := range 4 {
		packNibbles(dst[16+32*pair:][:32], codes[64*pair:])
	}
}

func packQ5K(dst []byte, b *kBlock, codes []byte) {
	packHead(dst, b)
	packHighBits(dst[16:], codes, 1)
	for pair := range 4 {
		packNibbles(dst[48+32*pair:][:32], codes[64*pair:])
	}
}

func packQ6K(dst []byte, b *kBlock, codes []byte) {
	for half := range 2 {
		packNibbles(dst[64*half:][:64], codes[128*half:])
		packHighBits(dst[128+32*half:], codes[128*half:], 2)
	}
	for i, multiple := range b.scales {
		dst[192+i] = byte(multiple)
	}
	binary.LittleEndian.PutUint16(dst[208:], b.scaleUnit.Bits())
}
