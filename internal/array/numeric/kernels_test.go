package numeric

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"tensorfs/formats/tensor"
)

func portably(work func()) {
	defer func(was kernelTable) { vector = was }(vector)
	vector = kernelTable{}
	work()
}

// bothWays runs a test with the vector code, where there is any, and without.
func bothWays(t *testing.T, test func(*testing.T, *rand.Rand)) {
	t.Run("vector", func(t *testing.T) { test(t, rand.New(rand.NewPCG(1, 2))) })
	portably(func() { t.Run("portable", func(t *testing.T) { test(t, rand.New(rand.NewPCG(1, 2))) }) })
}

func TestNarrowingIsTheSameBothWays(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	src := make([]float32, 1<<18)
	for i := range src { // mostly at and beside ties
		src[i] = math.Float32frombits(random.Uint32()&^(1<<random.IntN(20)-1) + random.Uint32N(3) - 1)
	}
	for _, pair := range [][2]tensor.DType{
		{tensor.Float32, tensor.Float16}, {tensor.BFloat16, tensor.Float16}, {tensor.Float32, tensor.BFloat16},
	} {
		narrow, got, want := Narrow(pair[0], pair[1]), make([]uint16, len(src)), make([]uint16, len(src))
		portably(func() { narrow(want, src) })
		for end := len(src); end > 0; { // backwards, so that a write past the end would show
			start := max(end-random.IntN(200), 0)
			narrow(got[start:end], src[start:])
			end = start
		}
		if !slices.Equal(got, want) {
			t.Errorf("%v: the two differ", pair)
		}
	}
}

func TestUnpack(t *testing.T) {
	src := noise(200)
	bothWays(t, func(t *testing.T, _ *rand.Rand) {
		for i := range 8 * 8 * 150 {
			bits, skip, count := 1+i%8, i/8%8, i/64
			got, want := make([]byte, count+32), make([]byte, count+32)
			for bit := range count * bits {
				want[bit/bits] |= src[(skip+bit)/8] >> ((skip + bit) % 8) & 1 << (bit % bits)
			}
			Unpack(got[:count], src[:(skip+count*bits+7)/8], uint(bits), uint(skip))
			if !bytes.Equal(got, want) {
				t.Fatalf("%d fields of %d bits after %d: got %v, want %v", count, bits, skip, got, want)
			}
		}
	})
}

func TestField(t *testing.T) {
	src, words := noise(400), make([]uint32, 100)
	_, _ = binary.Decode(src, binary.LittleEndian, words)
	bothWays(t, func(t *testing.T, _ *rand.Rand) {
		for i := range 800 {
			nibble, count := i%8, i/8
			got, want := make([]byte, count+32), make([]byte, count+32)
			for j := range count {
				want[j] = src[4*j+nibble/2] >> (nibble % 2 * 4) & 15
			}
			Field(got[:count], words, uint32(4*nibble), 4)
			if !bytes.Equal(got, want) {
				t.Fatalf("nibble %d of %d words: got %v, want %v", nibble, count, got, want)
			}
		}
	})
}

func TestCodebook(t *testing.T) {
	bothWays(t, func(t *testing.T, random *rand.Rand) {
		for count := range 130 {
			for _, size := range []int{4, 16, 200} {
				entries, codes := converted(fromFloat32, size, noise(4*size)), make([]byte, count)
				got, want := make([]float32, count+32), make([]float32, count+32)
				for i := range codes {
					codes[i] = byte(random.IntN(size))
					want[i] = entries[codes[i]]
				}
				book := NewCodebook(entries)
				if !book.LookUp(got[:count], codes) || !bytes.Equal(bitsOf(got), bitsOf(want)) {
					t.Fatalf("%d codes of %d are wrong", count, size)
				}
				if count > 0 {
					codes[random.IntN(count)] = byte(size)
					if book.LookUp(got[:count], codes) {
						t.Fatalf("a table of %d has the code %d", size, size)
					}
				}
			}
		}
	})
}

// someFloats has zeros of both signs, and enough digits that a fused multiply and add would show.
func someFloats(random *rand.Rand, count int) []float32 {
	values := make([]float32, count)
	for i := range values {
		values[i] = float32(random.NormFloat64()) * float32(min(random.IntN(5), 1))
	}
	return values
}

func TestScale(t *testing.T) {
	bothWays(t, func(t *testing.T, random *rand.Rand) {
		for i := range 4000 {
			run, count := []int{1, 3, 8, 16, 20, 32, 128}[i%7], random.IntN(300)
			skip, got := random.IntN(run), someFloats(random, count+16)
			groups, want := (skip+count+run-1)/run, slices.Clone(got)
			scales := someFloats(random, groups)
			zeros, biases := someFloats(random, groups*(i%2)), someFloats(random, groups*(i/2%2))
			for j := range count {
				group := (skip + j) / run
				if len(zeros) > 0 {
					want[j] -= zeros[group]
				}
				want[j] = float32(want[j] * scales[group])
				if len(biases) > 0 {
					want[j] += biases[group]
				}
			}
			Scale(got[:count], int64(run), int64(skip), scales, zeros, biases)
			if !bytes.Equal(bitsOf(got), bitsOf(want)) {
				t.Fatalf("%d codes in runs of %d after %d:\ngot  %v\nwant %v", count, run, skip, got, want)
			}
		}
	})
}

func TestScaleGathered(t *testing.T) {
	bothWays(t, func(t *testing.T, random *rand.Rand) {
		var groups []Group
		for pair := range slices.Chunk(someFloats(random, 60), 2) {
			groups = append(groups, Group{pair[0], pair[1]})
		}
		for count := range 70 {
			got, groupOf := someFloats(random, count+8), make([]int32, count)
			want := slices.Clone(got)
			for i := range groupOf {
				groupOf[i] = random.Int32N(30)
				want[i] = (want[i] - groups[groupOf[i]].Zero) * groups[groupOf[i]].Scale
			}
			ScaleGathered(got[:count], groupOf, groups)
			if !bytes.Equal(bitsOf(got), bitsOf(want)) {
				t.Fatalf("%d codes:\ngot  %v\nwant %v", count, got, want)
			}
		}
	})
}

func TestDivide(t *testing.T) {
	bothWays(t, func(t *testing.T, random *rand.Rand) {
		for count := range 40 {
			got, divisor := someFloats(random, count+8), float32(random.NormFloat64())
			want := slices.Clone(got)
			for i := range count {
				want[i] /= divisor
			}
			Divide(got[:count], divisor)
			if !bytes.Equal(bitsOf(got), bitsOf(want)) {
				t.Fatalf("%d values:\ngot  %v\nwant %v", count, got, want)
			}
		}
	})
}

func TestTranspose(t *testing.T) {
	src := noise(1 << 15)
	bothWays(t, func(t *testing.T, random *rand.Rand) {
		for i := range 800 {
			width, rows, columns := 1<<(i%4), 1+random.IntN(40), 1+random.IntN(40)
			dstStride, srcStride := rows*width+random.IntN(9), columns*width+random.IntN(9)
			got, want := make([]byte, columns*dstStride), make([]byte, columns*dstStride)
			for j := range rows * columns {
				row, column := j/columns, j%columns
				copy(want[column*dstStride+row*width:][:width], src[row*srcStride+column*width:])
			}
			Transpose(got, src, dstStride, srcStride, rows, columns, width)
			if !bytes.Equal(got, want) {
				t.Fatalf("%d by %d elements of %d bytes are wrong", rows, columns, width)
			}
		}
	})
}
