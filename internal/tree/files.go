package tree

import (
	"bytes"
	"io"

	"tensorfs/formats/tensor"
	"tensorfs/internal/content"
	"tensorfs/internal/tree/view"
)

// Size returns the exact length of a file, and 0 for a [Folder] or [Status].
func (t *Tree) Size(node Node) int64 {
	if text := t.Text(node); text != nil {
		return text.Size()
	}
	if part := t.Part(node); part != nil {
		return part.Size
	}
	switch {
	case t.Kind(node) != Data:
		return 0
	case t.isWholeModel(node):
		if file, err := t.wholeModel(); err == nil {
			return file.Size()
		}
		return 0
	}
	subject := t.tensorOf(node.id())
	if node.view() == inNPY {
		return view.NPYSize(&subject)
	}
	return view.Float32Size(&subject)
}

// IsCostlyToSize reports whether a file's size takes a pass over the whole model.
func (t *Tree) IsCostlyToSize(node Node) bool { return node == indexNode || t.isWholeModel(node) }

// DecodesOnRead reports whether a read of a file may have to wait for a whole tensor to be decoded or checked.
func (t *Tree) DecodesOnRead(node Node) bool { return t.isWholeModel(node) }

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

// Open returns the content of a [Data] node. It tells opening of each tensor that it opens.
func (t *Tree) Open(node Node, store *content.Store, opening func(name string)) (content.Reader, error) {
	if node.view() != inSafetensors {
		opening(t.model.Tensors[t.refOf(node.id()).tensor].Name)
	}
	if part := t.Part(node); part != nil {
		return store.Open(part)
	}
	if t.isWholeModel(node) {
		file, err := t.wholeModel()
		if err != nil {
			return nil, err
		}
		return file.Open(store, opening)
	}
	subject := t.tensorOf(node.id())
	if node.view() == inNPY {
		return view.OpenNPY(store, &subject)
	}
	return view.OpenFloat32(store, &subject)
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
