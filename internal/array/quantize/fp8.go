package quantize

import (
	"context"
	"math"
	"sync/atomic"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/memory"
)

// FP8Block is the number of rows, and of columns, that share a scale.
const FP8Block = 128

// FP8 returns a matrix as float8_e4m3fn codes, and the float32 scale that multiplies each block of them. A block's
// greatest magnitude becomes the greatest code. Both are bit for bit what transformers' quantiser gives.
// Blocks at the edges may be partial. A read fails, with the tensor's name, if it needs a NaN or an infinity.
func FP8(name string, values *array.Array) (codes, scales *array.Array) {
	if len(values.Shape) != 2 || values.Elements() == 0 {
		failed := values.WithErr(fault.Unsupported("the shape %v is not that of a matrix", values.Shape))
		return failed, failed
	}
	m := &fp8Matrix{name: name, rows: values.Shape[0], columns: values.Shape[1]}
	floats := array.Cast(values, tensor.Float32)
	bytes := array.ComputeWithSetup("fp8-codes", values.Shape, 1, m.openCodes, floats)
	grid := tensor.Shape{blocksIn(m.rows), blocksIn(m.columns)}
	scales = array.ComputeWithSetup("fp8-scales", grid, 1, m.openScales, floats)
	return array.As(bytes, tensor.Float8E4M3FN, values.Shape), scales
}

func blocksIn(length int64) int64 { return (length + FP8Block - 1) / FP8Block }

// An fp8Matrix is what the codes and the scales of one matrix share.
type fp8Matrix struct {
	name          string
	rows, columns int64
	// cached is nil until the matrix is opened, and again once [memory.Shared] evicts it.
	cached atomic.Pointer[[]band]
}

// A band is one row of blocks.
type band struct {
	lock chan struct{} // full while a reader uses factors, or computes them
	// factors take each block's values to its codes. They are nil until a pass over the band has found them.
	factors []float32
}

// bands returns the matrix's bands, which the caller may keep.
func (m *fp8Matrix) bands() []band {
	bands := m.cached.Load()
	if bands == nil {
		bands = new(make([]band, blocksIn(m.rows)))
		for i := range *bands {
			(*bands)[i].lock = make(chan struct{}, 1)
		}
		m.cached.Store(bands)
	}
	const bandOverhead = 160
	size := int64(len(*bands)) * (bandOverhead + 4*blocksIn(m.columns))
	memory.Shared.Cache(m, size, func() (free func()) {
		return func() { m.cached.Store(nil) }
	})
	return *bands
}

func (m *fp8Matrix) openCodes(context.Context, array.Readers) (array.Kernel[byte], error) {
	bands := m.bands()
	return func(ctx context.Context, in array.Readers, dst []byte, first int64) error {
		w := workspaces.Get().(*workspace)
		defer workspaces.Put(w)
		bandValues := FP8Block * m.columns
		for len(dst) > 0 {
			factors, err := m.factors(ctx, in[0], w, bands, first/bandValues)
			if err != nil {
				return err
			}
			values := w.input[:min(int64(len(dst)), bandValues-first%bandValues, readValues)]
			if err := array.Elements(ctx, in[0], values, first); err != nil {
				return err
			}
			m.eachRun(first, len(values), func(start, end int, block int64) {
				encodeFP8(dst[start:end], values[start:end], factors[block])
			})
			dst = dst[len(values):]
			first += int64(len(values))
		}
		return nil
	}, nil
}

func (m *fp8Matrix) openScales(context.Context, array.Readers) (array.Kernel[float32], error) {
	bands := m.bands()
	return func(ctx context.Context, in array.Readers, dst []float32, first int64) error {
		w := workspaces.Get().(*workspace)
		defer workspaces.Put(w)
		perBand := blocksIn(m.columns)
		for i := range dst {
			block := first + int64(i)
			factors, err := m.factors(ctx, in[0], w, bands, block/perBand)
			if err != nil {
				return err
			}
			dst[i] = 1 / factors[block%perBand]
		}
		// The factors may all have been cached. This read fails if the source has changed since.
		return array.Elements(ctx, in[0], w.input[:1], 0)
	}, nil
}

// eachRun splits count values, from the element first on, into runs that each lie in one row of one block.
// It gives the range of each within those values, and its block's position in the band.
func (m *fp8Matrix) eachRun(first int64, count int, visit func(start, end int, block int64)) {
	column := first % m.columns
	for start := 0; start < count; {
		length := min(FP8Block-column%FP8Block, m.columns-column, int64(count-start))
		visit(start, start+int(length), column/FP8Block)
		start += int(length)
		column += length
		if column == m.columns {
			column = 0
		}
	}
}

// factors returns those of one band. The first reader to ask computes them, and the others wait for it.
func (m *fp8Matrix) factors(
	ctx context.Context, in *array.Reader, w *workspace, bands []band, index int64,
) (_ []float32, err error) {
	b := &bands[index]
	select {
	case b.lock <- struct{}{}:
		defer func() { <-b.lock }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if b.factors == nil {
		b.factors, err = m.computeFactors(ctx, in, w, index)
	}
	return b.factors, err
}

func (m *fp8Matrix) computeFactors(ctx context.Context, in *array.Reader, w *workspace, band int64) ([]float32, error) {
	magnitudes := make([]uint32, blocksIn(m.columns))
	end := min((band+1)*FP8Block, m.rows) * m.columns
	for first := band * FP8Block * m.columns; first < end; first += readValues {
		values := w.input[:min(end-first, readValues)]
		if err := array.Elements(ctx, in, values, first); err != nil {
			return nil, err
		}
		m.eachRun(first, len(values), func(start, end int, block int64) {
			magnitudes[block] = max(magnitudes[block], greatestMagnitudeBits(values[start:end]))
		})
	}
	factors := make([]float32, len(magnitudes))
	for i, bits := range magnitudes {
		if bits >= infinityBits {
			return nil, refusal(m.name, tensor.Float8E4M3FN, errNotFinite)
		}
		factors[i] = fp8Factor(math.Float32frombits(bits))
	}
	return factors, nil
}

// fp8Factor rounds twice, because torch divides a number by a tensor through the tensor's reciprocal.
func fp8Factor(magnitude float32) float32 {
	if magnitude == 0 {
		return 1
	}
	const minMagnitude = 0x1p-116 // keeps the factor and its reciprocal normal numbers
	return float32(1/max(magnitude, minMagnitude)) * maxE4M3
}
