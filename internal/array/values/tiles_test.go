package values

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/source"
	"tensorfs/internal/test/fixture"
)

func encoded(values any) []byte {
	data, _ := binary.Append(nil, binary.LittleEndian, values)
	return data
}

func inMemory(dtype tensor.DType, values any, shape ...int64) *array.Array {
	data := encoded(values)
	size := int64(len(data))
	return array.Of(&tensor.Part{
		DType: dtype, Shape: shape, Size: size, Length: size,
		File: source.Made("model", data),
	})
}

// wantWindows compares the whole array, and stretches of it at any offset and address.
func wantWindows(t *testing.T, what string, a *array.Array, values any) {
	t.Helper()
	want, random := encoded(values), rand.New(rand.NewPCG(3, 4))
	r, err := uncached().Open(t.Context(), a)
	if err != nil || a.Size != int64(len(want)) {
		t.Fatalf("%s: %d bytes, want %d; %v", what, a.Size, len(want), err)
	}
	defer r.Close()
	for i, offset, length := 0, int64(0), a.Size; i < 16; i++ {
		got := make([]byte, length+1)[i%2:][:length]
		if err := r.Read(t.Context(), got, offset); err != nil || !bytes.Equal(got, want[offset:][:length]) {
			t.Fatalf("%s: %d bytes at %d are wrong, or %v", what, length, offset, err)
		}
		offset = random.Int64N(a.Size + 1)
		length = random.Int64N(min(a.Size-offset, 1<<random.IntN(19)) + 1)
	}
}

func drawn[T any](count int64, draw func() T) []T {
	values := make([]T, count)
	for i := range values {
		values[i] = draw()
	}
	return values
}

func TestTilesAgreeWithTheirFormula(t *testing.T) {
	for seed := range 150 {
		random := rand.New(rand.NewPCG(uint64(seed), 5))
		pick := func(from ...int64) int64 { return from[random.IntN(len(from))] }
		normal := func() float32 { return float32(random.NormFloat64()) }
		matrices, width := pick(1, 3), pick(1, 5, 32, 129, 1024, 4100, scaleBatch+9)
		height := min(pick(1, 2, 7, 64, 300), 140_000/width)
		tiles := Tiles{Rows: pick(0, 1, 1, 2, 16, 1000), Columns: pick(0, 1, 3, 16, 128, math.MaxInt64)}
		rows, columns := min(tiles.Rows, height), min(tiles.Columns, width)
		if rows == 0 {
			rows = height
		}
		if columns == 0 {
			columns = width
		}
		down, across := (height+rows-1)/rows, (width+columns-1)/columns
		count := matrices * down * across
		codes := drawn(matrices*height*width, func() int8 { return int8(random.Uint32()) })
		scales, zeros, biases := drawn(count, normal), drawn(count, normal), drawn(count, normal)
		tiles.Codes = inMemory(tensor.Int8, codes, matrices, height, width)
		tiles.Scales = inMemory(tensor.Float32, scales, count)
		if seed%2 == 0 {
			tiles.Zeros = inMemory(tensor.Float32, zeros, count)
		}
		if seed%3 == 0 {
			tiles.Biases = inMemory(tensor.Float32, biases, count)
		}
		tileOf := make([]int64, width)
		for column := range width {
			tileOf[column] = column / columns
			if seed%5 == 0 {
				tileOf[column] = random.Int64N(across)
			}
		}
		if seed%5 < 2 {
			tiles.TileOf = inMemory(tensor.Int64, tileOf, width)
		}
		want := make([]float32, len(codes))
		for i := range int64(len(codes)) {
			tile := (i/width/height*down+i/width%height/rows)*across + tileOf[i%width]
			want[i] = float32(codes[i])
			if tiles.Zeros != nil {
				want[i] -= zeros[tile]
			}
			want[i] = float32(want[i] * scales[tile])
			if tiles.Biases != nil {
				want[i] += biases[tile]
			}
		}
		wantWindows(t, fmt.Sprint("seed ", seed), tiles.Values(), want)
	}
}

