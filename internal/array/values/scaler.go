package values

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/numeric"
)

// A scaler computes the values of [Tiles].
type scaler struct {
	grid
	nibbles Nibbles
	overall float32

	// These are set when the array is opened.
	formats []*numeric.CodeFormat // see [Nibbles.formats]
	tileOf  []int32               // or nil
}

// scaleBatch is about how many bytes of codes are read at a time.
// So few are still in the processor's cache when they are scaled.
const scaleBatch = 128 << 10

// A batch holds some codes, and the scales, zero points and biases of the tiles that they touch.
type batch struct {
	codes                 []byte
	scales, zeros, biases []float32
	wideScales            []float64
	groups                []numeric.Group
	rowGroups             []numeric.RowGroup
}

var batches = sync.Pool{New: func() any { return new(batch) }}

func (s scaler) open(ctx context.Context, in array.Readers) (_ array.FloatKernel, err error) {
	s.tileOf, err = s.readGroupIndex(ctx, in[tileOfAt])
	if err != nil {
		return nil, err
	}
	if s.tileOf == nil && !s.isInWords() {
		s.grid = s.flattened(in[codesAt].Elements())
	}
	s.formats, err = s.nibbles.formats(ctx, in)
	return s.read, err
}

func (s *scaler) isInWords() bool { return s.nibbles.InWords != "" }

func (s *scaler) read(ctx context.Context, in array.Readers, dst numeric.Floats, first int64) error {
	b := batches.Get().(*batch)
	defer batches.Put(b)
	for position, end := first, first+int64(dst.Len()); position < end; {
		last := min(s.batchEnd(position), end) - 1
		firstCode, err := s.readCodes(ctx, in[codesAt], b, position, last)
		if err != nil {
			return err
		}
		low, high := s.cover(position, last)
		if err := b.readFactors(ctx, in, low, high); err != nil {
			return err
		}
		for position <= last {
			row, column := position/s.width, position%s.width
			rest := dst.Slice(int(position-first), int(last+1-first))
			code := int(s.codeIndex(position) - firstCode)
			if column == 0 && s.scaleRows(rest, b, code, row, low) {
				position += numeric.GroupRows * s.width
				continue
			}
			count := min(last+1-position, s.width-column)
			format := s.formats[row%int64(len(s.formats))]
			factors := s.factors(b, s.firstTile(row)-low, column)
			format.Dequantize(rest.Slice(0, int(count)), b.codes, code, factors)
			position += count
		}
	}
	return nil
}

// batchEnd returns the end of the batch that starts at the element first.
func (s *scaler) batchEnd(first int64) int64 {
	size := scaleBatch * 8 / int64(s.formats[0].Bits())
	if s.width > size { // a batch that spans two rows would read the factors of both in full
		size -= first % s.width % size
		return first + min(size, s.width-first%s.width)
	}
	rows := size / s.width * int64(len(s.formats)) // for codes in words, the rows that share words stay together
	if s.tileOf != nil && rows > numeric.GroupRows {
		rows -= rows % numeric.GroupRows
		if first%s.width != 0 { // the rest of this row comes before whole groups of rows
			rows += int64(len(s.formats))
		}
	}
	row := first / s.width
	return (row - row%int64(len(s.formats)) + rows) * s.width
}

// codeIndex returns the index of the stored element that holds a code.
func (s *scaler) codeIndex(position int64) int64 {
	if s.isInWords() {
		return position/s.width/8*s.width + position%s.width
	}
	return position
}

// readCodes reads the codes of the elements from first to last. It returns the index of the first one that it has read.
func (s *scaler) readCodes(ctx context.Context, from *array.Reader, b *batch, first, last int64) (int64, error) {
	low, high := s.codeIndex(first), s.codeIndex(last)+1
	if s.isInWords() && first/s.width != last/s.width { // other rows need the words of all columns
		low, high = low-first%s.width, high+s.width-1-last%s.width
	}
	start, end := low/2, (high+1)/2
	if size := int64(s.formats[0].Bits() / 8); size > 0 {
		start, end = low*size, high*size
	} else {
		low -= low % 2
	}
	// A multiple of 8 bytes is aligned for any type.
	b.codes = slices.Grow(b.codes[:0], int(end-start+7)&^7)[:end-start]
	return low, from.Read(ctx, b.codes, start)
}

