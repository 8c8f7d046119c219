package values

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/parse/fault"
)

// Tiles are matrices of codes whose rectangles each share a scale. Those at the lower and right edge may be short.
// A value is (code - zero) * scale + bias, with each step rounded to float32.
type Tiles struct {
	// Codes are of any real type. Their last two axes are a matrix.
	Codes *array.Array
	// Rows and Columns are the sides of a tile. 0 stands for the whole side.
	Rows, Columns int64
	// These have an element for each tile, in C order, under any shape. Zeros and Biases may be nil.
	Scales, Zeros, Biases *array.Array
	// TileOf, if it is not nil, has for each column the tile that it belongs to within its row.
	TileOf *array.Array
}

// widestShuffle bounds the scales of one row, which a read holds if columns may belong to any tile.
const widestShuffle = 1 << 22

// Values returns the float32 array that the tiles stand for.
func (t Tiles) Values() *array.Array {
	inputs := []*array.Array{t.Codes, t.Scales, t.Zeros, t.Biases, t.TileOf}
	for _, input := range inputs {
		if input != nil && input.Err != nil {
			return input
		}
	}
	shape := t.Codes.Shape
	if len(shape) < 2 || t.Rows < 0 || t.Columns < 0 {
		return array.Failed(fault.Malformed("codes of shape %v have no tiles of %d by %d", shape, t.Rows, t.Columns))
	}
	if product(shape) == 0 {
		return array.Cast(t.Codes, tensor.Float32)
	}
	g := newGrid(shape[len(shape)-2], shape[len(shape)-1], t.Rows, t.Columns)
	g.hasZeros, g.hasBiases, g.isShuffled = t.Zeros != nil, t.Biases != nil, t.TileOf != nil
	tiles := product(shape[:len(shape)-2]) * g.down * g.across
	for i, what := range []string{"codes", "scales", "zero points", "biases", "group indices"} {
		want, dtype := tiles, tensor.Float32
		switch i {
		case codesAt:
			want = product(shape)
		case tileOfAt:
			want, dtype = g.width, tensor.Int64
		}
		if inputs[i] == nil {
			inputs[i] = constant(0, 0)
		} else if inputs[i].Elements() != want {
			return array.Failed(fault.Malformed("codes of shape %v in groups of %d by %d need %d %s, not %v", shape, g.rows, g.columns, want, what, inputs[i].Shape))
		} else {
			inputs[i] = array.Cast(inputs[i], dtype)
		}
	}
	switch {
	case !IsFloat(t.Scales.DType):
		return array.Failed(fault.Malformed("scales must be floats, not %.80q", t.Scales.DType))
	case g.isShuffled && g.across > widestShuffle:
		return array.Failed(fault.Unsupported("%d shuffled groups in a row, over the limit of %d", g.across, widestShuffle))
	}
	return array.Compute(fmt.Sprint("tiles", g), shape, 1, g.read, inputs...)
}

// The positions of a grid's inputs.
const (
	codesAt = iota
	scalesAt
	zerosAt
	biasesAt
	tileOfAt
)

type grid struct {
	height, width                   int64 // of a matrix
	rows, columns                   int64 // of a tile
	down, across                    int64 // tiles in a matrix
	hasZeros, hasBiases, isShuffled bool
}

func newGrid(height, width, rows, columns int64) grid {
	rows, columns = min(cmp.Or(rows, height), height), min(cmp.Or(columns, width), width)
	return grid{height: height, width: width, rows: rows, columns: columns, down: (height-1)/rows + 1, across: (width-1)/columns + 1}
}

// firstTile returns the tile at the start of a row, which counts through all matrices.
func (g grid) firstTile(row int64) int64 {
	return (row/g.height*g.down + row%g.height/g.rows) * g.across
}

// tilePiece is the elements that are still in the processor's cache when they are scaled.
const tilePiece = 32 << 10

type tileBuffer struct {
	scales, zeros, biases []float32
	tileOf                []int64
}

var tileBuffers = sync.Pool{New: func() any { return new(tileBuffer) }}

func fill[T tensor.Number](ctx context.Context, from *array.Reader, buffer *[]T, first, count int64) error {
	*buffer = slices.Grow((*buffer)[:0], int(count))[:count]
	if from.Size == 0 {
		clear(*buffer)
		return nil
	}
	return array.Elements(ctx, from, *buffer, first)
}

func (g grid) read(ctx context.Context, in array.Readers, dst []float32, first int64) error {
	b := tileBuffers.Get().(*tileBuffer)
	defer tileBuffers.Put(b)
	for len(dst) > 0 {
		count := min(int64(len(dst)), tilePiece)
		if g.width > tilePiece {
			count = min(count, g.width-first%g.width)
		}
		if err := g.readPiece(ctx, in, b, dst[:count], first); err != nil {
			return err
		}
		dst, first = dst[count:], first+count
	}
	return nil
}

func (g grid) readPiece(ctx context.Context, in array.Readers, b *tileBuffer, dst []float32, first int64) error {
	last := first + int64(len(dst)) - 1
	left, right := int64(0), g.width // the columns that the piece touches
	if first/g.width == last/g.width {
		left, right = first%g.width, last%g.width+1
	}
	low, high := g.firstTile(first/g.width), g.firstTile(last/g.width)+g.across
	var err error
	if g.isShuffled {
		err = fill(ctx, in[tileOfAt], &b.tileOf, left, right-left)
		if i := slices.IndexFunc(b.tileOf, func(tile int64) bool { return tile < 0 || tile >= g.across }); i >= 0 && err == nil {
			err = fault.Corrupt("column %d is given the group %d, and there are %d", left+int64(i), b.tileOf[i], g.across)
		}
	} else {
		low, high = low+left/g.columns, high-g.across+(right-1)/g.columns+1
	}
	err = cmp.Or(err, array.Elements(ctx, in[codesAt], dst, first), fill(ctx, in[scalesAt], &b.scales, low, high-low),
		fill(ctx, in[zerosAt], &b.zeros, low, high-low), fill(ctx, in[biasesAt], &b.biases, low, high-low))
	for len(dst) > 0 && err == nil {
		column, start := first%g.width, g.firstTile(first/g.width)-low
		row := dst[:min(int64(len(dst)), g.width-column)]
		for i, code := range row {
			tile := start + (column+int64(i))/g.columns
			if g.isShuffled {
				tile = start + b.tileOf[column+int64(i)-left]
			}
			if row[i] = float32((code - b.zeros[tile]) * b.scales[tile]); g.hasBiases {
				row[i] += b.biases[tile]
			}
		}
		dst, first = dst[len(row):], first+int64(len(row))
	}
	return err
}
