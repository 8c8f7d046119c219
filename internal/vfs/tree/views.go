package tree

import (
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/values"
)

// The bits of a node from viewShift up say which view it is in, if any. The
// float32 and npy views repeat the tree's folders and stems under those bits.
const (
	viewShift = 40
	viewMask  = 7 << viewShift

	inFloat32     Node = 1 << viewShift
	inNPY         Node = 2 << viewShift
	inSafetensors Node = 3 << viewShift
	inGGUF        Node = 4 << viewShift
)

var viewNames = map[Node]string{inFloat32: "float32", inNPY: "npy", inSafetensors: "safetensors", inGGUF: "gguf"}

func (n Node) view() Node { return n & viewMask }

func npyPath(path string) string {
	return hiddenName + "/" + viewNames[inNPY] + "/" + path + npyExtension
}

// filesInView returns the files that a stem has in a view.
func (t *Tree) filesInView(stem uint32, view Node) []Node {
	subject := t.tensorOf(stem)
	switch {
	case view == inNPY:
		return []Node{view | newNode(stem, tagData)}
	case values.IsComplex(&subject):
		return nil
	}
	return []Node{view | newNode(stem, tagData), view | newNode(stem, tagSidecar)}
}

func (t *Tree) lookupInView(parent Node, name string) (Node, bool) {
	view := parent.view()
	var candidates []Node
	if t.inLoader(parent) != nil {
		candidates = t.entriesInView(parent)
	} else {
		f := &t.folders[parent.id()]
		if sub, found := t.findFolder(f, name); found {
			return view | sub, true
		}
		if stem, found := t.findStem(f, name[:max(strings.LastIndexByte(name, '.'), 0)]); found {
			candidates = t.filesInView(stem, view)
		}
	}
	if i := slices.IndexFunc(candidates, func(node Node) bool { return t.name(node) == name }); i >= 0 {
		return candidates[i], true
	}
	return 0, false
}

// entriesInView returns what a view's folder lists. Parts open by name but are
// left out, so that a view shows each tensor once.
func (t *Tree) entriesInView(parent Node) []Node {
	if folder := t.inLoader(parent); folder != nil {
		return folder.entries
	}
	if known, found := t.viewListings.Load(parent); found {
		return known.([]Node)
	}
	var entries []Node
	view, f := parent.view(), &t.folders[parent.id()]
	for _, stem := range slices.Concat(t.stemsIn(f)) {
		if !t.isPart(stem) {
			entries = append(entries, t.filesInView(stem, view)...)
		}
	}
	for _, sub := range f.subfolders.all() {
		if !t.holdsOnlyParts(&t.folders[sub]) {
			entries = append(entries, view|newNode(sub, tagFolder))
		}
	}
	t.viewListings.Store(parent, entries)
	return entries
}

func (t *Tree) holdsOnlyParts(f *folder) bool {
	withData, withParts := t.stemsIn(f)
	return f.subfolders.start == f.subfolders.end && len(withParts) == 0 &&
		!slices.ContainsFunc(withData, func(stem uint32) bool { return !t.isPart(stem) })
}

// asFloat32 describes a stem's file in the float32 view.
func (t *Tree) asFloat32(stem uint32) tensor.Tensor {
	subject := t.tensorOf(stem)
	size, _ := tensor.Float32.Size(subject.Shape)
	return tensor.Tensor{
		Name: subject.Name, DType: tensor.Float32, Shape: subject.Shape, Layout: tensor.Dense,
		Parts: []tensor.Part{{Size: size, Err: values.Float32(&subject).Err}},
	}
}
