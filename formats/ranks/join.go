package ranks

import (
	"encoding/binary"
	"fmt"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/fault"
	"tensorfs/internal/parse/training"
)

// A joiner gathers the ranks' shares, and checks them against the first rank's.
type joiner struct {
	files   []string
	model   *tensor.Model // the first rank's
	byName  map[string]int
	tensors []*joinedTensor
	// suspect is a suffix for the error about a hole in a tensor, and names a file that was renamed. Renaming is not an
	// error in itself, because each piece records where it belongs.
	suspect string
}

// A joinedTensor collects the ranks' pieces of one tensor.
type joinedTensor struct {
	class, layout string
	boxes         array.Boxes
	pieces        []piece
	taken         map[string]origin // the rank that supplied each box, by the box's encoded start and size
	seen          int               // how many ranks have listed the tensor
	differs       bool              // whether it is replicated, but the ranks' copies differ
}

// A piece is a rank's local tensor, or the block of it that starts at from.
type piece struct {
	local *tensor.Part
	from  []int64 // nil for all of it
}

type origin struct {
	rank int
	sum  string
}

func (j *joiner) add(rank int, s state) error {
	if rank == 0 {
		j.model, j.byName = s.Model, map[string]int{}
		for i, t := range s.Tensors {
			j.byName[t.Name] = i
			j.tensors = append(j.tensors, &joinedTensor{
				class:  s.shares[i].class,
				layout: s.shares[i].layout,
				boxes:  array.Boxes{Shape: t.Shape},
				taken:  map[string]origin{},
			})
		}
	}
	if was := s.stem + ".pt"; isRankFile(was) && was != j.files[rank] {
		j.suspect = fmt.Sprintf("; %s was saved as %s", j.files[rank], was)
	}
	for i, t := range s.Tensors {
		at, known := j.byName[t.Name]
		if !known {
			return fault.Malformed("it has a tensor %.100q, which %s lacks", t.Name, j.files[0])
		}
		w, first, mine := j.tensors[at], &j.model.Tensors[at], &s.shares[i]
		w.seen++
		if w.seen != rank+1 {
			return fault.Malformed("it has two tensors named %.100q", t.Name)
		}
		isCutAlike := mine.class == w.class && mine.layout == w.layout
		if t.DType != first.DType || !slices.Equal(t.Shape, first.Shape) || !isCutAlike {
			return fault.Malformed("its tensor %.100q is %s %v (%s), but in %s it is %s %v (%s)",
				t.Name, t.DType, t.Shape, mine.layout, j.files[0], first.DType, first.Shape, w.layout)
		}
		if err := j.take(w, rank, mine); err != nil {
			return fmt.Errorf("tensor %.100q: %w", t.Name, err)
		}
	}
	if i := slices.IndexFunc(j.tensors, func(w *joinedTensor) bool { return w.seen <= rank }); i >= 0 {
		return fault.Malformed("it lacks the tensor %.100q, which %s has", j.model.Tensors[i].Name, j.files[0])
	}
	return nil
}

// take adds the blocks that no earlier rank had.
func (j *joiner) take(w *joinedTensor, rank int, s *share) error {
	for _, b := range s.blocks {
		var key []byte
		for _, side := range slices.Concat(b.start, b.size) {
			key = binary.AppendVarint(key, side)
		}
		first, isCopy := w.taken[string(key)]
		switch {
		case !isCopy:
			w.taken[string(key)] = origin{rank, b.sum}
			w.pieces = append(w.pieces, b.piece)
			w.boxes.Add(b.start, b.size)
		case first.sum == b.sum || first.sum == "" || b.sum == "": // a replica that is equal, or cannot be compared
		case w.class == "" || s.meshRanks == int64(len(j.files)) && slices.Equal(b.size, w.boxes.Shape):
			w.differs = true // replicas of a whole tensor may differ, as BatchNorm's running statistics do
		default:
			return fault.Malformed("its piece at %v should equal that in %s, and does not; "+
				"the files are of different steps, or the tensor is also split in a way that they do not record, "+
				"as experts can be", tensor.Shape(b.start), j.files[first.rank])
		}
	}
	return nil
}

// tensor assembles the pieces. t is the first rank's tensor, which is returned as it is if it is not distributed.
func (w *joinedTensor) tensor(t tensor.Tensor) (tensor.Tensor, error) {
	w.taken = nil
	if w.class == "" {
		return t, nil
	}
	a := array.Assemble(t.DType, &w.boxes, func(i int) *array.Array {
		_, size := w.boxes.At(i)
		return w.pieces[i].array(size)
	})
	return a.Dense(t.Name), a.Err
}

func (p piece) array(size tensor.Shape) *array.Array {
	if p.from == nil {
		return array.Of(p.local)
	}
	var first int64
	for axis, stride := range codec.RowMajor(p.local.Shape, 1) {
		first += p.from[axis] * stride
	}
	if count, _ := size.Elements(); slices.Equal(size[1:], p.local.Shape[1:]) {
		return training.ElementRange(p.local, first, count)
	}
	block, _ := p.local.DType.Block()
	gather := codec.Gather(block.Bytes, first*block.Bytes, size, codec.RowMajor(p.local.Shape, block.Bytes))
	return array.As(array.Decoded(array.Of(p.local), gather), p.local.DType, size)
}
