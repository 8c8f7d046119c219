package array_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/test/fixture"
)

// A model is an array beside the bytes that it should have, worked out whole and in the plainest way.
type model struct {
	*array.Array
	want   []byte
	mapped bool
	recipe string
}

type stacker struct {
	*rand.Rand
	t *testing.T
}

func (s stacker) leaf() model {
	size := s.IntN(1 << s.IntN(19))
	data := fixture.Random(byte(s.Uint32()), size)
	switch s.IntN(4) {
	case 0:
		part := storedPart(s.t, fixture.Seekable(data, 1000+s.IntN(100_000)), codec.SeekableZstd(int64(size)))
		return model{array.Of(part), data, false, "frames"}
	case 1:
		part := storedPart(s.t, data)
		part.Digest = &tensor.Digest{Algorithm: "sha256", Sum: fixture.SHA256(data)}
		return model{array.Of(part), data, true, "digest"}
	}
	part := storedPart(s.t, slices.Concat([]byte("before"), data, []byte("after")))
	part.Offset, part.Length, part.Size = 6, int64(size), int64(size)
	return model{array.Of(part), data, true, "stored"}
}

// typed cuts m to whole elements of a type, as a vector.
func typed(m model, dtype tensor.DType) model {
	block, _ := dtype.Block()
	blocks := int64(len(m.want)) / block.Bytes
	a := array.As(array.Range(m.Array, 0, blocks*block.Bytes), dtype, tensor.Shape{blocks * block.Elements})
	return model{a, m.want[:blocks*block.Bytes], m.mapped, m.recipe}
}

func float32Bytes(values []float32) []byte {
	data, _ := binary.Append(nil, binary.LittleEndian, values)
	return data
}

func (s stacker) cast(m model) model {
	dtype := []tensor.DType{tensor.Int8, tensor.Uint4, tensor.Int16, "q8_0"}[s.IntN(4)]
	m = typed(m, dtype)
	var values []float32
	for i, b := range m.want {
		switch {
		case dtype == tensor.Int8:
			values = append(values, float32(int8(b)))
		case dtype == tensor.Uint4:
			values = append(values, float32(b&15), float32(b>>4))
		case dtype == tensor.Int16 && i%2 == 1:
			values = append(values, float32(int16(b)<<8|int16(m.want[i-1])))
		case dtype == "q8_0" && i%34 >= 2: // a float16 scale, and 32 codes
			half := binary.LittleEndian.Uint16(m.want[i-i%34:])
			if half>>10&31 == 31 {
				return m // the processor chooses the bits of a NaN
			}
			scale := math.Ldexp(float64(half&1023)+1024*float64(min(half>>10&31, 1)), int(max(half>>10&31, 1))-25)
			values = append(values, float32(math.Copysign(scale, float64(int16(half|1))))*float32(int8(b)))
		}
	}
	recipe := fmt.Sprintf("cast(%s as %s)", m.recipe, dtype)
	return model{array.Cast(m.Array, tensor.Float32), float32Bytes(values), false, recipe}
}

func (s stacker) transpose(m model) model {
	columns := 1 + s.IntN(50)
	rows := len(m.want) / 2 / columns
	var want []byte
	for column := range columns {
		for row := range rows {
			want = append(want, m.want[2*(row*columns+column):][:2]...)
		}
	}
	step := codec.Gather(2, 0, tensor.Shape{int64(columns), int64(rows)}, []int64{2, 2 * int64(columns)})
	return model{array.Decoded(m.Array, step), want, false, "transpose(" + m.recipe + ")"}
}

// matrices cuts m to a stack of matrices of a type.
func (s stacker) matrices(m model, dtype tensor.DType) model {
	m = typed(m, dtype)
	count, columns := 1+s.Int64N(3), 1+s.Int64N(1<<s.IntN(12))
	shape := tensor.Shape{count, m.Elements() / count / columns, columns}
	size, _ := dtype.Size(shape)
	return model{array.As(array.Range(m.Array, 0, size), dtype, shape), m.want[:size], m.mapped, m.recipe}
}

