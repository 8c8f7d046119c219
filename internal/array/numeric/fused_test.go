package numeric

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"tensorfs/formats/tensor"
)

// A codeCase is a format, and an independent way to find the number of its i-th code.
type codeCase struct {
	name   string
	format *CodeFormat
	number func(src []byte, i int) float32
}

func codeCases() []codeCase {
	e2m1 := [16]float32{0, 0.5, 1, 1.5, 2, 3, 4, 6}
	var table [16]float32
	for i := range 16 {
		e2m1[i|8] = -e2m1[i&7]
		table[i] = float32(math.Sin(float64(i)))
	}
	nibble := func(src []byte, i int) byte { return src[i/2] >> (i % 2 * 4) & 15 }
	uint4, float4 := FormatOf(tensor.Uint4), FormatOf(tensor.Float4E2M1FN)
	float8 := make([]float32, 1)
	return []codeCase{
		{"uint4", uint4, func(src []byte, i int) float32 { return float32(nibble(src, i)) }},
		{"e2m1", float4, func(src []byte, i int) float32 { return e2m1[nibble(src, i)] }},
		{"table", TableFormat(&table).HighFirst(), func(src []byte, i int) float32 { return table[nibble(src, i^1)] }},
		{"uint4-words", uint4.InWords(2), func(src []byte, i int) float32 { return float32(nibble(src, 8*i+2)) }},
		{"e2m1-words", float4.InWords(7), func(src []byte, i int) float32 { return e2m1[nibble(src, 8*i+7)] }},
		{"int8", FormatOf(tensor.Int8), func(src []byte, i int) float32 { return float32(int8(src[i])) }},
		{"uint8", FormatOf(tensor.Uint8), func(src []byte, i int) float32 { return float32(src[i]) }},
		{"int16", FormatOf(tensor.Int16), func(src []byte, i int) float32 {
			return float32(int16(binary.LittleEndian.Uint16(src[2*i:])))
		}},
		{"float8", FormatOf(tensor.Float8E4M3FN), func(src []byte, i int) float32 {
			minifloats[tensor.Float8E4M3FN](float8, src[i:])
			return float8[0]
		}},
	}
}

// finiteCodes has no byte that is a NaN in float8.
func finiteCodes(random *rand.Rand, size int) []byte {
	codes := make([]byte, size)
	for i := range codes {
		codes[i] = byte(random.IntN(127) | random.IntN(2)<<7)
	}
	return codes
}

// hardFloats has ordinary numbers, and by the kind also ties, extreme magnitudes, or infinities and NaNs.
func hardFloats(random *rand.Rand, count, kind int) []float32 {
	values := someFloats(random, count)
	for i, value := range values {
		switch {
		case kind == 1:
			values[i] = math.Float32frombits(math.Float32bits(value) &^ (1<<(10+random.IntN(14)) - 1))
		case kind == 2:
			values[i] = float32(math.Ldexp(float64(value), random.IntN(275)-150))
		case kind == 3 && random.IntN(count) == 0:
			values[i] = math.Float32frombits(infinityBits | random.Uint32()*random.Uint32N(2))
		}
	}
	return values
}

// guarded returns room for count elements, and a check that nothing was written after them.
func guarded(precision Precision, count int) (dst Floats, isIntact func() bool) {
	size := count * precision.Bytes()
	data := bytes.Repeat([]byte{0xa5}, size+64)
	return Floats{precision, data[:size]}, func() bool { return bytes.Count(data[size:], []byte{0xa5}) == 64 }
}

// wantRounded fails unless got has the values, rounded by portable code. Any NaN stands for any other.
func wantRounded(t *testing.T, what string, got Floats, values []float32) {
	t.Helper()
	want, _ := guarded(got.Precision, len(values))
	portably(func() { want.Round(values) })
	widen := Float32(precisionTypes[got.Precision])
	gotWide, wantWide := converted(widen, len(values), got.Data), converted(widen, len(values), want.Data)
	for i, x := range gotWide {
		bothNaN := math.IsNaN(float64(x)) && math.IsNaN(float64(wantWide[i]))
		if math.Float32bits(x) != math.Float32bits(wantWide[i]) && !bothNaN {
			t.Fatalf("%s: element %d of %d is %v, want %v", what, i, len(values), x, wantWide[i])
		}
	}
}