// cover returns the tiles, from low up to high, of the elements from first to last.
func (s *scaler) cover(first, last int64) (low, high int64) {
	top, bottom := first/s.width, last/s.width
	low = s.firstTile(top)
	if top == bottom && s.tileOf == nil {
		return low + first%s.width/s.columns, low + last%s.width/s.columns + 1
	}
	return low, s.firstTile(bottom) + s.across
}

// readFactors reads the factors of the tiles from low up to high.
func (b *batch) readFactors(ctx context.Context, in array.Readers, low, high int64) error {
	var err error
	if in[scalesAt].DType == tensor.Float64 {
		b.scales = b.scales[:0]
		err = readFactors(ctx, in[scalesAt], &b.wideScales, low, high)
	} else {
		b.wideScales = b.wideScales[:0]
		err = readFactors(ctx, in[scalesAt], &b.scales, low, high)
	}
	return cmp.Or(
		err,
		readFactors(ctx, in[zerosAt], &b.zeros, low, high),
		readFactors(ctx, in[biasesAt], &b.biases, low, high),
	)
}

// readFactors reads the elements from low up to high into buffer. It leaves the buffer empty if the array is.
func readFactors[T tensor.Number](ctx context.Context, from *array.Reader, buffer *[]T, low, high int64) error {
	*buffer = (*buffer)[:0]
	if from.Size == 0 {
		return nil
	}
	*buffer = slices.Grow(*buffer, int(high-low))[:high-low]
	return array.Elements(ctx, from, *buffer, low)
}

// factors returns those of a row, from column on. start is where the row's first tile lies among the batch's factors.
func (s *scaler) factors(b *batch, start, column int64) numeric.Factors {
	if s.tileOf == nil {
		start += column / s.columns
		return numeric.Factors{
			Run: s.columns, Skip: column % s.columns, Overall: s.overall,
			Scales: numeric.Tail(b.scales, start), WideScales: numeric.Tail(b.wideScales, start),
			Zeros: numeric.Tail(b.zeros, start), Biases: numeric.Tail(b.biases, start),
		}
	}
	b.groups = slices.Grow(b.groups[:0], int(s.across))[:s.across]
	for i, scale := range b.scales[start:][:s.across] {
		b.groups[i] = numeric.Group{Scale: scale}
		if len(b.zeros) > 0 {
			b.groups[i].Zero = b.zeros[start+int64(i)]
		}
	}
	return numeric.Factors{
		GroupOf: s.tileOf[column:], Groups: b.groups, Biases: numeric.Tail(b.biases, start), Overall: s.overall,
	}
}

// scaleRows computes the first [numeric.GroupRows] rows of dst together, and reports whether it could.
// code is where they start among the batch's codes, and low is the batch's first tile.
func (s *scaler) scaleRows(dst numeric.Floats, b *batch, code int, row, low int64) bool {
	hasRows := int64(dst.Len())/numeric.GroupRows >= s.width
	switch {
	case !hasRows || len(b.biases) > 0 || s.overall != 0:
		return false
	case s.tileOf != nil:
		return s.scaleGatheredRows(dst, b, code, row, low)
	}
	sharesScales := s.columns == 1 && s.rows%numeric.GroupRows == 0 && row%numeric.GroupRows == 0
	if !sharesScales || !s.nibbles.isE2M1InOrder() || len(b.zeros) > 0 || len(b.wideScales) > 0 {
		return false
	}
	return numeric.DequantizeWordRows(dst, b.codes[4*code:], b.scales[s.firstTile(row)-low:][:s.width])
}

// scaleGatheredRows is [scaler.scaleRows] for columns that each name their tile.
func (s *scaler) scaleGatheredRows(dst numeric.Floats, b *batch, code int, row, low int64) bool {
	if !s.formats[0].TakesRows(dst.Precision, int(s.width)) {
		return false
	}
	b.rowGroups = slices.Grow(b.rowGroups[:0], int(s.across))[:s.across]
	clear(b.rowGroups)
	for i := range int64(numeric.GroupRows) {
		start := s.firstTile(row+i) - low
		for tile, scale := range b.scales[start:][:s.across] {
			b.rowGroups[tile].Scales[i] = scale
		}
		if len(b.zeros) > 0 {
			for tile, zero := range b.zeros[start:][:s.across] {
				b.rowGroups[tile].Zeros[i] = zero
			}
		}
	}
	return s.formats[0].DequantizeRows(dst, b.codes, code, s.tileOf, b.rowGroups)
}
