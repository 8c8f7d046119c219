package safetensors

import (
	"bufio"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"unicode/utf8"

	"tensorfs/formats/safetensors/stheader"
	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/write/atomicfile"
	"tensorfs/internal/write/payload"
)

// Writer collects tensors and then writes them as one file. The same tensors
// and metadata give the same bytes, in whatever order they were added.
// The zero value is ready to use. It is not safe for concurrent use.
type Writer struct {
	metadata map[string]string
	tensors  []tensorToWrite
	names    map[string]bool
}

type tensorToWrite struct {
	stheader.Record
	data tensor.Array
}

// SetMetadata sets a key of the file's metadata. Both must be valid UTF-8.
func (w *Writer) SetMetadata(key, value string) error {
	if !utf8.ValidString(key) || !utf8.ValidString(value) {
		return fmt.Errorf("metadata %q: %w: not UTF-8", key, fs.ErrInvalid)
	}
	if w.metadata == nil {
		w.metadata = map[string]string{}
	}
	w.metadata[key] = value
	return nil
}

// Add adds a tensor, whose data is read only when the file is written. Its error
// matches [fs.ErrExist] for a name that is taken, [fs.ErrInvalid] for a size that
// disagrees with the shape, and [tensor.ErrUnsupported] for what safetensors cannot hold.
func (w *Writer) Add(name string, data tensor.Array) error {
	err := payload.Check(&data)
	switch {
	case err != nil:
	case w.names[name]:
		err = fmt.Errorf("the name is taken%.0w", fs.ErrExist) // %.0w hides its text, "file already exists"
	case name == stheader.MetadataKey || !utf8.ValidString(name):
		err = fault.Unsupported("safetensors does not allow that name")
	case !stheader.Holds(data.DType, data.Shape):
		err = fault.Unsupported("safetensors cannot hold %s %v", data.DType, data.Shape)
	default:
		err = limit.NameBytes.Check(uint64(len(name)))
	}
	if err != nil {
		return fmt.Errorf("tensor %.100q: %w", name, err)
	}
	if w.names == nil {
		w.names = map[string]bool{}
	}
	w.names[name] = true
	header := stheader.Record{Name: name, DType: data.DType, Shape: slices.Clone(data.Shape)}
	w.tensors = append(w.tensors, tensorToWrite{Record: header, data: data})
	return nil
}

// WriteTo writes the file, streaming each tensor in turn: those of wider types first, and then by name.
func (w *Writer) WriteTo(dst io.Writer) (int64, error) {
	const alignment = 8
	slices.SortFunc(w.tensors, func(a, b tensorToWrite) int { return stheader.Compare(&a.Record, &b.Record) })
	recordAt := func(i int) *stheader.Record { return &w.tensors[i].Record }
	header, err := stheader.Encode(w.metadata, len(w.tensors), recordAt, alignment, 0)
	if err != nil {
		return 0, err
	}
	counter := &payload.Counter{Writer: dst}
	out := bufio.NewWriterSize(counter, 64<<10)
	_, _ = out.Write(header) // out keeps its first error
	for i := range w.tensors {
		if err := payload.Copy(out, &w.tensors[i].data); err != nil {
			return counter.N, fmt.Errorf("tensor %.100q: %w", w.tensors[i].Name, err)
		}
	}
	err = out.Flush()
	return counter.N, err
}

// WriteFile writes the file to path, where it appears whole or not at all, in place of what was there.
func (w *Writer) WriteFile(path string) error { return atomicfile.Write(path, w) }
