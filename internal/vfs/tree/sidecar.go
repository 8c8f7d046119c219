package tree

import (
	"cmp"
	"math/big"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/values"
	"tensorfs/internal/vfs/view"
	"tensorfs/internal/write/jsontext"
)

// usualSidecarSize is enough bytes for most sidecars.
const usualSidecarSize = 256

func (t *Tree) renderSidecar(node Node) []byte {
	w := jsontext.Writer{Text: make([]byte, 0, usualSidecarSize), Multiline: true}
	w.Open()
	if node.view() == inFloat32 {
		subject := t.asFloat32(node.id())
		writeSubject(&w, &subject)
	} else {
		t.describe(&w, node.id(), false)
	}
	w.Close()
	return append(w.Text, '\n')
}

// writeSubject writes the keys that do not depend on the path or storage of a tensor.
func writeSubject(w *jsontext.Writer, subject *tensor.Tensor) {
	w.Key("name").String(subject.Name)
	w.Key("dtype").String(subject.DType.String())
	w.Key("shape").Ints(subject.Shape)
	w.Key("layout").String(subject.Layout)
	writeElements(w.Key("numel"), subject.Shape)
	w.Key("nbytes").Int(subject.Size())
	if block, _ := subject.DType.Block(); block.Elements > 1 {
		w.Key("block").Open()
		w.Key("elements").Int(block.Elements)
		w.Key("bytes").Int(block.Bytes)
		w.Close()
	}
	if err := subject.Err(); err != nil {
		w.Key("error").String(err.Error())
	}
}

// describe writes the keys of a sidecar and, with located, its path and storage.
func (t *Tree) describe(w *jsontext.Writer, stem uint32, located bool) {
	subject := t.tensorOf(stem)
	writeSubject(w, &subject)
	if view.IsWidened(&subject) {
		w.Key("npy").String(npyPath(t.PathOf(int(stem))))
	}
	if len(subject.Attributes) > 0 {
		w.Key("attributes").Value(subject.Attributes)
	}
	if code, isCode := t.Facts.Codes[subject.Name]; isCode && code.Weight != "" && !t.isPart(stem) {
		w.Key("quantized").Open()
		w.Key("scheme").String(cmp.Or(code.Scheme, t.Facts.Scheme))
		w.Key("weight").String(code.Weight)
		w.Close()
	}
	if t.hasParts(stem) {
		w.Key("parts").Open()
		for _, part := range t.partStems(stem).all() {
			w.Key(t.partOf(part).Name).Open()
			t.describe(w, part, located)
			w.Close()
		}
		w.Close()
	}
	if located {
		w.Key("path").String(t.PathOf(int(stem)))
		w.Key("storage").Open()
		writeStorage(w, &subject)
		w.Close()
	}
}

// tensorOf returns a stem's tensor, or its part as a dense tensor.
func (t *Tree) tensorOf(stem uint32) tensor.Tensor {
	if !t.isPart(stem) {
		return t.model.Tensors[stem]
	}
	ref := t.refOf(stem)
	whole := &t.model.Tensors[ref.tensor]
	return values.Dense(whole.Parts[ref.part].Name, &whole.Parts[ref.part])
}

func writeElements(w *jsontext.Writer, shape tensor.Shape) {
	if count, fits := shape.Elements(); fits {
		w.Int(count)
		return
	}
	// No file length bounds the shape of a sparse tensor.
	count := big.NewInt(1)
	for _, dim := range shape {
		count.Mul(count, big.NewInt(dim))
	}
	w.Value(count)
}

// writeStorage says where a dense tensor is. Of a tensor with parts, which
// have their own storage, it names only the file that holds them all.
func writeStorage(w *jsontext.Writer, subject *tensor.Tensor) {
	if len(subject.Parts) == 0 {
		return
	}
	part := &subject.Parts[0]
	inAnotherFile := func(other tensor.Part) bool { return other.File == nil || other.File.Name() != part.File.Name() }
	if part.File == nil || slices.ContainsFunc(subject.Parts, inAnotherFile) {
		return
	}
	w.Key("file").String(part.File.Name())
	if subject.Layout != tensor.Dense {
		return
	}
	w.Key("offset").Int(part.Offset)
	w.Key("length").Int(part.Length)
	// A part in an unknown encoding has no steps either, but is not raw.
	if part.Err == nil || len(part.Steps) > 0 {
		w.Key("encoding").String(part.Encoding())
	}
	if part.Digest != nil {
		w.Key("digest").String(part.Digest.String())
	}
}