func (s stacker) swapAxes(m model) model {
	width := int64(1) << s.IntN(4)
	m = s.matrices(m, map[int64]tensor.DType{1: tensor.Uint8, 2: tensor.Int16, 4: tensor.Int32, 8: tensor.Int64}[width])
	rows, columns := m.Shape[1], m.Shape[2]
	var want []byte
	for i := range m.Elements() {
		want = append(want, m.want[(i-i%(rows*columns)+i%rows*columns+i/rows%columns)*width:][:width]...)
	}
	return model{array.Transpose(m.Array), want, false, fmt.Sprintf("swap(%s as %s %v)", m.recipe, m.DType, m.Shape)}
}

// someRows shuffles the rows or not, and then takes a range of them.
func (s stacker) someRows(m model) model {
	m = s.matrices(m, tensor.Int16)
	rows, rowBytes := m.Shape[0]*m.Shape[1], 2*m.Shape[2]
	m.Array = array.As(m.Array, m.DType, tensor.Shape{rows, m.Shape[2]})
	if s.IntN(3) > 0 {
		op, order := fmt.Sprint("shuffle", s.Uint64()), s.Perm(int(rows))
		var want []byte
		for _, row := range order {
			want = append(want, m.want[int64(row)*rowBytes:][:rowBytes]...)
		}
		permuted := array.PermuteRows(op, m.Array, func(row int64) int64 { return int64(order[row]) })
		m = model{permuted, want, false, "rows(" + m.recipe + ")"}
	}
	start, end := s.Int64N(rows/3+1), rows-s.Int64N(rows/3+1)
	some := array.RowRange(m.Array, start, end)
	return model{some, m.want[start*rowBytes : end*rowBytes], m.mapped, "rowRange(" + m.recipe + ")"}
}

// round takes 16-bit integers to bfloat16, which has 8 digits.
func (s stacker) round(m model) model {
	m = typed(m, tensor.Int16)
	var want []byte
	for pair := range slices.Chunk(m.want, 2) {
		fraction, exponent := math.Frexp(float64(int16(binary.LittleEndian.Uint16(pair))))
		rounded := float32(math.Ldexp(math.RoundToEven(fraction*256), exponent-8))
		want = append(want, float32Bytes([]float32{rounded})[2:]...)
	}
	twice := array.Round(array.Unrounded(array.Round(m.Array, tensor.Float16)), tensor.BFloat16)
	return model{twice, want, false, "round(" + m.recipe + ")"}
}

// mix reads its second input at other positions than its own, as scales are.
func (s stacker) mix(x, y model) model {
	x, y = typed(x, tensor.Uint16), typed(y, tensor.Uint8)
	grain := int64(1 + s.IntN(40))
	if len(y.want) == 0 {
		return x
	}
	var want []byte
	for i := range x.Elements() {
		sum := binary.LittleEndian.Uint16(x.want[2*i:]) + uint16(y.want[i/grain%y.Size])
		want = binary.LittleEndian.AppendUint16(want, sum)
	}
	kernel := func(ctx context.Context, in array.Readers, dst []uint16, first int64) error {
		if end := first + int64(len(dst)); first%grain != 0 || end%grain != 0 && end != x.Elements() {
			return fmt.Errorf("asked for %d to %d at a grain of %d", first, end, grain)
		}
		added := make([]byte, y.Size)
		if err := in[1].Read(ctx, added, 0); err != nil {
			return err
		}
		err := array.Elements(ctx, in[0], dst, first)
		for i := range dst {
			dst[i] += uint16(added[(first+int64(i))/grain%y.Size])
		}
		return err
	}
	a := array.Compute(fmt.Sprint("mix", grain), x.Shape, grain, kernel, x.Array, y.Array)
	return model{a, want, false, fmt.Sprintf("mix(%s, %s)", x.recipe, y.recipe)}
}

func (s stacker) concat(depth int) model {
	var pieces []model
	var ends []int64
	var want []byte
	var recipes []string
	for range s.IntN(4) {
		piece := s.stack(depth)
		pieces, want, recipes = append(pieces, piece), append(want, piece.want...), append(recipes, piece.recipe)
		ends = append(ends, int64(len(want)))
	}
	joined := array.Concat(ends, func(i int) *array.Array { return pieces[i].Array })
	return model{joined, want, false, "concat(" + strings.Join(recipes, ", ") + ")"}
}