func unfused(work func()) {
	defer func(was fusedKernels) { vector.fused = was }(vector.fused)
	vector.fused = fusedKernels{}
	work()
}

func randomFactors(random *rand.Rand, count, kind int) Factors {
	f := Factors{Run: []int64{1, 1, 16, 16, 32, 48, 128, 24, 1 << 40}[random.IntN(9)]}
	f.Skip = random.Int64N(min(f.Run, 1000)) &^ []int64{0, 15, -1}[random.IntN(3)]
	groups := int((f.Skip + int64(count) + f.Run - 1) / f.Run)
	f.Scales = hardFloats(random, groups, kind)
	f.Zeros = hardFloats(random, groups*(random.IntN(3)/2), kind)
	f.Biases = hardFloats(random, groups*(random.IntN(4)/3), kind)
	if random.IntN(6) == 0 {
		f.Overall = 1.0 / 127
	}
	if random.IntN(5) == 0 {
		f.GroupOf = make([]int32, count)
		for i := range f.GroupOf {
			f.GroupOf[i] = random.Int32N(int32(groups))
		}
		f.Zeros = hardFloats(random, groups, kind)
		for i, scale := range f.Scales {
			f.Groups = append(f.Groups, Group{Zero: f.Zeros[i], Scale: scale})
		}
	}
	return f
}

// formula returns the value of the i-th code, which stands for number.
func formula(f Factors, i int, number float32) float32 {
	group := (f.Skip + int64(i)) / f.Run
	if f.GroupOf != nil {
		group = int64(f.GroupOf[i])
	}
	if len(f.Zeros) > 0 {
		number -= f.Zeros[group]
	}
	number = float32(number * f.Scales[group])
	if len(f.Biases) > 0 {
		number += f.Biases[group]
	}
	if f.Overall != 0 {
		number *= f.Overall
	}
	return number
}

func TestDequantize(t *testing.T) {
	bothWays(t, func(t *testing.T, random *rand.Rand) {
		for _, c := range codeCases() {
			for i := range 1200 {
				precision, kind := Precision(i%3), i/3%4
				count, first := 1+random.IntN(400), random.IntN(3)*random.IntN(9)
				if i%101 == 0 {
					count += 17 * maxRuns
				}
				src, f := finiteCodes(random, ((first+count)*c.format.bits+7)/8), randomFactors(random, count, kind)
				if kind == 3 {
					src[random.IntN(len(src))] |= 0x7f
				}
				values := make([]float32, count)
				for j := range values {
					values[j] = formula(f, j, c.number(src, first+j))
				}
				what := fmt.Sprintf("%s, case %d", c.name, i)
				got, isIntact := guarded(precision, count)
				c.format.Dequantize(got, src, first, f)
				wantRounded(t, what, got, values)
				twin, _ := guarded(precision, count)
				unfused(func() { c.format.Dequantize(twin, src, first, f) })
				if !bytes.Equal(got.Data, twin.Data) || !isIntact() {
					t.Fatalf("%s: the bits of a NaN differ from the twin's, or it wrote past the end", what)
				}
			}
		}
	})
}

// The kernel from float8 to bfloat16 adds exponents itself, so it is tried with every code and every exponent.
func TestFloat8AtEveryScale(t *testing.T) {
	random, format := rand.New(rand.NewPCG(1, 2)), FormatOf(tensor.Float8E4M3FN)
	codes := make([]byte, 256)
	for i := range codes {
		if i&0x7f != 0x7f {
			codes[i] = byte(i)
		}
	}
	numbers, values := converted(minifloats[tensor.Float8E4M3FN], len(codes), codes), make([]float32, len(codes))
	for i := range uint32(512 * 8) {
		scale := math.Float32frombits(i<<23 | random.Uint32N(1<<23)&^(1<<random.IntN(24)-1))
		for j, number := range numbers {
			values[j] = number * scale
		}
		got, _ := guarded(Brain, len(codes))
		format.Dequantize(got, codes, 0, Factors{Run: 256, Scales: []float32{scale}})
		wantRounded(t, fmt.Sprint("scale ", scale), got, values)
	}
}

