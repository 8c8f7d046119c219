package show

import (
	"context"
	"io"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/cli/exit"
	"tensorfs/internal/cli/progressbar"
	"tensorfs/internal/names"
)

const copyBytes = 1 << 20

// Request says what to write of a tensor.
type Request struct {
	Store    *array.Store
	Tensor   *tensor.Tensor
	Rows     Range     // of the first axis
	Columns  Range     // of the last
	Progress io.Writer // where a bar may be drawn, or nil
}

// Bytes writes what the tensor's .bin holds.
func (r *Request) Bytes(ctx context.Context, w io.Writer) error {
	t := r.Tensor
	if t.Layout != tensor.Dense {
		parts := make([]string, len(t.Parts))
		for i := range t.Parts {
			parts[i] = t.Name + "/" + t.Parts[i].Name
		}
		return exit.Usage.Errorf(
			"its bytes are in parts: name one of %s, or ask for its values with --text or --float32",
			names.Quoted(parts, ", "))
	}
	return r.copy(ctx, w, t.DType, array.Of(&t.Parts[0]))
}

// Float32 writes what the tensor's file in the float32 view holds.
func (r *Request) Float32(ctx context.Context, w io.Writer) error {
	if values.IsComplex(r.Tensor) {
		return exit.Usage.Errorf("complex values have no float32 form; use --text")
	}
	return r.copy(ctx, w, tensor.Float32, values.Float32(r.Tensor))
}

func (r *Request) copy(ctx context.Context, w io.Writer, dtype tensor.DType, a *array.Array) error {
	a, err := r.picked(dtype, a)
	if err != nil {
		return err
	}
	data, err := r.Store.Open(ctx, a)
	if err != nil {
		return exit.Source.Wrap(err)
	}
	defer data.Close()
	bar := progressbar.Start(r.Progress, "cat")
	defer bar.Stop()
	buffer := make([]byte, min(data.Size, copyBytes))
	for at := int64(0); at < data.Size; at += copyBytes {
		piece := buffer[:min(data.Size-at, copyBytes)]
		if err := data.Read(ctx, piece, at); err != nil {
			return exit.Source.Wrap(err)
		}
		if _, err := w.Write(piece); err != nil {
			return err
		}
		bar.Set(at+int64(len(piece)), data.Size)
	}
	return nil
}

// picked returns the bytes of the rows and columns in a, which has that type.
func (r *Request) picked(dtype tensor.DType, a *array.Array) (*array.Array, error) {
	if r.Rows.bounds == nil && r.Columns.bounds == nil {
		return array.Range(a, 0, a.Size), nil
	}
	columns, rows, err := r.pick()
	if err != nil {
		return nil, err
	}
	block, known := dtype.Block()
	if !known {
		return nil, exit.Usage.Errorf("cannot tell where the rows and columns of the type %q lie", dtype)
	} else if !columns.fills(block) {
		return nil, errPartialBlocks("columns", block, dtype)
	}
	total, _ := r.Tensor.Shape.Elements()
	if rows.first%block.Elements != 0 || rows.end%block.Elements != 0 && rows.end != total {
		return nil, errPartialBlocks("rows", block, dtype)
	}
	from, to := rows.first/block.Elements*block.Bytes, rows.end/block.Elements*block.Bytes
	if rows.end == total {
		to = a.Size
	}
	return array.Range(columns.of(a, block), from, to), nil
}

func errPartialBlocks(what string, block tensor.Block, dtype tensor.DType) error {
	return exit.Usage.Errorf("these %s do not fill whole blocks of %d %s values; use --text or --float32",
		what, block.Elements, dtype)
}
