package quantize

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/numeric"
	"tensorfs/internal/source"
	"tensorfs/internal/test/fixture"
)

// A sample is what testdata/generate/ggml_quantizers.py wrote.
type sample struct {
	Name         string
	SHA256       map[tensor.DType]string
	SquaredError map[tensor.DType]float64 `json:"squared_error"`
	values       []float32
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func decoded(dtype tensor.DType, data []byte) []float32 {
	block, _ := dtype.Block()
	values := make([]float32, int64(len(data))/block.Bytes*block.Elements)
	numeric.Float32(dtype)(values, data)
	return values
}

func allSamples() []float32 {
	return decoded(tensor.Float32, must(os.ReadFile(fixture.Path("ggml/samples.f32"))))
}

func samples(t *testing.T) (all []sample) {
	t.Helper()
	if err := json.Unmarshal(must(os.ReadFile(fixture.Path("ggml/samples.json"))), &all); err != nil {
		t.Fatal(err)
	}
	values := allSamples()
	size := len(values) / len(all)
	for i := range all {
		all[i].values = values[i*size:][:size]
	}
	return all
}

// matrix returns values in rows of that many columns.
func matrix(values []float32, columns int) *array.Array {
	data := must(binary.Append(nil, binary.LittleEndian, values))
	return array.Of(&tensor.Part{
		DType: tensor.Float32, Shape: tensor.Shape{int64(len(values) / columns), int64(columns)},
		Size: int64(len(data)), Length: int64(len(data)), File: source.Made("model", data),
	})
}

func readAll(t *testing.T, a *array.Array) ([]byte, error) {
	return array.NewStore(nil, false, false).ReadAll(t.Context(), a, math.MaxInt32)
}

// withEachKernel runs a test with the vector kernels, if the processor has them, and with the portable ones.
func withEachKernel(t *testing.T, test func(t *testing.T)) {
	if useVectors {
		t.Run("vector", test)
		useVectors = false
		defer func() { useVectors = true }()
	}
	t.Run("portable", test)
}

func TestClassicTypesEqualTheGGUFPackage(t *testing.T) {
	withEachKernel(t, func(t *testing.T) {
		for _, s := range samples(t) {
			for dtype, want := range s.SHA256 {
				if fixture.SHA256(must(readAll(t, Blocks("w", matrix(s.values, 32), dtype)))) != want {
					t.Errorf("%s as %s differs", s.Name, dtype)
				}
			}
		}
	})
}

func TestKTypesHaveNoMoreErrorThanLlamaCpp(t *testing.T) {
	for _, s := range samples(t) {
		for dtype, theirs := range s.SquaredError {
			var ours float64
			for i, value := range decoded(dtype, must(readAll(t, Blocks("w", matrix(s.values, 256), dtype)))) {
				ours += math.Pow(float64(value)-float64(s.values[i]), 2)
			}
			if !(math.Sqrt(ours) <= 1.005*math.Sqrt(theirs)) {
				t.Errorf("%s as %s: the squared error is %g, and that of llama.cpp %g", s.Name, dtype, ours, theirs)
			}
		}
	}
}

// The digests are of this package's own output. They change with the search, but never with the processor.
func TestKTypesGiveTheSameBytesEverywhere(t *testing.T) {
	digests := map[tensor.DType]string{
		"q4_k": "81577c7bb4fd338e", "q5_k": "5d70cfe30af8f8c9", "q6_k": "ab7d3f0bbedcbc16",
	}
	withEachKernel(t, func(t *testing.T) {
		for dtype, want := range digests {
			got := fixture.SHA256(must(readAll(t, Blocks("w", matrix(allSamples(), 256), dtype))))
			if got[:16] != want {
				t.Errorf("%s has the digest %.16s, want %s", dtype, got, want)
			}
		}
	})
}

// everyKind returns the values in each form that the package makes.
func everyKind(values []float32) map[string]*array.Array {
	const columns = 256
	kinds := map[string]*array.Array{"kept": Finite("w", matrix(values, columns))}
	kinds["FP8 codes"], kinds["FP8 scales"] = FP8("w", matrix(values, columns))
	for dtype := range encoders {
		kinds[string(dtype)] = Blocks("w", matrix(values, columns), dtype)
	}
	return kinds
}

func TestAnyRangeEqualsThatOfTheWhole(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	values := allSamples()
	unread := everyKind(values)
	for kind, a := range everyKind(values) {
		whole := must(readAll(t, a))
		for range 40 {
			start := random.Int64N(a.Size)
			end := start + 1 + random.Int64N(min(a.Size-start, 1<<random.IntN(16)))
			if !bytes.Equal(must(readAll(t, array.Range(unread[kind], start, end))), whole[start:end]) {
				t.Fatalf("%s: the bytes from %d to %d differ", kind, start, end)
			}
		}
	}
}

func wantRefusal(t *testing.T, kind string, a *array.Array, cause string) {
	t.Helper()
	_, err := readAll(t, a)
	if err == nil || !strings.Contains(err.Error(), `"w"`) || !strings.Contains(err.Error(), cause) {
		t.Errorf("%s: got %v, want an error about %q", kind, err, cause)
	}
}

func TestValuesThatATypeCannotHoldFailTheRead(t *testing.T) {
	normal := samples(t)[0].values[:512]
	with := func(position int, value float64) map[string]*array.Array {
		values := slices.Clone(normal)
		values[position] = float32(value)
		return everyKind(values)
	}
	withEachKernel(t, func(t *testing.T) {
		for _, position := range []int{0, 9, 31, 275, 511} {
			for _, value := range []float64{math.NaN(), -math.NaN(), math.Inf(1), math.Inf(-1)} {
				for kind, a := range with(position, value) {
					wantRefusal(t, kind, a, "a NaN or an infinity")
				}
			}
			for _, value := range []float64{1e9, -1e9, 1e25, math.MaxFloat32, -math.MaxFloat32} {
				kinds := with(position, value)
				for dtype := range encoders {
					wantRefusal(t, string(dtype), kinds[string(dtype)], "too large")
				}
			}
		}
	})
}

func TestRowsMustFillBlocks(t *testing.T) {
	if a := Blocks("w", matrix(make([]float32, 512), 128), "q4_k"); a.Err == nil {
		t.Error("blocks of 256 were taken from rows of 128")
	}
}

// nearestE4M3 tries every finite code. Of two that are equally near, it takes the even one.
func nearestE4M3(value float32, levels []float32) (best byte) {
	distance := func(code byte) float64 { return math.Abs(math.Abs(float64(value)) - float64(levels[code])) }
	for code := range byte(0x7F) {
		if distance(code) < distance(best) || distance(code) == distance(best) && code%2 == 0 {
			best = code
		}
	}
	if math.Signbit(float64(value)) {
		best |= 0x80
	}
	return best
}

func e4m3Levels() []float32 {
	codes := make([]byte, 0x7F)
	for i := range codes {
		codes[i] = byte(i)
	}
	return decoded(tensor.Float8E4M3FN, codes)
}

func TestFP8RoundsToNearestEven(t *testing.T) {
	levels := e4m3Levels()
	values := []float32{1e-45, 448.00006}
	for i, level := range levels[1:] {
		tie := (level + levels[i]) / 2
		values = append(values, level, tie, -tie, math.Nextafter32(tie, 0), math.Nextafter32(tie, 500))
	}
	withEachKernel(t, func(t *testing.T) {
		codes := make([]byte, len(values))
		encodeFP8(codes, values, 1)
		for i, value := range values {
			if want := nearestE4M3(value, levels); codes[i] != want {
				t.Errorf("%g has the code %#x, want %#x", value, codes[i], want)
			}
		}
	})
}

func TestFP8ScalesEachBlockByItsGreatestMagnitude(t *testing.T) {
	const rows, columns, blocksAcross = 150, 301, 3
	levels := e4m3Levels()
	values := allSamples()[:rows*columns]
	blockOf := func(i int) int { return i/columns/128*blocksAcross + i%columns/128 }
	magnitudes := make([]float64, 2*blocksAcross)
	for i, value := range values {
		magnitudes[blockOf(i)] = max(magnitudes[blockOf(i)], math.Abs(float64(value)))
	}
	withEachKernel(t, func(t *testing.T) {
		codeArray, scaleArray := FP8("w", matrix(values, columns))
		scales := decoded(tensor.Float32, must(readAll(t, scaleArray)))
		for i, magnitude := range magnitudes {
			if math.Abs(float64(scales[i])*448/magnitude-1) > 2e-7 {
				t.Errorf("block %d has the scale %g, and the greatest magnitude %g", i, scales[i], magnitude)
			}
		}
		for i, code := range must(readAll(t, codeArray)) {
			scaled := values[i] / scales[blockOf(i)]
			if code != nearestE4M3(scaled*0.999999, levels) && code != nearestE4M3(scaled*1.000001, levels) {
				t.Fatalf("element %d, which scales to %g, has the code %#x", i, scaled, code)
			}
		}
	})
}

func TestFP8ScalesAreNormalNumbers(t *testing.T) {
	for _, value := range []float32{0, 1e-45, 1e-37, math.MaxFloat32} {
		codes, scales := FP8("w", matrix([]float32{value}, 1))
		scale := decoded(tensor.Float32, must(readAll(t, scales)))[0]
		if code := must(readAll(t, codes))[0]; !(scale >= 0x1p-126 && scale < 1e38) || code > 0x7E {
			t.Errorf("%g has the scale %g and the code %#x", value, scale, code)
		}
	}
}
