package array

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
)

// cutUp splits a box at random until it has been cut depth times, on any axis, with empty boxes too.
func cutUp(random *rand.Rand, boxes *Boxes, start, size []int64, depth int) {
	if depth == 0 || len(size) == 0 {
		boxes.Add(start, size)
		return
	}
	axis := random.IntN(len(size))
	first, second, later := slices.Clone(size), slices.Clone(size), slices.Clone(start)
	first[axis] = random.Int64N(size[axis] + 1)
	second[axis] -= first[axis]
	later[axis] += first[axis]
	cutUp(random, boxes, later, second, random.IntN(depth))
	cutUp(random, boxes, start, first, depth-1)
}

// positionsIn is the array that holds, for each element of a box, its position in the whole.
func positionsIn(boxes *Boxes, i int) *Array {
	start, size := boxes.At(i)
	kernel := func(_ context.Context, _ Readers, dst []uint32, first int64) error {
		for n := range dst {
			position, rest, stride := int64(0), first+int64(n), int64(1)
			for axis := len(size) - 1; axis >= 0; axis-- {
				position += (start[axis] + rest%size[axis]) * stride
				rest, stride = rest/size[axis], stride*boxes.Shape[axis]
			}
			dst[n] = uint32(position)
		}
		return nil
	}
	return Compute(fmt.Sprint(start, size), size, 1, kernel)
}

func TestAssembledElementsLandInTheirPlaces(t *testing.T) {
	store := NewStore(fixture.Cache(t, 0), true, true)
	for seed := range uint64(400) {
		random := rand.New(rand.NewPCG(seed, 0))
		boxes := &Boxes{Shape: make(tensor.Shape, seed%5)}
		for axis := range boxes.Shape {
			boxes.Shape[axis] = 1 + random.Int64N([]int64{1, 70000, 400, 30, 9}[seed%5])
		}
		cutUp(random, boxes, make([]int64, len(boxes.Shape)), boxes.Shape, random.IntN(8))
		a := Assemble(tensor.Uint32, boxes, func(i int) *Array { return positionsIn(boxes, i) })
		r, err := store.Open(t.Context(), a)
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		var want []byte
		for i := range a.Elements() {
			want = binary.LittleEndian.AppendUint32(want, uint32(i))
		}
		for try := range int64(4) {
			offset := min(try, 1) * random.Int64N(a.Size)
			got := make([]byte, a.Size-offset-min(try, 1)*random.Int64N(a.Size-offset))
			if err := r.Read(t.Context(), got, offset); err != nil || !bytes.Equal(got, want[offset:][:len(got)]) {
				t.Fatalf("seed %d: %d bytes from %d are wrong: %v", seed, len(got), offset, err)
			}
		}
		r.Close()
	}
}

func TestBoxesMustCoverTheShapeOnce(t *testing.T) {
	for want, sides := range map[string][][4]int64{
		"no piece holds its element [0, 0]":  {},
		"no piece holds its element [2, 3]":  {{0, 0, 2, 4}, {2, 0, 2, 3}},
		"no piece holds its element [3, 0]":  {{0, 0, 3, 4}},
		"no piece holds its element [0, 0] ": {{0, 1, 4, 3}},
		"two pieces hold its element [1, 1]": {{0, 0, 4, 4}, {1, 1, 1, 1}},
		"two pieces hold its element [1, 0]": {{0, 0, 2, 4}, {1, 0, 2, 4}}, // as many elements as the whole
		"lies outside":                       {{0, 0, 2, 4}, {2, 1, 2, math.MaxInt64}},
	} {
		boxes := &Boxes{Shape: tensor.Shape{4, 4}}
		for _, box := range sides {
			boxes.Add(box[:2], box[2:])
		}
		if err := Assemble(tensor.Uint32, boxes, nil).Err; !strings.Contains(fmt.Sprint(err), strings.TrimSpace(want)) {
			t.Errorf("%v: got %v, want %q", sides, err, want)
		}
	}
}
