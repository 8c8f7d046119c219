package numeric

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/numeric/ggml"
	"tensorfs/internal/test/fixture"
)

// answer holds the hashes of what numpy converts a type's patterns to.
type answer struct {
	Count                   int
	Float32, Float64, Int64 string
}

func readFixture(t testing.TB, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(fixture.Path("numeric/" + name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func answers(t testing.TB) map[tensor.DType]answer {
	t.Helper()
	var file struct{ Types map[tensor.DType]answer }
	if err := json.Unmarshal(readFixture(t, "answers.json"), &file); err != nil || len(file.Types) == 0 {
		t.Fatalf("no answers: %v", err)
	}
	return file.Types
}

// patterns returns every code of an 8- or 16-bit type, and the stored elements of any other.
func patterns(t testing.TB, dtype tensor.DType) []byte {
	t.Helper()
	block, _ := dtype.Block()
	if block.Elements > 1 || block.Bytes > 2 {
		return readFixture(t, string(dtype)+".bin")
	}
	var src []byte
	for code := range 1 << (8 * block.Bytes) {
		src = append(src, []byte{byte(code), byte(code >> 8)}[:block.Bytes]...)
	}
	return src
}

func sizeOf(dtype tensor.DType, count int) int {
	size, _ := dtype.Size(tensor.Shape{int64(count)})
	return int(size)
}

func noise(size int) []byte {
	src := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(src)
	return src
}

func converted[T number](convert func([]T, []byte), count int, src []byte) []T {
	dst := make([]T, count)
	convert(dst, src)
	return dst
}

// bitsOf lets NaNs and signed zeros be compared.
func bitsOf[T number](values []T) []byte {
	data, err := binary.Append(nil, binary.LittleEndian, values)
	if err != nil {
		panic(err)
	}
	return data
}

func TestPatternsMatchNumPy(t *testing.T) {
	for dtype, want := range answers(t) {
		t.Run(string(dtype), func(t *testing.T) {
			src := patterns(t, dtype)
			doubles := converted(Float64(dtype), want.Count, src)
			for i, value := range doubles {
				if math.IsNaN(value) {
					doubles[i] = math.Float64frombits(0x7ff8 << 48)
				}
			}
			got := answer{
				Count:   want.Count,
				Float32: fixture.SHA256(bitsOf(converted(Float32(dtype), want.Count, src))),
				Float64: fixture.SHA256(bitsOf(doubles)),
			}
			if convert := Int64(dtype); convert != nil {
				got.Int64 = fixture.SHA256(bitsOf(converted(convert, want.Count, src)))
			}
			if got != want {
				t.Errorf("got  %+v\nwant %+v", got, want)
			}
		})
	}
}

// checkPrefixes converts each short run of src, at each alignment, between elements that must not change.
func checkPrefixes[T number](t *testing.T, dtype tensor.DType, convert, reference func([]T, []byte), src []byte) {
	t.Helper()
	const longest, untouched = 70, 77
	whole := converted(reference, longest, src[:sizeOf(dtype, longest)])
	for count := range longest + 1 {
		for shift := range 32 {
			moved := slices.Concat(make([]byte, shift), src[:sizeOf(dtype, count)])[shift:]
			got := slices.Repeat([]T{untouched}, shift+count+8)
			want := slices.Clone(got)
			copy(want[shift:], whole[:count])
			convert(got[shift:shift+count], slices.Clip(moved))
			if !bytes.Equal(bitsOf(got), bitsOf(want)) {
				t.Fatalf("%s, %d elements at %d:\ngot  %v\nwant %v", dtype, count, shift, got, want)
			}
		}
	}
}

func TestAnyLengthAndAlignment(t *testing.T) {
	src := noise(1024)
	for dtype := range answers(t) {
		checkPrefixes(t, dtype, Float32(dtype), Float32(dtype), src)
		checkPrefixes(t, dtype, Float64(dtype), Float64(dtype), src)
		if convert := Int64(dtype); convert != nil {
			checkPrefixes(t, dtype, convert, convert, src)
		}
	}
}

func TestVectorCodeMatchesPortableCode(t *testing.T) {
	for dtype, convert := range vectored {
		src, count := slices.Concat(patterns(t, dtype), noise(4*batchElements)), answers(t)[dtype].Count+2*batchElements
		reference := func(dst []float32, src []byte) { portably(func() { convert(dst, src) }) }
		if !bytes.Equal(bitsOf(converted(convert, count, src)), bitsOf(converted(reference, count, src))) {
			t.Errorf("%s: the two differ", dtype)
		}
		for _, first := range []int{0, 0x7c00 - 20, 0xff80 - 20} { // subnormals, and the signalling NaNs of 16 bits
			if 2*first < len(src) {
				checkPrefixes(t, dtype, convert, reference, src[2*first:])
			}
		}
	}
}

func TestFloat64WidensFloat32AcrossBatches(t *testing.T) {
	for dtype, count := range map[tensor.DType]int{
		tensor.Float4E2M1FN: 2*batchElements + 1, tensor.Float6E3M2FN: 2*batchElements + 3,
		"q8_0": 2*batchElements + 32, "q4_k": 2*batchElements + 256,
	} {
		src := noise(sizeOf(dtype, count))
		want := make([]float64, count)
		for i, value := range converted(Float32(dtype), count, src) {
			want[i] = float64(value)
		}
		if !bytes.Equal(bitsOf(converted(Float64(dtype), count, src)), bitsOf(want)) {
			t.Errorf("%s: float64 differs from float32", dtype)
		}
	}
}

func TestBlockTypesAreDequantized(t *testing.T) {
	src := noise(sizeOf("q4_k", 256))
	got, want := converted(Float32("q4_k"), 256, src), converted(ggml.Dequantizer("q4_k"), 256, src)
	if !bytes.Equal(bitsOf(got), bitsOf(want)) || Int64("q4_k") != nil {
		t.Error("q4_k must convert to floats as ggml does, and not to integers")
	}
}

func TestOtherTypesHaveNoConverter(t *testing.T) {
	for _, dtype := range []tensor.DType{tensor.Complex64, tensor.Complex128, tensor.Unknown("float32"), ""} {
		if Float32(dtype) != nil || Float64(dtype) != nil || Int64(dtype) != nil {
			t.Errorf("%q has a converter", dtype)
		}
	}
}

// benchmark reports the bytes written per second, and the speed as a share of a plain copy of them.
func benchmark[T number](b *testing.B, name string, dtype tensor.DType, convert func([]T, []byte)) {
	b.Run(name, func(b *testing.B) {
		dst := make([]T, 32<<10)
		src, spare := noise(sizeOf(dtype, len(dst))), slices.Clone(dst)
		b.SetBytes(int64(binary.Size(dst)))
		for range b.N {
			copy(dst, spare)
		}
		copying := b.Elapsed()
		b.ResetTimer()
		for range b.N {
			convert(dst, src)
		}
		b.ReportMetric(float64(copying)/float64(b.Elapsed()), "x-copy")
	})
}

func BenchmarkFloat32(b *testing.B) {
	for _, dtype := range slices.Sorted(maps.Keys(answers(b))) {
		benchmark(b, string(dtype), dtype, Float32(dtype))
		if convert := vectored[dtype]; convert != nil {
			portably(func() { benchmark(b, string(dtype)+"-portable", dtype, convert) })
		}
	}
}

func BenchmarkFloat64(b *testing.B) {
	for _, dtype := range []tensor.DType{tensor.BFloat16, tensor.Float32, tensor.Float64, tensor.Int64} {
		benchmark(b, string(dtype), dtype, Float64(dtype))
	}
}