func (s stacker) stack(depth int) model {
	depth--
	if depth < 0 {
		return s.leaf()
	}
	if s.IntN(7) == 0 {
		return s.concat(depth)
	}
	switch m := s.stack(depth); s.IntN(9) {
	case 0:
		start := s.IntN(len(m.want) + 1)
		end := start + s.IntN(len(m.want)-start+1)
		some := array.Range(m.Array, int64(start), int64(end))
		return model{some, m.want[start:end], m.mapped, "range(" + m.recipe + ")"}
	case 1:
		header := fixture.Random(9, s.IntN(200))
		return model{array.Prefix(header, m.Array), slices.Concat(header, m.want), false, "prefix(" + m.recipe + ")"}
	case 2:
		size := min(m.Size, 200_000)
		return s.cast(model{array.Range(m.Array, 0, size), m.want[:size], m.mapped, m.recipe})
	case 3:
		return s.transpose(m)
	case 4:
		return s.mix(m, s.stack(depth))
	case 5:
		return s.swapAxes(m)
	case 6:
		return s.someRows(m)
	case 7:
		return s.round(m)
	default:
		return model{array.Of(new(m.Part())), m.want, m.mapped, "part(" + m.recipe + ")"}
	}
}

func TestRandomStacksAgreeWithANaiveReference(t *testing.T) {
	// One cache for all, and small, so that a key which says too little and an evicted entry would both show.
	store, ctx := array.NewStore(fixture.Cache(t, 2<<20), true, true), t.Context()
	for seed := range uint64(400) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s := stacker{rand.New(rand.NewPCG(seed, 14)), t}
			m := s.stack(s.IntN(5))
			r, err := store.Open(ctx, m.Array)
			if err != nil || m.Size != int64(len(m.want)) {
				t.Fatalf("%s: %d bytes, want %d; %v", m.recipe, m.Size, len(m.want), err)
			}
			defer r.Close()
			for i := range 20 {
				offset := s.Int64N(m.Size + 1)
				length := s.Int64N(min(m.Size-offset, 1<<s.IntN(20)) + 1)
				if i == 19 {
					offset, length = 0, m.Size
				}
				got, want := bytes.Repeat([]byte{0xee}, int(length)+i%2)[i%2:], m.want[offset:][:length]
				if err := r.Read(ctx, got, offset); err != nil || !bytes.Equal(got, want) {
					t.Fatalf("%s: %d bytes at %d are wrong, or %v", m.recipe, length, offset, err)
				}
				slice, err := r.MappedRange(ctx, offset, length)
				if err != nil || (slice != nil || m.mapped) && !bytes.Equal(slice, want) {
					t.Fatalf("%s: the mapping of %d bytes at %d is wrong or missing, or %v",
						m.recipe, length, offset, err)
				}
			}
			if r.Read(ctx, make([]byte, 2), m.Size-1) == nil {
				t.Error("read past the end")
			}
		})
	}
}

func TestAPieceOpensOnlyWhenItIsReadAndStaysASlice(t *testing.T) {
	sound, damaged := storedPart(t, []byte("sound")), storedPart(t, []byte("wrong"))
	damaged.Digest = &tensor.Digest{Algorithm: "sha256", Sum: fixture.SHA256([]byte("right"))}
	parts := []*tensor.Part{damaged, sound}
	joined := array.Concat([]int64{5, 10}, func(i int) *array.Array { return array.Of(parts[i]) })
	r, err := array.NewStore(nil, true, true).Open(t.Context(), joined)
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	got, err := r.MappedRange(t.Context(), 6, 4)
	if string(got) != "ound" || !slices.Equal(slices.Collect(joined.Extents), parts) {
		t.Errorf("got %q, %v", got, err)
	}
	if err := r.Read(t.Context(), make([]byte, 2), 4); err == nil || strings.Count(err.Error(), "/model: ") != 1 {
		t.Errorf("the damaged piece gives %v", err)
	}
}

func TestAReaderThatGivesUpLeavesTheDecodeToTheOthers(t *testing.T) {
	started, proceed := make(chan struct{}), make(chan struct{})
	step := &spy{Step: codec.Swap(4, 2), before: func() { close(started); <-proceed }}
	part, store := storedPart(t, []byte("abcd"), step), array.NewStore(fixture.Cache(t, 0), true, true)
	impatient, giveUp := context.WithCancel(t.Context())
	go func() { <-started; giveUp() }()
	if _, err := store.Open(impatient, array.Of(part)); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	close(proceed)
	if got, err := readAll(store, part); string(got) != "badc" || step.runs.Load() != 1 {
		t.Errorf("got %q in %d runs, %v", got, step.runs.Load(), err)
	}
}
