package ggml

import (
	"crypto/sha256"
	"crypto/sha3"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
)

// answers is what testdata/generate/ggml_blocks.py wrote.
type answers struct {
	Blocks int
	Edges  []byte
	SHA256 map[tensor.DType]string
}

func loadAnswers(t *testing.T) (known answers) {
	t.Helper()
	text, err := os.ReadFile(fixture.Path("ggml/hashes.json"))
	if err == nil {
		err = json.Unmarshal(text, &known)
	}
	if err != nil {
		t.Fatal(err)
	}
	return known
}

func randomBlocks(dtype tensor.DType, count int) (dst []float32, src []byte) {
	elements, bytes := blockSize(dtype)
	return make([]float32, count*elements), sha3.SumSHAKE128([]byte(dtype), count*bytes)
}

// input returns random blocks, then as many with edge scales.
func (a answers) input(dtype tensor.DType) (dst []float32, src []byte) {
	dst, src = randomBlocks(dtype, a.Blocks)
	for _, random := range src {
		src = append(src, a.Edges[int(random)%len(a.Edges)])
	}
	return make([]float32, 2*len(dst)), src
}

func hash(values []float32) string {
	data := make([]byte, 0, 4*len(values))
	for _, value := range values {
		bits := math.Float32bits(value)
		if math.IsNaN(float64(value)) {
			bits = 0x7fc00000
		}
		data = binary.LittleEndian.AppendUint32(data, bits)
	}
	return fmt.Sprintf("%x", sha256.Sum256(data))
}

func TestEveryTypeGivesTheKnownAnswer(t *testing.T) {
	known := loadAnswers(t)
	if len(known.SHA256) != len(blockKernels) {
		t.Errorf("%d answers for %d types", len(known.SHA256), len(blockKernels))
	}
	for dtype, want := range known.SHA256 {
		t.Run(string(dtype), func(t *testing.T) {
			dst, src := known.input(dtype)
			Dequantizer(dtype)(dst, src)
			if got := hash(dst); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		})
	}
}

func sameBits(a, b float32) bool { return math.Float32bits(a) == math.Float32bits(b) }

func TestVectorKernelsMatchPortableAtAnyAlignment(t *testing.T) {
	if len(vectorKernels()) == 0 {
		t.Skip("no vector kernels for this processor")
	}
	known := loadAnswers(t)
	for dtype := range vectorKernels() {
		vector := Dequantizer(dtype)
		want, src := known.input(dtype)
		portable(dtype)(want, src)
		for offset := range 8 {
			got := make([]float32, offset+len(want))[offset:]
			vector(got, append(make([]byte, offset), src...)[offset:])
			if !slices.EqualFunc(got, want, sameBits) {
				t.Errorf("%s differs at alignment %d", dtype, offset)
			}
		}
	}
}

func TestOnlyDstIsWritten(t *testing.T) {
	for dtype := range blockKernels {
		elements, _ := blockSize(dtype)
		for count := range 3 {
			dst, src := randomBlocks(dtype, 3)
			Dequantizer(dtype)(dst[:count*elements], src)
			if slices.ContainsFunc(dst[count*elements:], func(value float32) bool { return value != 0 }) {
				t.Errorf("%s wrote past %d blocks", dtype, count)
			}
		}
	}
}

func TestPartialBlocksPanic(t *testing.T) {
	panics := func(dtype tensor.DType, dst []float32, src []byte) (panicked bool) {
		defer func() { panicked = recover() != nil }()
		Dequantizer(dtype)(dst, src)
		return false
	}
	for dtype := range blockKernels {
		dst, src := randomBlocks(dtype, 2)
		if !panics(dtype, dst[:len(dst)-1], src) || !panics(dtype, dst, src[:len(src)-1]) {
			t.Errorf("%s took part of a block", dtype)
		}
	}
}

func TestOtherTypesHaveNoDequantizer(t *testing.T) {
	for _, dtype := range []tensor.DType{tensor.Float16, tensor.Int4, tensor.Unknown("q4_0"), ""} {
		if Dequantizer(dtype) != nil {
			t.Errorf("%q has one", dtype)
		}
	}
}

// BenchmarkDequantize fills 1 MiB. The baseline is a copy of as many bytes.
func BenchmarkDequantize(b *testing.B) {
	const elements = 1 << 18
	run := func(name string, fill kernel, dst []float32, src []byte) {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(4 * elements)
			for b.Loop() {
				fill(dst, src)
			}
		})
	}
	floats := slices.Repeat([]float32{1}, elements)
	run("copy", func(dst []float32, _ []byte) { copy(dst, floats) }, make([]float32, elements), nil)
	for _, dtype := range slices.Sorted(maps.Keys(blockKernels)) {
		perBlock, _ := blockSize(dtype)
		dst, src := randomBlocks(dtype, elements/perBlock)
		run(string(dtype), Dequantizer(dtype), dst, src)
		if vectorKernels()[dtype] != nil {
			run(string(dtype)+"-portable", portable(dtype), dst, src)
		}
	}
}
