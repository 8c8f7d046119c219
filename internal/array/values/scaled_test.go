package values

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/source"
	"tensorfs/internal/test/fixture"
)

func scaledPart(name string, dtype tensor.DType, values any) tensor.Part {
	data, _ := binary.Append(nil, binary.LittleEndian, values)
	block, _ := dtype.Block()
	size := int64(len(data))
	return tensor.Part{
		Name: name, DType: dtype, Shape: tensor.Shape{size / block.Bytes * block.Elements},
		Size: size, File: &tallyFile{data: fixture.File(name, data)}, Length: size,
	}
}

type floats struct{ *array.Reader }

func (r floats) Read(dst []float32, first int64) error {
	return array.Elements(context.Background(), r.Reader, dst, first)
}

func openFloats(store *array.Store, of *tensor.Tensor) (floats, error) {
	r, err := store.Open(context.Background(), Float32(of))
	return floats{r}, err
}

func mustOpenScaled(t testing.TB, store *array.Store, of *tensor.Tensor) floats {
	t.Helper()
	r, err := openFloats(store, of)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = r.Close() })
	return r
}

func uncached() *array.Store { return array.NewStore(nil, false, false) }

// readScaled returns all values, once it has seen that windows of any length agree with them.
func readScaled(t *testing.T, store *array.Store, of *tensor.Tensor) []float32 {
	t.Helper()
	r := mustOpenScaled(t, store, of)
	count, _ := of.Shape.Elements()
	whole := make([]float32, count)
	if err := r.Read(whole, 0); err != nil {
		t.Fatal(err)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 60 {
		first := random.Int64N(count + 1)
		window := make([]float32, random.Int64N(min(count-first, 1<<random.IntN(17))+1))
		if err := r.Read(window, first); err != nil {
			t.Fatal(err)
		}
		sameBits := func(a, b float32) bool { return math.Float32bits(a) == math.Float32bits(b) }
		if !slices.EqualFunc(window, whole[first:][:len(window)], sameBits) {
			t.Fatalf("%d values from %d differ from those of the whole", len(window), first)
		}
	}
	return whole
}

// Each code is 1 and each scale is its group's number, so the values spell out the grouping.
func TestEachElementGetsTheScaleOfItsGroup(t *testing.T) {
	for _, shape := range []tensor.Shape{
		{9000, 2, 3}, {2, 3, 20000}, {3, 20000, 2}, {7, 1, 5000}, {50, 700, 1}, {5, 60, 130},
	} {
		along, inner := shape[1], shape[2]
		count := shape[0] * along * inner
		for name, groupOf := range map[string]func(int64) int64{
			"channel": func(i int64) int64 { return i / inner % along },
			"lane":    func(i int64) int64 { return i/inner/along*inner + i%inner },
		} {
			scales := make([]float32, groupOf(count-1)+1)
			for i := range scales {
				scales[i] = float32(i)
			}
			of := groupedTensor(shape, 8, 8, 0)
			of.Parts = []tensor.Part{
				scaledPart("data", tensor.Uint8, slices.Repeat([]byte{1}, int(count))),
				scaledPart("scales", tensor.Float32, scales),
			}
			for i, got := range readScaled(t, uncached(), of) {
				if want := groupOf(int64(i)); got != float32(want) {
					t.Fatalf("%v by %s: element %d is in group %v, want %d", shape, name, i, got, want)
				}
			}
		}
	}
}

// tallyFile is a model file in memory that counts the bytes read from it.
type tallyFile struct {
	source.File
	data  tensor.File
	bytes int
	err   error
}

func (*tallyFile) Pull(_, _ int64) {}
func (*tallyFile) Check() error    { return nil }
func (f *tallyFile) Path() string  { return f.data.Name() }

func (f *tallyFile) ReadFull(_ context.Context, p []byte, offset int64) error {
	f.bytes += len(p)
	if f.err != nil {
		return f.err
	}
	_, err := f.data.ReadAt(p, offset)
	return err
}

func TestScaledReadTouchesOnlyItsGroups(t *testing.T) {
	of := groupedTensor(tensor.Shape{64, 4096}, 4, 32, 128)
	of.Attributes["zero_point"] = map[string]any{"form": "tensor", "packing": "plain"}
	of.Parts = append(of.Parts, scaledPart("zeros", tensor.Uint8, make([]byte, 64*32)))
	for i, want := range []int{512, 8 * 4, 8} {
		file := of.Parts[i].File.(*tallyFile)
		file.bytes = 0
		r := mustOpenScaled(t, uncached(), of)
		if err := r.Read(make([]float32, 1024), 100*1024); err != nil || file.bytes != want {
			t.Errorf("read %d bytes of %s, want %d (%v)", file.bytes, file.Path(), want, err)
		}
		file.err = io.ErrClosedPipe
		if err := r.Read(make([]float32, 1), 0); !errors.Is(err, file.err) {
			t.Errorf("a failed read of %s gave %v", file.Path(), err)
		}
		file.err = nil
	}
}

type scaledRefusal struct {
	reason string
	kind   error
	edit   func(*tensor.Tensor)
}

func checkScaledRefusals(t *testing.T, sound func() *tensor.Tensor, refusals []scaledRefusal) {
	t.Helper()
	mustOpenScaled(t, uncached(), sound())
	for i, part := range sound().Parts {
		refusals = append(refusals,
			scaledRefusal{part.Name, tensor.ErrMalformed, func(of *tensor.Tensor) { of.Parts[i].Name = "other" }},
			scaledRefusal{part.Name, tensor.ErrMalformed, func(of *tensor.Tensor) { of.Parts[i].Size-- }})
	}
	for key := range sound().Attributes {
		spoil := func(of *tensor.Tensor) { of.Attributes[key] = "other" }
		refusals = append(refusals, scaledRefusal{"", tensor.ErrMalformed, spoil})
	}
	for i, refusal := range refusals {
		of := sound()
		refusal.edit(of)
		if err := Check(of); !errors.Is(err, refusal.kind) || !strings.Contains(err.Error(), refusal.reason) {
			t.Errorf("case %d: got %v, want %v with %q", i, err, refusal.kind, refusal.reason)
		}
	}
}

func BenchmarkScaled(b *testing.B) {
	shape := tensor.Shape{1024, 1024}
	baseline := &tensor.Tensor{Layout: tensor.Dense, Shape: shape, Parts: channelTensor(shape, 0).Parts[:1]}
	for _, of := range []*tensor.Tensor{
		baseline, mxTensor(shape), groupedTensor(shape, 4, 32, 128), channelTensor(shape, 0),
	} {
		b.Run(of.Layout, func(b *testing.B) {
			r := mustOpenScaled(b, uncached(), of)
			dst := make([]float32, 1<<20)
			b.SetBytes(4 << 20)
			b.ReportAllocs()
			for b.Loop() {
				if err := r.Read(dst, 0); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
