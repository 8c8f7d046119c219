package deepspeed

import (
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/parse/training"
)

// A vector is the concatenation of several flat tensors. It holds the end position of each.
type vector []int64

func vectorOf(flats []tensor.Part) (v vector, _ error) {
	for _, flat := range flats {
		if flat.Shape[0] > 1<<56-v.length() {
			return nil, fault.Malformed("its flat tensors are impossibly long")
		}
		v = append(v, v.length()+flat.Shape[0])
	}
	return v, nil
}

func (v vector) length() int64 { return v.start(len(v)) }

func (v vector) start(flat int) int64 {
	if flat == 0 {
		return 0
	}
	return v[flat-1]
}

// A span is a range of elements in one flat tensor.
type span struct {
	flat         int
	first, count int64
}

// spans returns the pieces of flat tensors that make up a range of the vector.
func (v vector) spans(first, count int64) (all []span) {
	for end := first + count; first < end; {
		flat := array.PieceAt(v, first)
		all = append(all, span{flat: flat, first: first - v.start(flat), count: min(end, v[flat]) - first})
		first = min(end, v[flat])
	}
	return all
}

// join concatenates the same spans from each row of flat tensors, row by row, until the parameter is full.
// What is left over is padding.
func join(p parameter, dtype tensor.DType, rows [][]tensor.Part, spans []span) *array.Array {
	boxes := &array.Boxes{Shape: tensor.Shape{p.count}}
	for i, at := 0, int64(0); at < p.count && i < len(rows)*len(spans); i++ {
		c := spans[i%len(spans)]
		if flat := &rows[i/len(spans)][c.flat]; flat.DType != dtype {
			return array.Failed(fault.Malformed("it has pieces of %s and of %s", dtype, flat.DType))
		}
		boxes.Add([]int64{at}, []int64{min(c.count, p.count-at)})
		at += c.count
	}
	return array.As(array.Assemble(dtype, boxes, func(i int) *array.Array {
		c := spans[i%len(spans)]
		_, size := boxes.At(i)
		return training.ElementRange(&rows[i/len(spans)][c.flat], c.first, size[0])
	}), dtype, p.shape)
}

func (v vector) take(p parameter, rows [][]tensor.Part, first, count int64) *array.Array {
	spans, dtype := v.spans(first, count), tensor.Float32
	if len(spans) > 0 {
		dtype = rows[0][spans[0].flat].DType
	}
	return join(p, dtype, rows, spans)
}

func ceilDiv(n, d int64) int64 { return (n + d - 1) / d }

func errVectorLength(has int64) error {
	return fault.Malformed("the optimizer's files hold a vector of %d values, "+
		"which does not fit the model file's param_shapes; they are not of one run", has)
}

// byGroup adds the trained parameters of stages 1 and 2, where each group's vector is split among the ranks.
func (c *checkpoint) byGroup(add func(name string, a *array.Array)) error {
	groups, gaps := c.model.groups, c.optimizer.gaps
	hasOneGapEach := func(p []parameter, g []int64) bool { return len(p) == len(g) }
	if len(groups) != len(c.flats[0]) || gaps != nil && !slices.EqualFunc(groups, gaps, hasOneGapEach) {
		return fault.Malformed("the model file's param_shapes and the optimizer's files have different groups; " +
			"they are not of one run")
	}
	for g, group := range groups {
		row := make([]tensor.Part, len(c.flats))
		for rank := range row {
			row[rank] = c.flats[rank][g]
			if rank == 0 {
				continue
			}
			// Only the last non-empty share may be short, as the padding at the end is not saved.
			// An earlier short share would shift every value after it.
			full := row[0].Shape[0]
			previous := row[rank-1].Shape[0]
			length := row[rank].Shape[0]
			if length > 0 && (length > full || previous != full) {
				return fault.Malformed("ranks %d and %d hold %d and %d values of group %d, which is no even split",
					rank-1, rank, previous, length, g)
			}
		}
		v, err := vectorOf(row)
		if err != nil {
			return err
		}
		var at int64
		for i, p := range group {
			if p.count > v.length()-at {
				return errVectorLength(v.length())
			}
			add(p.name, v.take(p, [][]tensor.Part{row}, at, p.count))
			at += p.count
			if gaps != nil {
				at += gaps[g][i]
			}
		}
		if multiple := 2 * int64(len(row)); ceilDiv(at, multiple) != ceilDiv(v.length(), multiple) {
			return errVectorLength(v.length())
		}
	}
	return nil
}

// byParameter adds the trained parameters of stage 3, where each rank's vector has an equal share of every parameter.
func (c *checkpoint) byParameter(add func(name string, a *array.Array)) error {
	v, err := vectorOf(c.flats[0])
	if err != nil {
		return err
	}
	var at int64
	for _, p := range slices.Concat(c.model.groups...) {
		share := ceilDiv(p.count, int64(len(c.flats)))
		if share > v.length()-at {
			return errVectorLength(v.length())
		}
		add(p.name, v.take(p, c.flats, at, share))
		at += share
	}
	if at != v.length() {
		return errVectorLength(v.length())
	}
	return nil
}

// frozen returns frozen parameter i. Only stage 3 splits frozen parameters among the ranks.
func (c *checkpoint) frozen(i int) *array.Array {
	p, first := c.model.frozen[i], &c.fragments[0][i]
	share := ceilDiv(p.count, int64(len(c.fragments)))
	if slices.Equal(first.Shape, p.shape) {
		return array.Of(first)
	}
	if block, _ := first.DType.Block(); !slices.Equal(first.Shape, tensor.Shape{share}) || block.Elements != 1 {
		return array.Failed(fault.Malformed("it is %v and frozen, and a rank's fragment is %s %v",
			p.shape, first.DType, first.Shape))
	}
	return join(p, first.DType, c.fragments, []span{{flat: i, first: 0, count: share}})
}