// Tiles of 4-bit codes are read in every layout, and rounded by their own kernel, also as a piece of a larger array.
func TestNibblesAgreeWithTheirFormula(t *testing.T) {
	order := [8]uint32{0, 4, 1, 5, 2, 6, 3, 7}
	for seed := range 120 {
		random := rand.New(rand.NewPCG(uint64(seed), 6))
		pick := func(from ...int64) int64 { return from[random.IntN(len(from))] }
		normal := func() float32 { return float32(random.NormFloat64()) }
		width, rows, columns := pick(1, 33, 96, 4096, scaleBatch/4+48), pick(1, 1, 8), pick(1, 16, 32)
		height := 8 * min(pick(1, 3, 11), 1+50_000/width)
		across := (width + columns - 1) / columns
		data, table := fixture.Random(byte(seed), int(height*width/2)), drawn(16, normal)
		scales := drawn(height/rows*across, normal)
		tiles := Tiles{
			Codes: inMemory(tensor.Uint4, data, height, width), Rows: rows, Columns: columns,
			Scales: inMemory(tensor.Float32, scales, int64(len(scales))),
		}
		nibble := func(i int64) byte { return data[i/2] >> (i % 2 * 4) & 15 }
		number := func(i int64) float32 { return float32(nibble(i)) }
		switch seed % 3 {
		case 1:
			tiles.Nibbles = Nibbles{Table: inMemory(tensor.Float32, table, 16), HighFirst: true}
			number = func(i int64) float32 { return table[nibble(i^1)] }
		case 2:
			tiles.Codes = inMemory(tensor.Int32, data, height/8, width)
			tiles.Nibbles = Nibbles{InWords: tensor.Uint4, Order: order}
			number = func(i int64) float32 {
				word := i/width/8*width + i%width
				return float32(nibble(8*word + int64(order[i/width%8])))
			}
		}
		tileOf, zeros := make([]int64, width), make([]float32, len(scales))
		for column := range width {
			tileOf[column] = column / columns
		}
		if seed%4 < 2 {
			random.Shuffle(len(tileOf), func(i, j int) { tileOf[i], tileOf[j] = tileOf[j], tileOf[i] })
			tiles.TileOf = inMemory(tensor.Int64, tileOf, width)
		}
		if seed%2 == 0 {
			zeros = drawn(int64(len(zeros)), normal)
			tiles.Zeros = inMemory(tensor.Float32, zeros, int64(len(zeros)))
		}
		want, rounded := make([]float32, height*width), make([]uint16, height*width)
		for i := range height * width {
			tile := i/width/rows*across + tileOf[i%width]
			want[i] = (number(i) - zeros[tile]) * scales[tile]
			bits := math.Float32bits(want[i])
			rounded[i] = uint16((bits + 0x7fff + bits>>16&1) >> 16)
		}
		what, a := fmt.Sprint("seed ", seed), tiles.Values()
		wantWindows(t, what, a, want)
		wantWindows(t, what+", rounded", array.Round(a, tensor.BFloat16), rounded)

		cut := pick(12, 13) // the second cuts an element in two
		pieces := []*array.Array{array.Range(a, 0, cut), array.Range(a, cut, a.Size)}
		joined := array.Concat([]int64{cut, a.Size}, func(i int) *array.Array { return pieces[i] })
		joined = array.As(joined, tensor.Float32, a.Shape)
		wantWindows(t, what+", joined", array.Round(joined, tensor.BFloat16), rounded)
	}
}

func TestUnpackAtRaggedSizes(t *testing.T) {
	for bits := int64(1); bits <= 8; bits++ {
		for _, count := range []int64{0, 1, 31, 32, 100, unpackBatch + 77} {
			const rows = 3
			words := (count*bits + 31) / 32
			data, want := fixture.Random(byte(bits), int(rows*words*4)), make([]byte, rows*count)
			for i := range rows * count * bits {
				bit := i/(count*bits)*words*32 + i%(count*bits)
				want[i/bits] |= data[bit/8] >> (bit % 8) & 1 << (i % bits)
			}
			unpacked := Unpack(inMemory(tensor.Int32, data, rows, words), bits, count)
			wantWindows(t, fmt.Sprint(count, " of ", bits), unpacked, want)
		}
	}
}

func TestUnpackDownAtRaggedSizes(t *testing.T) {
	order := [8]uint32{0, 4, 1, 5, 2, 6, 3, 7}
	for _, width := range []int64{0, 1, 45, 5000, unpackBatch + 3} {
		data, want := fixture.Random(1, int(4*4*width)), make([]byte, 4*8*width)
		for i := range int64(len(want)) {
			nibble := int64(order[i/width%8])
			want[i] = data[4*(i/width/8*width+i%width)+nibble/2] >> (nibble % 2 * 4) & 15
		}
		wantWindows(t, fmt.Sprint(width), UnpackDown(inMemory(tensor.Int32, data, 2, 2, width), order), want)
	}
}

