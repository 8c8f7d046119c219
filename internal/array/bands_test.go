package array_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/memory"
	"tensorfs/internal/source"
	"tensorfs/internal/test/fixture"
)

func transposedByIndex(data []byte, shape tensor.Shape, size int64) []byte {
	rows, columns, want := shape[1], shape[2], make([]byte, len(data))
	for i := range int64(len(data)) / size {
		to := i - i%(rows*columns) + i%columns*rows + i/columns%rows
		copy(want[to*size:][:size], data[i*size:])
	}
	return want
}

// Each matrix has several bands, which are gathered from the file's mapping where the system allows it.
func TestStoredMatricesAreTransposedInOrderAndAtRandom(t *testing.T) {
	const headerBytes = 13
	for dtype, shape := range map[tensor.DType]tensor.Shape{
		tensor.Uint8:      {1, 1201, 4099},
		tensor.BFloat16:   {2, 4103, 601},
		tensor.Int32:      {1, 21, 70_001}, // runs longer than a patch takes
		tensor.Float32:    {3, 1030, 777},
		tensor.Float64:    {1, 5003, 131},
		tensor.Complex128: {1, 300, 601},
	} {
		size, _ := dtype.Size(shape)
		block, _ := dtype.Block()
		data := fixture.Random(3, int(headerBytes+size))
		want := transposedByIndex(data[headerBytes:], shape, block.Bytes)
		stored := array.Range(array.Of(storedPart(t, data)), headerBytes, headerBytes+size)
		r := openArray(t, array.NewStore(nil, false, false), array.Transpose(array.As(stored, dtype, shape)))
		check := func(offset, length int64) {
			got := make([]byte, min(length, size-offset))
			if err := r.Read(t.Context(), got, offset); err != nil || !bytes.HasPrefix(want[offset:], got) {
				t.Fatalf("%s %v: %d bytes at %d are wrong, or %v", dtype, shape, len(got), offset, err)
			}
		}
		const step = 100_003
		for offset := int64(0); offset < size; offset += step {
			check(offset, step)
		}
		random := rand.New(rand.NewPCG(1, 2))
		for range 20 {
			check(random.Int64N(size), random.Int64N(1<<20))
		}
	}
}

func TestGatheringFromAFileThatWasCutNamesTheFile(t *testing.T) {
	shape := tensor.Shape{1024, 2048}
	part := storedPart(t, make([]byte, 4*1024*2048))
	path := part.File.(source.File).Path()
	r := openArray(t, array.NewStore(nil, false, false), array.Transpose(array.As(array.Of(part), tensor.Int32, shape)))
	if err := os.Truncate(path, 1<<20); err != nil {
		t.Fatal(err)
	}
	err := r.Read(t.Context(), make([]byte, 4), 0)
	if !errors.Is(err, tensor.ErrChanged) || !strings.Contains(err.Error(), path) {
		t.Errorf("got %v", err)
	}
}

// A band that is filled ahead can come late, on a busy machine, so the limits leave room for a few such.
func TestAReaderInOrderNeitherRefillsBandsNorKeepsThem(t *testing.T) {
	const matrices = 60 // of one band each, which all fit the budget
	var elementsRead atomic.Int64
	kernel := func(_ context.Context, _ array.Readers, dst []uint32, _ int64) error {
		elementsRead.Add(int64(len(dst)))
		return nil
	}
	a := array.Transpose(array.Compute("counted", tensor.Shape{matrices, 512, 512}, 1, kernel))
	store := array.NewStore(nil, false, false)
	memory.Shared.Evict(func(any) bool { return true })
	r, err := store.Open(t.Context(), a)
	if err != nil {
		t.Fatal(err)
	}
	buffer := make([]byte, 64<<10)
	for offset := int64(0); offset < r.Size; offset += int64(len(buffer)) {
		if err := r.Read(t.Context(), buffer, offset); err != nil {
			t.Fatal(err)
		}
	}
	r.Close()
	if got := elementsRead.Load(); got > a.Elements()*3/2 {
		t.Errorf("%d elements of the input were read, and it has %d", got, a.Elements())
	}
	if _, cached := memory.Shared.Usage(); cached > a.Size/2 {
		t.Errorf("%d of %d bytes are still in bands", cached, a.Size)
	}
	runtime.KeepAlive(store)
}
