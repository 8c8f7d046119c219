package array

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/numeric"
	"tensorfs/internal/fault"
	"tensorfs/internal/source"
)

const (
	// A band has about bandBytes, or more if gathering it would otherwise take reads shorter than minRun.
	bandBytes, minRun = 2 << 20, 8 << 10
	// A [source.StridedReader] is near its full speed with runs of goodStridedRun, and slow below minStridedRun.
	goodStridedRun, minStridedRun = 2 << 10, 256
	// maxStridedMatrix bounds the matrices that a [source.StridedReader] reads. Each of its bands touches most pages
	// of the matrix, so those must stay in the page cache.
	maxStridedMatrix = 256 << 20
	// Larger bands are not filled ahead, since a few readers would then evict each other's.
	maxAheadBandBytes = maxBandBytes / 2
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
// which stays in memory for the reads that follow. The next band is gathered while that one is being read.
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
	t := derive(fmt.Sprint("transpose", a.Shape), a.DType, shape, a)
	if width*block.Bytes > maxBandBytes {
		return t.WithErr(fault.Unsupported("%s %v has columns of over %d bytes, too long to transpose",
			a.DType, a.Shape, maxBandBytes))
	}
	t.open = func(ctx context.Context, s *Store) (opened, error) {
		in, err := s.Open(ctx, a)
		if err != nil {
			return nil, err
		}
		open := &transposed{
			Readers: Readers{in}, sourceFiles: a.sourceFiles(), store: s, key: t.Key(),
			element: block.Bytes, height: height, width: width,
		}
		open.chooseBands()
		return open, nil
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
	progress      bandProgress

	// These are set only if the input is read through its file's mapping.
	strided       *source.StridedReader
	part          *tensor.Part // the input's range of that file
	prefetchedEnd atomic.Int64 // of the last matrix that was prefetched
}

// chooseBands sets the rows of a band. Where short runs are cheap to read, bands can be small.
func (t *transposed) chooseBands() {
	t.rows = t.bandRows(minRun)
	input, isStored := t.Readers[0].opened.(*storedRange)
	stridedRows := t.bandRows(max(min(goodStridedRun, maxAheadBandBytes/t.width), minStridedRun))
	if !isStored || t.matrixBytes() > maxStridedMatrix || stridedRows == t.height {
		return
	}
	t.strided = source.NewStridedReader(input.part.File)
	if t.strided != nil {
		t.part = input.part
		t.rows = stridedRows
	}
}

// bandRows returns the rows of a band whose runs should have about run bytes, or more.
func (t *transposed) bandRows(run int64) int64 {
	rows := min(max(bandBytes/t.rowBytes(), run/t.element), maxBandBytes/t.rowBytes(), t.height)
	bandCount := (t.height-1)/rows + 1
	return (t.height-1)/bandCount + 1 // a last band of a few rows would take as many reads as the others
}

func (t *transposed) rowBytes() int64    { return t.width * t.element }
func (t *transposed) matrixBytes() int64 { return t.height * t.rowBytes() }

// bandAt returns the band that holds the byte at offset.
func (t *transposed) bandAt(offset int64) span {
	row := offset / t.rowBytes()
	first := row - row%t.height%t.rows
	end := first + min(t.rows, t.height-first%t.height)
	return span{start: first * t.rowBytes(), end: end * t.rowBytes()}
}

func (t *transposed) read(ctx context.Context, p []byte, offset int64) error {
	for len(p) > 0 {
		band := t.bandAt(offset)
		data, release, err := t.get(ctx, band, runtime.GOMAXPROCS(0))
		if err != nil {
			return err
		}
		n := copy(p, data[offset-band.start:])
		release()
		isNextDue, passed := t.progress.record(band, offset, int64(n))
		t.evict(passed)
		if isNextDue && band.end < t.Readers[0].Size && band.size() <= maxAheadBandBytes {
			go t.fillAhead(t.bandAt(band.end))
		}
		p = p[n:]
		offset += int64(n)
	}
	return t.check()
}

// get returns a band's bytes, which are valid until release is called. A fill takes at most that many cores.
func (t *transposed) get(ctx context.Context, band span, cores int) (_ []byte, release func(), err error) {
	fill := func(dst []byte) error { return t.gather(dst, band.start/t.rowBytes(), cores) }
	takesSlot := t.Readers[0].mapped // any other input may need bands itself, which would wait for the slot
	return t.store.bands.get(ctx, bandID{t.key, band}, takesSlot, fill)
}

// fillAhead leaves half of the cores to the reader. It ignores a failure, which the reader will meet again.
func (t *transposed) fillAhead(band span) {
	if _, release, err := t.get(context.Background(), band, max(runtime.GOMAXPROCS(0)/2, 1)); err == nil {
		release()
	}
}

func (t *transposed) evict(bands []span) {
	for _, band := range bands {
		t.store.bands.evict(bandID{t.key, band})
	}
}

// Close leaves in memory only the bands that were not read to their end.
func (t *transposed) Close() error {
	t.evict(t.progress.takeFinished())
	return t.Readers.Close()
}

// gather fills the band that starts at the row first.
// It opens the input anew, since the reader that asked may be gone before it is done.
func (t *transposed) gather(dst []byte, first int64, cores int) error {
	group, ctx := errgroup.WithContext(context.Background())
	in, err := t.store.Open(ctx, t.Readers[0].Array)
	if err != nil {
		return err
	}
	defer in.Close()
	if t.strided != nil {
		t.prefetch(first / t.height)
	}
	workers := int64(min(cores, len(dst)/patchBytes+1, 8))
	share := (t.width/workers/cacheLine + 1) * cacheLine
	for left := int64(0); left < t.width; left += share {
		group.Go(func() (err error) {
			defer fault.Contain("a transposition", &err)
			return t.gatherColumns(ctx, in, dst, first, left, min(left+share, t.width))
		})
	}
	return group.Wait()
}

// prefetch starts to load one of the input's matrices, which strided reads would fetch from the disk in small pieces.
func (t *transposed) prefetch(matrix int64) {
	size := t.matrixBytes()
	end := (matrix + 1) * size
	if t.prefetchedEnd.Swap(end) != end {
		go fileOf(t.part).Prefetch(t.part.Offset+end-size, size)
	}
}

// gatherColumns fills a band's columns from left up to right. Each is a run within one row of the input.
func (t *transposed) gatherColumns(ctx context.Context, in *Reader, band []byte, first, left, right int64) error {
	patch := patches.Get().(*[patchBytes]byte)
	defer patches.Put(patch)
	rowBytes := t.rowBytes()
	corner := first/t.height*t.matrixBytes() + first%t.height*t.element // the band's first element in the input
	for top, rows := int64(0), int64(len(band))/rowBytes; top < rows; top += maxRun / t.element {
		run := min((rows-top)*t.element, maxRun)
		pitch := t.pitch(run)
		maxColumns := patchBytes / pitch &^ 15
		for column := left; column < right; column += maxColumns {
			count := min(maxColumns, right-column)
			offset := corner + column*t.stride() + top*t.element
			if err := t.readRuns(ctx, in, patch[:(count-1)*pitch+run], offset, run); err != nil {
				return err
			}
			dst := band[top*rowBytes+column*t.element:]
			numeric.Transpose(dst, patch[:], int(rowBytes), int(pitch), int(count), int(run/t.element), int(t.element))
		}
	}
	return nil
}

// stride returns the distance between the input's rows.
func (t *transposed) stride() int64 { return t.height * t.element }

// pitch returns the distance between runs of that length in a patch.
func (t *transposed) pitch(run int64) int64 {
	switch {
	case t.strided != nil:
		return run
	case t.stride()-run <= cheapGap:
		return t.stride()
	}
	return run + cacheLine
}

// readRuns fills a patch with a run from each of the input's rows, from offset on.
func (t *transposed) readRuns(ctx context.Context, in *Reader, patch []byte, offset, run int64) error {
	pitch := t.pitch(run)
	switch {
	case t.strided != nil:
		return NameFile(t.part, t.strided.Read(patch, t.part.Offset+offset, run, t.stride()))
	case pitch == t.stride():
		return in.Read(ctx, patch, offset)
	}
	for start := int64(0); start < int64(len(patch)); start += pitch {
		if err := in.Read(ctx, patch[start:][:run], offset); err != nil {
			return err
		}
		offset += t.stride()
	}
	return nil
}
