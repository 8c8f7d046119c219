package show

import (
	"bufio"
	"context"
	"io"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/numeric"
	"tensorfs/internal/array/values"
	"tensorfs/internal/cli/exit"
)

// numpy's defaults.
const (
	threshold    = 1000
	edgeItems    = 3
	defaultWidth = 75
)

const windowElements = 1 << 14

// Text prints values as numpy does, in lines of at most columns, or of 75 if that is 0.
func (r *Request) Text(ctx context.Context, w io.Writer, columns int, all bool) error {
	t := r.Tensor
	picked, rows, err := r.pick()
	if err != nil {
		return err
	}
	if columns == 0 {
		columns = defaultWidth
	}
	p := &page{span: rows, picked: picked, out: bufio.NewWriter(w), columns: columns}
	p.cut = !all && rows.end-rows.first > threshold
	reals := values.Pairs(values.Of(t))
	dtype := reals.DType
	if t.Layout != tensor.Dense && (!values.IsSparse(t) || t.DType != tensor.Float64) {
		dtype = tensor.Float32
	}
	switch {
	case t.DType == tensor.Bool:
		return printValues(ctx, r.Store, p, reals, 1, booleans{})
	case numeric.Int64(reals.DType) != nil:
		return printValues(ctx, r.Store, p, reals, 1, &integers{unsigned: t.DType == tensor.Uint64})
	case values.IsComplex(t):
		pairs := &complexes{re: floats{dtype: dtype}, im: floats{dtype: dtype, plus: "+"}}
		return printValues(ctx, r.Store, p, reals, 2, pairs)
	}
	return printValues(ctx, r.Store, p, reals, 1, &floats{dtype: dtype})
}

// printValues reads twice, to align the values without holding them. So
// damaged data is also met before anything is printed.
func printValues[T int64 | float64](
	ctx context.Context, store *array.Store, p *page, a *array.Array, perElement int64, s style[T],
) error {
	element := tensor.Block{Elements: 1, Bytes: 8 * perElement}
	reader, err := store.Open(ctx, p.picked.of(array.Cast(a, tensor.DTypeOf[T]()), element))
	if err != nil {
		return exit.Source.Wrap(err)
	}
	defer reader.Close()
	buffer := make([]T, windowElements*perElement)
	var from, to int64
	pass := func(use func([]T) string) error {
		p.word = func(i, runEnd int64) (string, error) {
			if i < from || i >= to {
				from, to = i, min(runEnd, i+windowElements)
				if err := array.Elements(ctx, reader, buffer[:(to-from)*perElement], from*perElement); err != nil {
					return "", exit.Source.Wrap(err)
				}
			}
			return use(buffer[(i-from)*perElement:][:perElement]), nil
		}
		return p.print()
	}
	out := p.out
	p.out = bufio.NewWriter(io.Discard)
	measure := func(element []T) string {
		s.fit(element)
		return ""
	}
	if err := pass(measure); err != nil {
		return err
	}
	p.out = out
	return pass(s.format)
}

// A page nests and wraps the words of a span.
type page struct {
	span
	picked  columnRange
	columns int  // of the terminal
	cut     bool // the middle of each long axis is left out
	// word formats element i. The elements up to runEnd are wanted next.
	word func(i, runEnd int64) (string, error)

	out  *bufio.Writer
	line []byte
}

func (p *page) print() (err error) {
	switch {
	case p.first == p.end:
		p.line = append(p.line, "[]"...)
	case len(p.shape) == 0:
		var word string
		word, err = p.word(p.first, p.end)
		p.line = append(p.line, strings.TrimSpace(word)...)
	default:
		err = p.axis(0, p.first, p.end-p.first)
	}
	if err == nil {
		err = p.breakLine(1, 0)
	}
	if err != nil {
		return err
	}
	return p.out.Flush()
}

// axis prints, in brackets, the count elements from first on.
func (p *page) axis(depth int, first, count int64) (err error) {
	length := p.shape[depth]
	inner := len(p.shape) - depth - 1 // the number of further axes
	stride := count / length
	cut := p.cut && length > 2*edgeItems
	p.line = append(p.line, '[')
	for i := int64(0); i < length; i++ {
		if inner > 0 && i > 0 {
			if err := p.breakLine(inner, depth+1); err != nil {
				return err
			}
		}
		gap := cut && i == edgeItems
		switch {
		case gap && inner > 0:
			p.line = append(p.line, "..."...)
		case gap:
			err = p.add("...", false)
		case inner > 0:
			err = p.axis(depth+1, first+i*stride, stride)
		default:
			runEnd := first + length
			if !p.cut {
				runEnd = p.end
			} else if cut && i < edgeItems {
				runEnd = first + edgeItems
			}
			var word string
			if word, err = p.word(first+i, runEnd); err == nil {
				err = p.add(word, i == 0)
			}
		}
		if err != nil {
			return err
		}
		if gap {
			i = length - edgeItems - 1
		}
	}
	p.line = append(p.line, ']')
	return nil
}

// add appends a word, on a new line if it would leave no space for the closing brackets.
func (p *page) add(word string, opensRow bool) (err error) {
	switch rank := len(p.shape); {
	case opensRow:
	case len(p.line)+1+len(word) > p.columns-rank:
		err = p.breakLine(1, rank)
	default:
		p.line = append(p.line, ' ')
	}
	p.line = append(p.line, word...)
	return err
}

func (p *page) breakLine(newlines, indent int) error {
	_, err := p.out.WriteString(strings.TrimRight(string(p.line), " ") + strings.Repeat("\n", newlines))
	p.line = append(p.line[:0], strings.Repeat(" ", indent)...)
	return err
}
