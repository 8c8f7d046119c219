package numeric

// panelWidth is how many columns the vector code sums in its registers.
const panelWidth = 32

// inPanel returns where a column lies in a panel's row. Of each 16 columns, the second and the third four are
// exchanged, since AVX2 widens and rounds bfloat16 quickest in that order.
func inPanel(column int) int {
	switch column % 16 / 4 {
	case 1:
		return column + 4
	case 2:
		return column - 4
	}
	return column
}

// A Product adds scale * left * right to a matrix, where left and right share a short side, the rank.
// It stores right. No multiplication is fused with an addition, so every processor gives the same bits.
type Product[T float32 | float64] struct {
	rank, columns int
	scale         T
	panels        []T // right, as [panel][rank][panelWidth]; see inPanel
}

// NewProduct returns a product whose right factor is yet to be set. rank and columns are above 0.
func NewProduct[T float32 | float64](rank, columns int, scale T) *Product[T] {
	paddedColumns := (columns + panelWidth - 1) / panelWidth * panelWidth
	return &Product[T]{rank: rank, columns: columns, scale: scale, panels: make([]T, paddedColumns*rank)}
}

// SetRight sets a row of the right factor.
func (p *Product[T]) SetRight(row int, values []T) {
	for first := 0; first < p.columns; first += panelWidth {
		panelRow := p.panels[first*p.rank+row*panelWidth:][:panelWidth]
		for column, value := range values[first:min(first+panelWidth, p.columns)] {
			panelRow[inPanel(column)] = value
		}
	}
}

// Add adds the product to dst, a range of the matrix that starts in that column and may span many rows.
// left holds the left factor's row for each row that it touches.
func (p *Product[T]) Add(dst []T, column int, left []T) {
	var padded [panelWidth]T
	start, end := 0, p.columns
	if column+len(dst) <= p.columns { // within one row, only some panels are touched
		start, end = column/panelWidth*panelWidth, column+len(dst)
	}
	for first := start; first < end; first += panelWidth {
		panel, width := p.panels[first*p.rank:][:panelWidth*p.rank], min(panelWidth, p.columns-first)
		for row, at := 0, first-column; at < len(dst); {
			rows := 1
			if low, high := max(at, 0), min(at+width, len(dst)); high-low == panelWidth {
				rows += (len(dst) - high) / p.columns
				p.addPanel(dst[at:], rows, left[row*p.rank:], panel)
			} else if low < high {
				copy(padded[low-at:], dst[low:high])
				p.addPanel(padded[:], 1, left[row*p.rank:], panel)
				copy(dst[low:high], padded[low-at:])
			}
			row, at = row+rows, at+rows*p.columns
		}
	}
}

func (p *Product[T]) addPanel(dst []T, rows int, left, panel []T) {
	_, _ = dst[(rows-1)*p.columns+panelWidth-1], left[rows*p.rank-1] // the vector code checks no bounds
	if dstStart, isFloat32 := any(&dst[0]).(*float32); isFloat32 && vector.addPanel != nil {
		leftStart, panelStart := any(&left[0]).(*float32), any(&panel[0]).(*float32)
		vector.addPanel(dstStart, leftStart, panelStart, rows, p.columns, p.rank, float32(p.scale))
		return
	}
	for row := range rows {
		for column := 0; column < panelWidth; column += 4 {
			var s0, s1, s2, s3 T
			start := inPanel(column)
			for k, x := range left[row*p.rank:][:p.rank] {
				right := (*[4]T)(panel[k*panelWidth+start:])
				//nolint:unconvert // the conversions forbid fusing
				s0, s1, s2, s3 = s0+T(x*right[0]), s1+T(x*right[1]), s2+T(x*right[2]), s3+T(x*right[3])
			}
			for i, sum := range [4]T{s0, s1, s2, s3} {
				dst[row*p.columns+column+i] += T(sum * p.scale) //nolint:unconvert // as above
			}
		}
	}
}

// TileRows is how many rows a fused kernel does at a time.
const TileRows = 2

// blockBytes is how much of the right factor is applied to all rows before the next columns,
// so that it stays in the processor's cache.
const blockBytes = 128 << 10

// AddProduct fills dst with src plus the product, rounded. Both are the same range of the matrix, and must not overlap.
// The other arguments are those of [Product.Add], which is the portable twin and gives the same bits.
func AddProduct(p *Product[float32], dst, src Floats, column int, left []float32) {
	start := min((p.columns-column)%p.columns, dst.Len()) // of the first whole row
	rows := (dst.Len() - start) / p.columns
	end := start + rows*p.columns
	inPasses := func(from, to int) {
		position := column + from
		addInPasses(p, dst.Slice(from, to), src.Slice(from, to), position%p.columns, left[position/p.columns*p.rank:])
	}
	if !addFused(p, dst.Slice(start, end), src.Slice(start, end), left[(column+start)/p.columns*p.rank:]) {
		inPasses(0, dst.Len())
		return
	}
	inPasses(0, start)
	inPasses(end, dst.Len())
}

// addFused does whole rows with a fused kernel, and reports whether it could.
func addFused(p *Product[float32], dst, src Floats, left []float32) bool {
	kernel := vector.fused.addProduct[src.Precision][dst.Precision]
	rows := dst.Len() / p.columns
	if kernel == nil || rows < TileRows || p.columns%panelWidth != 0 {
		return false
	}
	blockColumns := max(blockBytes/(4*p.rank*panelWidth), 1) * panelWidth
	for column := 0; column < p.columns; column += blockColumns {
		columns := min(blockColumns, p.columns-column)
		addRows := func(top, count int) bool {
			start, end := top*p.columns+column, (top+count)*p.columns
			return kernel(dst.Slice(start, end).Data, src.Slice(start, end).Data, left[top*p.rank:][:count*p.rank],
				p.panels[column*p.rank:], count, columns, p.columns, p.rank, p.scale)
		}
		oddRows := rows % TileRows
		if !addRows(0, rows-oddRows) {
			return false
		}
		if oddRows > 0 && !addRows(rows-TileRows, TileRows) { // this tile overlaps the one before it
			return false
		}
	}
	return true
}

// addInPasses is [AddProduct] without a fused kernel: it widens, adds and rounds each batch in separate passes.
func addInPasses(p *Product[float32], dst, src Floats, column int, left []float32) {
	widen := Float32(precisionTypes[src.Precision])
	dst.fillInBatches(func(batch []float32, start int) {
		position := column + start
		widen(batch, src.Slice(start, start+len(batch)).Data)
		p.Add(batch, position%p.columns, left[position/p.columns*p.rank:])
	})
}