// A kernel that always gave up would pass the other tests.
func TestFusedKernelsTakeOrdinaryWeights(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, c := range codeCases() {
		for precision := range precisions {
			for _, run := range []int64{1, 16, 128} {
				f := Factors{Run: run, Scales: normals(random, 256)}
				dst, _ := guarded(precision, 256)
				count, isDone := c.format.fused(dst, finiteCodes(random, 1024), 0, &f)
				if hasKernel := c.format.runsKernel(precision, &f) != nil; count != 256 || isDone != hasKernel {
					t.Errorf("%s in runs of %d to precision %d: %d elements, %v", c.name, run, precision, count, isDone)
				}
			}
		}
	}
}

func TestDequantizeRows(t *testing.T) {
	random, format := rand.New(rand.NewPCG(1, 2)), FormatOf(tensor.Uint4)
	for i := range 200 {
		precision, width, kind := Half+Precision(i%2), 16*(1+random.IntN(9)), i/2%4
		if !format.TakesRows(precision, width) {
			t.Skip("no kernel for this processor")
		}
		groups, groupOf := reinterpret[RowGroup](hardFloats(random, 5*2*GroupRows, kind)), make([]int32, width)
		for column := range groupOf {
			groupOf[column] = random.Int32N(5)
		}
		src, values, hasNaN := noise(1+GroupRows*width/2), make([]float32, GroupRows*width), false
		for j := range values {
			group, code := groups[groupOf[j%width]], src[1+j/2]>>(j%2*4)&15
			values[j] = (float32(code) - group.Zeros[j/width]) * group.Scales[j/width]
			hasNaN = hasNaN || math.IsNaN(float64(values[j]))
		}
		got, isIntact := guarded(precision, len(values))
		if isDone := format.DequantizeRows(got, src, 2, groupOf, groups); isDone == hasNaN || !isIntact() {
			t.Fatalf("case %d: done is %v with NaNs %v, or it wrote past the end", i, isDone, hasNaN)
		}
		if !hasNaN {
			wantRounded(t, fmt.Sprint("case ", i), got, values)
		}
	}
}

// The kernel adds exponents itself, so it is tried with every code at every exponent, and with other scales.
func TestDequantizeWordRows(t *testing.T) {
	if vector.fused.wordRowsE2M1[Brain] == nil {
		t.Skip("no kernel for this processor")
	}
	const width = 48
	random, levels := rand.New(rand.NewPCG(1, 2)), FormatOf(tensor.Float4E2M1FN).levels
	for i := range uint32(512 * 24) {
		exponent, fraction := i%512, uint32(1)<<(i/512)>>1 // with the sign; at most one bit
		column, words, scales := random.IntN(width), make([]uint32, width), make([]float32, width)
		for j := range words {
			words[j] = random.Uint32()
			scales[j] = math.Float32frombits((2 + random.Uint32N(251)) << 23)
		}
		words[column] = 0x76543210 ^ random.Uint32()&0x88888888
		scales[column] = math.Float32frombits(exponent<<23 | fraction)
		got, isIntact := guarded(Brain, GroupRows*width)
		isDone := DequantizeWordRows(got, reinterpret[byte](words), scales)
		if isDone != (fraction == 0 && exponent >= 2 && exponent <= 252) || !isIntact() {
			t.Fatalf("scale %v: done is %v, or it wrote past the end", scales[column], isDone)
		}
		if isDone {
			values := make([]float32, got.Len())
			for j := range values {
				values[j] = levels[words[j%width]>>(j/width*4)&15] * scales[j%width]
			}
			wantRounded(t, fmt.Sprint("scale ", scales[column]), got, values)
		}
	}
}

