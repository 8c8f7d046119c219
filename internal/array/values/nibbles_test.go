package values

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
)

// Eight rows of E2M1 codes in words are computed together only if they share their scales, and those are powers of two.
func TestFloatNibblesInWordsAgreeWithTheirFormula(t *testing.T) {
	magnitudes := [8]float32{0, 0.5, 1, 1.5, 2, 3, 4, 6}
	for seed := range 96 {
		random := rand.New(rand.NewPCG(uint64(seed), 7))
		pick := func(from ...int64) int64 { return from[random.IntN(len(from))] }
		const matrices = 2
		width, rows, columns := pick(16, 40, 96, 2880), pick(4, 8, 12, 32, 32), pick(1, 1, 1, 2)
		height, order := pick(8, 40, 104), [8]uint32{0, 1, 2, 3, 4, 5, 6, 7}
		if seed%8 == 0 {
			order = [8]uint32{0, 4, 1, 5, 2, 6, 3, 7}
		}
		down, across := (height+rows-1)/rows, width/columns
		words := drawn(matrices*height/8*width, random.Uint32)
		scales := drawn(matrices*down*across, func() float32 { return float32(math.Ldexp(1, random.IntN(40)-20)) })
		scales[random.IntN(len(scales))] = []float32{1, 0.3, -2, 0, 0x1p-127, 0x1p127}[seed%6]
		tiles := Tiles{
			Codes: inMemory(tensor.Uint32, words, matrices, height/8, width), Rows: rows, Columns: columns,
			Nibbles: Nibbles{InWords: tensor.Float4E2M1FN, Order: order},
			Scales:  inMemory(tensor.Float32, scales, int64(len(scales))),
		}
		want := make([]uint16, 8*len(words))
		for i := range int64(len(want)) {
			row, column := i/width, i%width
			code := words[row/8*width+column] >> (4 * order[row%8])
			number := magnitudes[code&7]
			if code&8 != 0 {
				number = -number
			}
			bits := math.Float32bits(number * scales[(row/height*down+row%height/rows)*across+column/columns])
			want[i] = uint16((bits + 0x7fff + bits>>16&1) >> 16)
		}
		wantWindows(t, fmt.Sprint("seed ", seed), array.Round(tiles.Values(), tensor.BFloat16), want)
	}
}