func TestLookupAndCombine(t *testing.T) {
	const count = 2*unpackBatch + 5
	normal := func() float32 { return float32(rand.NormFloat64()) }
	for _, size := range []int64{3, 16, 256} {
		table, others := drawn(size, normal), drawn(count, normal)
		codes := drawn(count, func() byte { return byte(rand.Int64N(size)) })
		found, lessEach, lessOne := make([]float32, count), make([]float32, count), make([]float32, count)
		for i, code := range codes {
			found[i], lessEach[i], lessOne[i] = table[code], table[code]-others[i], table[code]-others[0]
		}
		a := Lookup(inMemory(tensor.Uint8, codes, count), inMemory(tensor.Float32, table, size), size)
		less := func(x, y float32) float32 { return x - y }
		wantWindows(t, "lookup", a, found)
		quotients := make([]float32, count)
		for i, x := range found {
			quotients[i] = x / others[0]
		}
		wantWindows(t, "divide", Divide(a, inMemory(tensor.Float32, others[:1])), quotients)
		wantWindows(t, "each", Combine("less", a, inMemory(tensor.Float32, others, count), less), lessEach)
		wantWindows(t, "one", Combine("less", a, inMemory(tensor.Float32, others[:1]), less), lessOne)
	}
}

func TestIndicesOutOfRangeAreDamage(t *testing.T) {
	two, codes := inMemory(tensor.Float32, []float32{1, 2}, 2), inMemory(tensor.Uint8, []byte{1, 2}, 1, 2)
	damaged := []*array.Array{Lookup(codes, two, 2)}
	for _, tile := range []int64{-1, 2, 1 << 32} {
		tileOf := inMemory(tensor.Int64, []int64{0, tile}, 2)
		damaged = append(damaged, Tiles{Codes: codes, Columns: 1, Scales: two, TileOf: tileOf}.Values())
	}
	for i, a := range damaged {
		_, err := uncached().ReadAll(t.Context(), a, 8)
		if !errors.Is(err, tensor.ErrCorrupt) || !strings.HasPrefix(err.Error(), "model: ") {
			t.Errorf("case %d gives %v", i, err)
		}
	}
}

func TestClaimsThatDoNotFitHaveAnErr(t *testing.T) {
	const huge = math.MaxInt64
	claim := func(dtype tensor.DType, shape ...int64) *array.Array {
		size, _ := dtype.Size(shape)
		return array.Of(&tensor.Part{DType: dtype, Shape: shape, Size: size, Length: size})
	}
	one, codes := claim(tensor.Float32, 1), claim(tensor.Uint8, 4, 4)
	for i, a := range []*array.Array{
		Tiles{Codes: claim(tensor.Uint8, 4), Scales: one}.Values(), Tiles{Codes: codes, Rows: -1, Scales: one}.Values(),
		Tiles{Codes: codes, Rows: 3, Scales: one}.Values(),
		Tiles{Codes: codes, Scales: claim(tensor.Int32, 1)}.Values(),
		Tiles{Codes: codes, Scales: one, Zeros: codes}.Values(),
		Tiles{Codes: codes, Scales: one, Biases: claim(tensor.Complex64, 1)}.Values(),
		Tiles{Codes: codes, Scales: one, TileOf: claim(tensor.Float32, 4)}.Values(),
		Tiles{Codes: codes, Scales: one, TileOf: claim(tensor.Int32, 3)}.Values(),
		Tiles{Codes: claim(tensor.Uint8, 1, 1<<40), Scales: one, TileOf: claim(tensor.Int32, 1<<40)}.Values(),
		Tiles{Codes: claim(tensor.Uint8, 1, huge), Scales: one}.Values(),
		Tiles{Codes: claim(tensor.Float32, huge, huge), Scales: one}.Values(),
		Unpack(claim(tensor.Int32), 4, 8),
		Unpack(codes, 0, 8),
		Unpack(codes, 9, 3),
		Unpack(codes, 4, -1),
		Unpack(codes, 4, 9),
		Unpack(codes, 4, 6),
		Unpack(codes, 4, 1<<62+8),
		Unpack(claim(tensor.Uint8, 0, 1<<61+1), 8, 1),
		Unpack(claim(tensor.Uint8, 1<<61, 2), 4, 4),
		Unpack(claim(tensor.Uint8, huge, huge, 1), 8, 1),
		Unpack(claim(tensor.Uint4, 2), 4, 2),
		Unpack(claim("other", 2), 4, 0),
		UnpackDown(codes, [8]uint32{}),
		UnpackDown(claim(tensor.Int32, 4), [8]uint32{}),
		UnpackDown(claim(tensor.Int32, 1<<61, 0), [8]uint32{}),
		Lookup(codes, one, 2),
		Lookup(codes, one, -1),
		Lookup(one, one, 1),
		Lookup(codes, claim(tensor.Float32, 1<<40), 1<<40),
		Combine("none", one, codes, nil), Combine("none", codes, claim(tensor.Float32, 0), nil),
	} {
		if a.Err == nil {
			t.Errorf("case %d gives %s %v", i, a.DType, a.Shape)
		}
	}
	a := (Tiles{Codes: claim(tensor.Uint8, huge, 0), Scales: claim(tensor.Float32, 0)}).Values()
	if a.Err != nil || a.Size != 0 {
		t.Errorf("no codes give %d bytes, or %v", a.Size, a.Err)
	}
}
