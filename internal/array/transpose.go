package array

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/numeric"
	"tensorfs/internal/fault"
)

const (
	// A band has about bandBytes, or more if gathering it would otherwise take reads shorter than minRun.
	bandBytes, minRun = 2 << 20, 8 << 10
	// A band is gathered in patches that fit the processor's cache, from runs of at most maxRun bytes.
	patchBytes, maxRun = 256 << 10, 8 << 10
	// Reading over a gap of this size costs less than a second read.
	cheapGap = 8 << 10
	// Runs are padded by a cacheLine, since those a power of two apart evict each other from the processor's cache.
	cacheLine = 64
)

var patches = sync.Pool{New: func() any { return new([patchBytes]byte) }}

// Transpose returns a with its last two axes swapped. Its elements must fill whole bytes.
//
// A row of the result is scattered over the whole input. So a read gathers a band of neighbouring rows,
// and the latest bands stay in memory for the reads that follow.
func Transpose(a *Array) *Array {
	block, _ := a.DType.Block()
	rank := len(a.Shape)
	if a.Err != nil || rank < 2 || block.Elements != 1 {
		return a.WithErr(fault.Unsupported("%s %v cannot be transposed", a.DType, a.Shape))
	}
	height, width := a.Shape[rank-1], a.Shape[rank-2]
	shape := slices.Concat(a.Shape[:rank-2], tensor.Shape{height, width})
	if a.Size == 0 || height == 1 || width == 1 {
		return As(a, a.DType, shape)
	}
	rowBytes := width * block.Bytes
	rows := min(max(bandBytes/rowBytes, minRun/block.Bytes), maxBandBytes/rowBytes, height)
	t := derive(fmt.Sprint("transpose", a.Shape), a.DType, shape, a)
	if rows == 0 {
		return t.WithErr(fault.Unsupported("%s %v has columns of over %d bytes, too long to transpose",
			a.DType, a.Shape, maxBandBytes))
	}
	bandCount := (height-1)/rows + 1
	rows = (height-1)/bandCount + 1 // a last band of a few rows would take as many reads as the others
	t.open = func(ctx context.Context, s *Store) (opened, error) {
		in, err := s.Open(ctx, a)
		if err != nil {
			return nil, err
		}
		return &transposed{
			Readers: Readers{in}, sourceFiles: a.sourceFiles(), store: s, key: t.Key(),
			element: block.Bytes, height: height, width: width, rows: rows,
		}, nil
	}
	return t
}

// transposed is an open [Transpose].
type transposed struct {
	Readers // the input, kept open so that what it has decoded stays
	sourceFiles
	store         *Store
	key           string
	element       int64 // its size in bytes
	height, width int64 // of a resulting matrix
	rows          int64 // of a band
}

func (t *transposed) read(ctx context.Context, p []byte, offset int64) error {
	rowBytes := t.width * t.element
	for len(p) > 0 {
		row := offset / rowBytes
		first := row - row%t.height%t.rows
		size := min(t.rows, t.height-first%t.height) * rowBytes
		fill := func(dst []byte) error { return t.gather(dst, first) }
		takesSlot := t.Readers[0].mapped // any other input may need bands itself, which would wait for the slot
		band, release, err := t.store.bands.get(ctx, bandID{t.key, first}, int(size), takesSlot, fill)
		if err != nil {
			return err
		}
		n := copy(p, band[offset-first*rowBytes:])
		release()
		p = p[n:]
		offset += int64(n)
	}
	return t.check()
}

// gather fills the band that starts at the row first. Its readers can only wait, so it takes several cores.
// It opens the input anew, since the reader that asked may be gone before it is done.
func (t *transposed) gather(dst []byte, first int64) error {
	group, ctx := errgroup.WithContext(context.Background())
	in, err := t.store.Open(ctx, t.Readers[0].Array)
	if err != nil {
		return err
	}
	defer in.Close()
	workers := int64(min(runtime.GOMAXPROCS(0), len(dst)/patchBytes+1, 8))
	share := (t.width/workers/cacheLine + 1) * cacheLine
	for left := int64(0); left < t.width; left += share {
		group.Go(func() (err error) {
			defer fault.Contain("a transposition", &err)
			return t.gatherColumns(ctx, in, dst, first, left, min(left+share, t.width))
		})
	}
	return group.Wait()
}

// gatherColumns fills a band's columns from left up to right. Each is a run within one row of the input.
func (t *transposed) gatherColumns(ctx context.Context, in *Reader, band []byte, first, left, right int64) error {
	patch := patches.Get().(*[patchBytes]byte)
	defer patches.Put(patch)
	rowBytes, stride := t.width*t.element, t.height*t.element
	corner := first/t.height*t.height*rowBytes + first%t.height*t.element // the band's first element in the input
	for top, rows := int64(0), int64(len(band))/rowBytes; top < rows; top += maxRun / t.element {
		run := min((rows-top)*t.element, maxRun)
		pitch, runsPerRead := run+cacheLine, int64(1)
		if stride-run <= cheapGap {
			pitch, runsPerRead = stride, patchBytes
		}
		maxColumns := patchBytes / pitch &^ 15
		for column := left; column < right; column += maxColumns {
			count := min(maxColumns, right-column)
			for i := int64(0); i < count; i += runsPerRead {
				length := (min(runsPerRead, count)-1)*pitch + run
				offset := corner + (column+i)*stride + top*t.element
				if err := in.Read(ctx, patch[i*pitch:][:length], offset); err != nil {
					return err
				}
			}
			dst := band[top*rowBytes+column*t.element:]
			numeric.Transpose(dst, patch[:], int(rowBytes), int(pitch), int(count), int(run/t.element), int(t.element))
		}
	}
	return nil
}
