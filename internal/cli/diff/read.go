package diff

import (
	"io"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/values"
	"tensorfs/internal/content"
)

// piece holds values of any type exactly, each as real + rest + i*imag.
// rest is what float64 drops of a 64-bit integer.
type piece struct {
	real, rest, imag [pieceLength]float64

	pairs    [2 * pieceLength]float64
	integers [pieceLength]int64
}

func (p *piece) clearExtras(n int) {
	clear(p.rest[:n])
	clear(p.imag[:n])
}

type reader struct {
	io.Closer
	cells     *values.Cells // if set, only these are read
	fill      func(p *piece, n int, first int64) error
	hasExtras bool
}

func (r *reader) plain() bool { return !r.hasExtras }

// read fills p.real, and with extras the rest of p too.
func (r *reader) read(p *piece, n int, first int64, extras bool) error {
	if extras {
		p.clearExtras(n)
	}
	return r.fill(p, n, first)
}

func openExact(store *content.Store, t *tensor.Tensor) (*reader, error) {
	if values.IsInteger(t) && (t.DType == tensor.Int64 || t.DType == tensor.Uint64) {
		return openIntegers(store, t)
	}
	r, err := values.OpenFloat64(store, values.Pairs(t))
	exact := &reader{Closer: r, hasExtras: values.IsComplex(t)}
	if !values.IsComplex(t) {
		exact.fill = func(p *piece, n int, first int64) error { return values.Only(exact.cells, r).Read(p.real[:n], first) }
		return exact, err
	}
	exact.fill = func(p *piece, n int, first int64) error {
		err := r.Read(p.pairs[:2*n], 2*first)
		for i := range n {
			p.real[i], p.imag[i] = p.pairs[2*i], p.pairs[2*i+1]
		}
		return err
	}
	return exact, err
}

func openIntegers(store *content.Store, t *tensor.Tensor) (*reader, error) {
	r, err := values.OpenInt64(store, t)
	unsigned := t.DType == tensor.Uint64
	exact := &reader{Closer: r, hasExtras: true}
	exact.fill = func(p *piece, n int, first int64) error {
		err := values.Only(exact.cells, r).Read(p.integers[:n], first)
		for i, v := range p.integers[:n] {
			upper, lower := float64(v>>32<<32), float64(uint32(v))
			if unsigned && v < 0 {
				upper += 0x1p64
			}
			p.real[i] = upper + lower
			p.rest[i] = lower - (p.real[i] - upper)
		}
		return err
	}
	return exact, err
}
