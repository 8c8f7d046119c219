package tree

import (
	"bufio"
	"io"
	"maps"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/write/jsontext"
)

// The index is a sequence of pieces: a head, a line for each tensor, and this tail.
const indexTail = "\n]}\n"

const indexSchema = 1

func (t *Tree) appendIndexHead(dst []byte, more map[string]any) []byte {
	w := jsontext.Writer{Text: dst}
	w.Open()
	w.Key("schema").Int(indexSchema)
	w.Key("format").String(t.model.Format)
	w.Key("version").String(t.model.Version)
	for _, key := range slices.Sorted(maps.Keys(more)) {
		w.Key(key).Value(more[key])
	}
	w.Key("tensors")
	return append(w.Text, '[')
}

func (t *Tree) appendIndexLine(dst []byte, i int, isFirst bool) []byte {
	if !isFirst {
		dst = append(dst, ',')
	}
	w := jsontext.Writer{Text: append(dst, '\n')}
	w.Open()
	t.describe(&w, uint32(i), true)
	if from := t.Facts.From[t.model.Tensors[i].Name]; from != nil {
		w.Key("from").Value(from)
	}
	if owner, tied := t.ties().TiedTo(i); tied {
		w.Key("tied_to").String(t.model.Tensors[owner].Name)
	}
	w.Close()
	return w.Text
}

func (t *Tree) appendIndexPiece(dst []byte, piece int) []byte {
	switch {
	case piece == 0:
		return t.appendIndexHead(dst, nil)
	case piece <= len(t.model.Tensors):
		return t.appendIndexLine(dst, piece-1, piece == 1)
	default:
		return append(dst, indexTail...)
	}
}

// WriteIndex writes the index with only the tensors that keep accepts, and with more keys at its top.
// With neither it writes what __index__.json holds.
func (t *Tree) WriteIndex(w io.Writer, keep func(*tensor.Tensor) bool, more map[string]any) error {
	out := bufio.NewWriterSize(w, 64<<10)
	text, isFirst := t.appendIndexHead(nil, more), true
	for i := range t.model.Tensors {
		if keep != nil && !keep(&t.model.Tensors[i]) {
			continue
		}
		if _, err := out.Write(t.appendIndexLine(text, i, isFirst)); err != nil {
			return err
		}
		text, isFirst = out.AvailableBuffer(), false
	}
	if _, err := out.Write(append(text, indexTail...)); err != nil {
		return err
	}
	return out.Flush()
}

// measureIndex returns where each piece starts, and then where the last ends.
func (t *Tree) measureIndex() []int64 {
	pieces := len(t.model.Tensors) + 2
	offsets := make([]int64, pieces+1)
	var text []byte
	for piece := range pieces {
		text = t.appendIndexPiece(text[:0], piece)
		offsets[piece+1] = offsets[piece] + int64(len(text))
	}
	return offsets
}

// An indexReader renders only the pieces that a read touches.
type indexReader struct {
	tree    *Tree
	offsets []int64
}

func (r indexReader) size() int64 { return r.offsets[len(r.offsets)-1] }

// ReadAt relies on an [io.SectionReader] to keep reads within size.
func (r indexReader) ReadAt(p []byte, offset int64) (int, error) {
	piece, atStart := slices.BinarySearch(r.offsets, offset)
	if !atStart {
		piece--
	}
	var text []byte
	for n := 0; n < len(p); piece++ {
		text = r.tree.appendIndexPiece(text[:0], piece)
		n += copy(p[n:], text[offset+int64(n)-r.offsets[piece]:])
	}
	return len(p), nil
}
