package show

import (
	"io"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/values"
	"tensorfs/internal/cli/exit"
	"tensorfs/internal/cli/progress"
	"tensorfs/internal/content"
	"tensorfs/internal/names"
	"tensorfs/internal/tree/view"
)

const copyBytes = 1 << 20

// Request says what to write of a tensor.
type Request struct {
	Store    *content.Store
	Tensor   *tensor.Tensor
	Rows     Rows
	Progress io.Writer // where a bar may be drawn, or nil
}

// Bytes writes what the tensor's .bin holds.
func (r *Request) Bytes(w io.Writer) error {
	t := r.Tensor
	if t.Layout != tensor.Dense {
		parts := make([]string, len(t.Parts))
		for i := range t.Parts {
			parts[i] = t.Name + "/" + t.Parts[i].Name
		}
		return usagef("its bytes are in parts: name one of %s, or ask for its values with --text or --float32", names.Quoted(parts, ", "))
	}
	return r.copy(w, t.DType, func() (content.Reader, error) { return r.Store.Open(&t.Parts[0]) })
}

// Float32 writes what the tensor's file in the float32 view holds.
func (r *Request) Float32(w io.Writer) error {
	if values.IsComplex(r.Tensor) {
		return usagef("complex values have no float32 form; use --text")
	}
	return r.copy(w, tensor.Float32, func() (content.Reader, error) { return view.OpenFloat32(r.Store, r.Tensor) })
}

func (r *Request) copy(w io.Writer, dtype tensor.DType, open func() (content.Reader, error)) error {
	from, to, err := r.byteRange(dtype)
	if err != nil {
		return err
	}
	data, err := open()
	if err != nil {
		return exit.Source.Wrap(err)
	}
	defer func() { _ = data.Close() }()
	if to < 0 {
		to = data.Size()
	}
	bar := progress.Start(r.Progress, "cat", to-from)
	defer bar.Stop()
	buffer := make([]byte, min(to-from, copyBytes))
	for from < to {
		piece := buffer[:min(to-from, copyBytes)]
		if n, err := data.ReadAt(piece, from); err != nil && (n < len(piece) || err != io.EOF) { //nolint:errorlint // as io.ReaderAt has it
			return exit.Source.Wrap(err)
		}
		if _, err := w.Write(piece); err != nil {
			return err
		}
		from += int64(len(piece))
		bar.Add(int64(len(piece)))
	}
	return nil
}

// byteRange returns where the rows lie. A negative to is the end of the data.
func (r *Request) byteRange(dtype tensor.DType) (from, to int64, err error) {
	if r.Rows.bounds == nil {
		return 0, -1, nil
	}
	rows, err := r.Rows.of(r.Tensor)
	if err != nil {
		return 0, 0, err
	}
	block, known := dtype.Block()
	if !known {
		return 0, 0, usagef("--rows cannot tell where the rows of the type %q lie", dtype)
	}
	total, _ := r.Tensor.Shape.Elements()
	if rows.first%block.Elements != 0 || rows.end%block.Elements != 0 && rows.end != total {
		return 0, 0, usagef("these rows do not fill whole blocks of %d %s values; use --text or --float32", block.Elements, dtype)
	}
	from, to = rows.first/block.Elements*block.Bytes, rows.end/block.Elements*block.Bytes
	if rows.end == total {
		to = -1
	}
	return from, to, nil
}