func TestAddProduct(t *testing.T) {
	bothWays(t, func(t *testing.T, random *rand.Rand) {
		for i := range 360 {
			from, to, kind := Precision(i%3), Precision(i/3%3), i/9%4
			rows, rank, scale := 1+random.IntN(14), 1+random.IntN(20), float32(0.7)
			columns := []int{1, 16, 27, 32, 64, 80, 224, 2336}[random.IntN(8)]
			left, right := someFloats(random, rows*rank), someFloats(random, rank*columns)
			src, _ := guarded(from, rows*columns)
			src.Round(hardFloats(random, src.Len(), kind))
			values := converted(Float32(precisionTypes[from]), src.Len(), src.Data)
			for j := range values {
				var sum float32
				for k := range rank {
					sum += float32(left[j/columns*rank+k] * right[k*columns+j%columns])
				}
				values[j] += float32(sum * scale)
			}
			product := NewProduct(rank, columns, scale)
			for k, row := range slices.Collect(slices.Chunk(right, columns)) {
				product.SetRight(k, row)
			}
			start := random.IntN(columns) * random.IntN(2)
			end := max(len(values)-random.IntN(columns)*random.IntN(2), start+1)
			got, isIntact := guarded(to, end-start)
			AddProduct(product, got, src.Slice(start, end), start, left)
			wantRounded(t, fmt.Sprint("case ", i), got, values[start:end])
			twin, _ := guarded(to, end-start)
			unfused(func() { AddProduct(product, twin, src.Slice(start, end), start, left) })
			if !bytes.Equal(got.Data, twin.Data) || !isIntact() {
				t.Fatalf("case %d: the bits of a NaN differ from the twin's, or it wrote past the end", i)
			}
		}
	})
}

// benchmarkFused times work with the fused kernels, and in separate passes.
func benchmarkFused(b *testing.B, name string, dst Floats, work func()) {
	timed := func(b *testing.B) {
		b.SetBytes(int64(len(dst.Data)))
		for b.Loop() {
			work()
		}
	}
	b.Run(name+"/fused", timed)
	unfused(func() { b.Run(name+"/passes", timed) })
}

func BenchmarkDequantize(b *testing.B) {
	const count = 16 << 10
	random := rand.New(rand.NewPCG(1, 2))
	src, scales := finiteCodes(random, 4*count), normals(random, count)
	dst, _ := guarded(Brain, count)
	runs := map[string][]int64{
		"uint4": {128}, "e2m1": {16, 32}, "uint4-words": {128}, "e2m1-words": {1}, "int8": {4096}, "float8": {128},
	}
	for _, c := range codeCases() {
		for _, run := range runs[c.name] {
			f := Factors{Run: run, Scales: scales}
			benchmarkFused(b, fmt.Sprint(c.name, "-", run), dst, func() { c.format.Dequantize(dst, src, 0, f) })
		}
	}
	f, format := Factors{GroupOf: make([]int32, count), Groups: reinterpret[Group](scales)}, FormatOf(tensor.Uint4)
	for i := range f.GroupOf {
		f.GroupOf[i] = random.Int32N(count / 128)
	}
	benchmarkFused(b, "gathered", dst, func() { format.Dequantize(dst, src, 0, f) })
	if width := count / GroupRows; format.TakesRows(Brain, width) {
		b.Run("gathered/rows", func(b *testing.B) {
			b.SetBytes(int64(len(dst.Data)))
			for b.Loop() {
				format.DequantizeRows(dst, src, 0, f.GroupOf[:width], reinterpret[RowGroup](scales))
			}
		})
	}
}

func BenchmarkAddProduct(b *testing.B) {
	const rank, columns, rows = 16, 8192, 16
	random := rand.New(rand.NewPCG(1, 2))
	left, product := normals(random, rows*rank), NewProduct[float32](rank, columns, 2)
	src, _ := guarded(Brain, rows*columns)
	dst, _ := guarded(Brain, rows*columns)
	benchmarkFused(b, "rank-16", dst, func() { AddProduct(product, dst, src, 0, left) })
}
