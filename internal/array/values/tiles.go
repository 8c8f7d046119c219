package values

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/numeric"
	"tensorfs/internal/fault"
)

// Tiles are matrices of codes whose rectangles each share a scale. Those at the lower and right edge may be short.
// A value is (code - zero) * scale + bias, with each step rounded to float32.
type Tiles struct {
	// Codes are of any real type. Their last two axes are a matrix.
	Codes *array.Array
	// Nibbles describes 4-bit codes that are more than their type says. It may be left empty.
	Nibbles Nibbles
	// Rows and Columns are the sides of a tile. 0 stands for the whole side.
	Rows, Columns int64
	// These have an element for each tile, in C order, under any shape. Zeros and Biases may be nil.
	Scales, Zeros, Biases *array.Array
	// TileOf, if it is not nil, has for each column the tile that it belongs to within its row.
	TileOf *array.Array
	// Overall, if it is not 0, multiplies every value in a last step.
	Overall float32

	wideScales bool // the scales are multiplied as float64; TileOf must then be nil
}

// maxGroupIndexColumns bounds the columns of a matrix with TileOf, since an open array holds a number for each.
const maxGroupIndexColumns = 1 << 20

// The positions of the inputs.
const (
	codesAt = iota
	scalesAt
	zerosAt
	biasesAt
	tileOfAt
	tableAt
)

var inputNames = [...]string{
	scalesAt: "scales", zerosAt: "zero points", biasesAt: "biases", tileOfAt: "group indices", tableAt: "table entries",
}

// absent stands for an input that is nil.
var absent = constant(0, 0)

// Values returns the float32 array that the tiles stand for.
func (t Tiles) Values() *array.Array {
	inputs := []*array.Array{t.Codes, t.Scales, t.Zeros, t.Biases, t.TileOf, t.Nibbles.Table}
	for _, input := range inputs {
		if input != nil && input.Err != nil {
			return input
		}
	}
	shape, err := t.Nibbles.shapeOf(t.Codes)
	switch {
	case err != nil:
		return array.Failed(err)
	case len(shape) < 2 || t.Rows < 0 || t.Columns < 0:
		return array.Failed(fault.Malformed("codes of shape %v have no tiles of %d by %d", shape, t.Rows, t.Columns))
	case !IsFloat(t.Scales.DType):
		return array.Failed(fault.Malformed("scales must be floats, not %.80q", t.Scales.DType))
	case product(shape) == 0: // no elements, or too many to count
		return array.As(array.Cast(t.Codes, tensor.Float32), tensor.Float32, shape)
	case t.TileOf != nil && shape[len(shape)-1] > maxGroupIndexColumns:
		return array.Failed(fault.Unsupported("%d columns with a group index, over the limit of %d",
			shape[len(shape)-1], maxGroupIndexColumns))
	}
	g := newGrid(shape[len(shape)-2], shape[len(shape)-1], t.Rows, t.Columns)
	tiles := product(shape[:len(shape)-2]) * g.down * g.across
	if !numeric.HasFormat(t.Codes.DType) {
		inputs[codesAt] = array.Cast(t.Codes, tensor.Float32)
	}
	for i := scalesAt; i < len(inputs); i++ {
		want, dtype := tiles, tensor.Float32
		switch {
		case i == scalesAt && t.wideScales:
			dtype = tensor.Float64
		case i == tileOfAt:
			want, dtype = g.width, tensor.Int64
		case i == tableAt:
			want = 16
		}
		switch {
		case inputs[i] == nil:
			inputs[i] = absent
		case inputs[i].Elements() != want:
			return array.Failed(fault.Malformed("codes of shape %v in groups of %d by %d need %d %s, not %v",
				shape, g.rows, g.columns, want, inputNames[i], inputs[i].Shape))
		default:
			inputs[i] = array.Cast(inputs[i], dtype)
		}
	}
	s := scaler{grid: g, nibbles: t.Nibbles, overall: t.Overall}
	op := fmt.Sprintf("tiles%v %s %x", g, t.Nibbles.key(), t.Overall)
	return array.ComputeFloats(op, shape, s.open, inputs...)
}

// A grid is how matrices are cut into tiles.
type grid struct {
	height, width int64 // of a matrix
	rows, columns int64 // of a tile
	down, across  int64 // tiles in a matrix
}

func newGrid(height, width, rows, columns int64) grid {
	rows, columns = min(cmp.Or(rows, height), height), min(cmp.Or(columns, width), width)
	return grid{
		height: height, width: width,
		rows: rows, columns: columns,
		down: (height-1)/rows + 1, across: (width-1)/columns + 1,
	}
}

// firstTile returns the tile at the start of a row. Rows and tiles are numbered through all matrices.
func (g grid) firstTile(row int64) int64 {
	return (row/g.height*g.down + row%g.height/g.rows) * g.across
}

// flattened joins all rows if the tiles are runs of one length, so that short rows cost no more than long ones.
func (g grid) flattened(elements int64) grid {
	if (g.rows == 1 || g.across == 1) && g.height%g.rows == 0 && g.width%g.columns == 0 {
		return newGrid(1, elements, 1, g.rows*g.columns)
	}
	return g
}

// readGroupIndex returns the tile of each column, or nil if each lies in the tile that it would without TileOf.
func (g grid) readGroupIndex(ctx context.Context, from *array.Reader) ([]int32, error) {
	stored := make([]int64, from.Elements())
	if err := array.Elements(ctx, from, stored, 0); err != nil {
		return nil, err
	}
	tileOf, inOrder := make([]int32, len(stored)), true
	for column, tile := range stored {
		if tile < 0 || tile >= g.across {
			err := fault.Corrupt("column %d is given the group %d, and there are %d", column, tile, g.across)
			return nil, nameFile(from.Array, err)
		}
		tileOf[column] = int32(tile)
		inOrder = inOrder && tile == int64(column)/g.columns
	}
	if inOrder {
		return nil, nil
	}
	return tileOf, nil
}

// nameFile puts the name of the first file that a comes from before err.
func nameFile(a *array.Array, err error) error {
	if parts := slices.Collect(a.Extents); len(parts) > 0 {
		return array.NameFile(parts[0], err)
	}
	return err
}
