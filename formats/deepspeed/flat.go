package deepspeed

import (
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/parse/training"
)

// A vector is several flat tensors laid end to end. It holds the position at which each ends.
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

// A cut is count elements of a flat tensor.
type cut struct {
	flat         int
	first, count int64
}

// cuts returns where a stretch of the vector lies.
func (v vector) cuts(first, count int64) (all []cut) {
	for end := first + count; first < end; {
		flat := array.PieceAt(v, first)
		all = append(all, cut{flat, first - v.start(flat), min(end, v[flat]) - first})
		first = min(end, v[flat])
	}
	return all
}

// join takes the same cuts from each row of flat tensors in turn, until the parameter is full. The rest is padding.
func join(p parameter, dtype tensor.DType, rows [][]tensor.Part, cuts []cut) *array.Array {
	boxes := &array.Boxes{Shape: tensor.Shape{p.count}}
	for i, at := 0, int64(0); at < p.count && i < len(rows)*len(cuts); i++ {
		c := cuts[i%len(cuts)]
		if flat := &rows[i/len(cuts)][c.flat]; flat.DType != dtype {
			return array.Failed(fault.Malformed("it has pieces of %s and of %s", dtype, flat.DType))
		}
		boxes.Add([]int64{at}, []int64{min(c.count, p.count-at)})
		at += c.count
	}
	return array.As(array.Assemble(dtype, boxes, func(i int) *array.Array {
		c := cuts[i%len(cuts)]
		_, size := boxes.At(i)
		return training.Stretch(&rows[i/len(cuts)][c.flat], c.first, size[0])
	}), dtype, p.shape)
}

func (v vector) take(p parameter, rows [][]tensor.Part, first, count int64) *array.Array {
	cuts, dtype := v.cuts(first, count), tensor.Float32
	if len(cuts) > 0 {
		dtype = rows[0][cuts[0].flat].DType
	}
	return join(p, dtype, rows, cuts)
}

func ceilDiv(n, d int64) int64 { return (n + d - 1) / d }

func misfit(has int64) error {
	return fault.Malformed("the optimizer's files hold a vector of %d values, which does not fit the model file's param_shapes; they are not of one run", has)
}

// byGroup gives the trained parameters of stages 1 and 2, where the ranks split the vector of each group.
func (c *checkpoint) byGroup(add func(name string, a *array.Array)) error {
	groups, gaps := c.model.groups, c.optimizer.gaps
	if len(groups) != len(c.flats[0]) || gaps != nil && !slices.EqualFunc(groups, gaps, func(p []parameter, g []int64) bool { return len(p) == len(g) }) {
		return fault.Malformed("the model file's param_shapes and the optimizer's files have different groups; they are not of one run")
	}
	for g, group := range groups {
		row := make([]tensor.Part, len(c.flats))
		for rank := range row {
			// Only the padding at the end is left out. Else the values after a short share would all be shifted.
			row[rank] = c.flats[rank][g]
			if length := row[rank].Shape[0]; rank > 0 && length > 0 && (length > row[0].Shape[0] || row[rank-1].Shape[0] != row[0].Shape[0]) {
				return fault.Malformed("ranks %d and %d hold %d and %d values of group %d, which is no even split", rank-1, rank, row[rank-1].Shape[0], length, g)
			}
		}
		v, err := vectorOf(row)
		if err != nil {
			return err
		}
		var at int64
		for i, p := range group {
			if p.count > v.length()-at {
				return misfit(v.length())
			}
			add(p.name, v.take(p, [][]tensor.Part{row}, at, p.count))
			if at += p.count; gaps != nil {
				at += gaps[g][i]
			}
		}
		if multiple := 2 * int64(len(row)); ceilDiv(at, multiple) != ceilDiv(v.length(), multiple) {
			return misfit(v.length())
		}
	}
	return nil
}

// byParameter gives the trained parameters of stage 3, where each rank's vector has an equal share of every one.
func (c *checkpoint) byParameter(add func(name string, a *array.Array)) error {
	v, err := vectorOf(c.flats[0])
	if err != nil {
		return err
	}
	var at int64
	for _, p := range slices.Concat(c.model.groups...) {
		share := ceilDiv(p.count, int64(len(c.flats)))
		if share > v.length()-at {
			return misfit(v.length())
		}
		add(p.name, v.take(p, c.flats, at, share))
		at += share
	}
	if at != v.length() {
		return misfit(v.length())
	}
	return nil
}

// frozen gives the frozen parameter i, which is split only at stage 3.
func (c *checkpoint) frozen(i int) *array.Array {
	p, first := c.model.frozen[i], &c.fragments[0][i]
	share := ceilDiv(p.count, int64(len(c.fragments)))
	if slices.Equal(first.Shape, p.shape) {
		return array.Of(first)
	} else if block, _ := first.DType.Block(); !slices.Equal(first.Shape, tensor.Shape{share}) || block.Elements != 1 {
		return array.Failed(fault.Malformed("it is %v and frozen, and a rank's fragment is %s %v", p.shape, first.DType, first.Shape))
	}
	return join(p, first.DType, c.fragments, []cut{{i, 0, share}})
}
