package array

import "context"

// This file reads a tensor that is cut along its last axis. Every row then has a short run in each of several
// pieces. The next row has the same runs, so they are located once for many rows.

// maxMappedColumnRuns is the number of such runs in a reply from which they are quicker to gather
// on another core than for the kernel to copy one by one.
const maxMappedColumnRuns = 128

// columnCut describes how a tensor's first row is cut. It is zero if one piece holds all of that row.
type columnCut struct {
	rowBytes int64
	runBytes int64 // of the first run
}

func columnCutOf(index *boxIndex, width int64) columnCut {
	rank := len(index.Shape)
	if rank < 2 {
		return columnCut{}
	}
	_, _, elements := index.locate(0, make([]int64, rank))
	if elements >= index.Shape[rank-1] {
		return columnCut{}
	}
	return columnCut{rowBytes: index.Shape[rank-1] * width, runBytes: elements * width}
}

// hasManyRuns reports whether a read of that length is better gathered than mapped.
func (c columnCut) hasManyRuns(length int64) bool {
	return c.rowBytes > 0 && length/c.runBytes > maxMappedColumnRuns
}

// readColumns is [assembled.read] for a tensor that has a [columnCut].
func (r *assembled) readColumns(ctx context.Context, p []byte, offset int64) error {
	rowBytes := r.columns.rowBytes
	for len(p) > 0 {
		runs, rows := r.repeatedRuns(offset, int64(len(p)))
		var length int64
		var err error
		if rows > 0 {
			length = rows * rowBytes
			err = r.readRows(ctx, p[:length], offset, runs)
		} else {
			length = min(rowBytes-offset%rowBytes, int64(len(p)))
			err = r.readRuns(ctx, p[:length], offset)
		}
		if err != nil {
			return err
		}
		p = p[length:]
		offset += length
	}
	return nil
}

// repeatedRuns returns the runs of the row at offset, and how many whole rows within length bytes lie in the same
// pieces. Each run's rows then fit a scratch buffer. It returns no rows if offset is within a row.
func (r *assembled) repeatedRuns(offset, length int64) (runs []run, rows int64) {
	rowBytes := r.columns.rowBytes
	if offset%rowBytes != 0 || length < rowBytes {
		return nil, 0
	}
	runs, end := r.runs(offset, offset+rowBytes, maxRuns)
	if end < offset+rowBytes {
		return nil, 0
	}
	rowAxis := len(r.index.Shape) - 2
	row := offset / rowBytes % r.index.Shape[rowAxis]
	rows = length / rowBytes
	for _, each := range runs {
		start, size := r.index.At(each.piece)
		rows = min(rows, start[rowAxis]+size[rowAxis]-row, scratchBytes/each.length)
	}
	return runs, rows
}

// readRows fills p, which is whole rows from offset, by what [assembled.repeatedRuns] has returned.
func (r *assembled) readRows(ctx context.Context, p []byte, offset int64, runs []run) error {
	buffer := scratchBuffers.Get().(*[scratchBytes]byte)
	defer scratchBuffers.Put(buffer)
	rowBytes := r.columns.rowBytes
	rows := int64(len(p)) / rowBytes
	for _, each := range runs {
		if err := r.readPiece(ctx, each.piece, buffer[:rows*each.length], each.inPiece); err != nil {
			return err
		}
		column := p[each.inWhole-offset:]
		for row := range rows {
			copy(column[row*rowBytes:][:each.length], buffer[row*each.length:])
		}
	}
	return nil
}
