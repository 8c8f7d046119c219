package tree

import (
	"bytes"
	"io"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/vfs/view"
)

// Size returns the exact length of a file, and 0 for a [Folder] or [Status].
func (t *Tree) Size(node Node) int64 {
	if text := t.Text(node); text != nil {
		return text.Size()
	}
	if part := t.Part(node); part != nil {
		return part.Size
	}
	if t.Kind(node) != Data {
		return 0
	}
	return t.Array(node).Size
}

// IsCostlyToSize reports whether a file's size takes a pass over the whole model.
func (t *Tree) IsCostlyToSize(node Node) bool { return node == indexNode || t.isWholeModel(node) }

// Part returns the part that a file is, and nil for any other node.
func (t *Tree) Part(node Node) *tensor.Part {
	switch {
	case t.Kind(node) != Data:
		return nil
	case node.view() == 0:
		return t.partOf(node.id())
	case node.view() == inSafetensors:
		return t.inLoader(node).part
	}
	return nil
}

// Array returns the content of a [Data] node.
func (t *Tree) Array(node Node) *array.Array {
	if part := t.Part(node); part != nil {
		return array.Of(part)
	}
	if t.isWholeModel(node) {
		file, err := t.wholeFile(node)
		if err != nil {
			return array.Failed(err)
		}
		return file.Array
	}
	subject := t.tensorOf(node.id())
	if node.view() == inNPY {
		return view.NPY(&subject)
	}
	return view.Float32(&subject)
}

// Watch calls wanted with the name of each tensor that the reader of a [Data] node uses. For a file of one
// tensor it does so at once, and returns nil. For a file of several, it returns a function to call with each read.
func (t *Tree) Watch(node Node, wanted func(name string)) func(offset, length int64) {
	if t.inLoader(node) == nil {
		wanted(t.model.Tensors[t.refOf(node.id()).tensor].Name)
	} else if t.isWholeModel(node) {
		if file, err := t.wholeFile(node); err == nil {
			return file.Watch(wanted)
		}
	}
	return nil
}

// Text returns the content of a [Sidecar], [Index] or [Metadata] node, and nil for other kinds.
func (t *Tree) Text(node Node) *io.SectionReader {
	switch t.Kind(node) {
	case Sidecar:
		return sectionOf(t.renderSidecar(node))
	case Metadata:
		return sectionOf(t.metadata())
	case Index:
		index := indexReader{t, t.indexOffsets()}
		return io.NewSectionReader(index, 0, index.size())
	default:
		return nil
	}
}

func sectionOf(text []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(text), 0, int64(len(text)))
}
