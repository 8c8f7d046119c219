package tree

import (
	"slices"
	"strings"

	"tensorfs/formats/tensor"
)

// At returns the position of the tensor whose files have that path, without
// their extension. If they are the files of one of its parts, it returns that too.
func (t *Tree) At(path string) (position int, part *tensor.Part, found bool) {
	node, found := t.Find(path + sidecarExtension)
	if !found || t.Kind(node) != Sidecar {
		return 0, nil, false
	}
	if t.isPart(node.id()) {
		part = t.partOf(node.id())
	}
	return int(t.refOf(node.id()).tensor), part, true
}

// AtFileOrStem is [Tree.At], but first takes path as that of a .bin.
func (t *Tree) AtFileOrStem(path string) (position int, part *tensor.Part, found bool) {
	if node, found := t.Find(path); found && t.Kind(node) == Data {
		path = strings.TrimSuffix(path, dataExtension)
	}
	return t.At(path)
}

// PathOf returns the path of the files of the tensor at that position, without their extension.
// Past the last tensor, the positions are those of the parts' stems.
func (t *Tree) PathOf(position int) string {
	folder, name := t.stems[position].folder, t.stems[position].name
	if folder == rootFolder {
		return name
	}
	segments := append(make([]string, 0, 16), name)
	for ; folder != rootFolder; folder = t.folders[folder].parent {
		segments = append(segments, t.folders[folder].name)
	}
	slices.Reverse(segments)
	return strings.Join(segments, "/")
}

// HasFolder reports whether tensors lie in or below that path.
func (t *Tree) HasFolder(path string) bool {
	node, found := t.Find(path)
	return found && t.Kind(node) == Folder
}

// Find is [Tree.FindWithViews] for a path outside the views.
func (t *Tree) Find(path string) (node Node, found bool) {
	if top, _, _ := strings.Cut(path, "/"); top == hiddenName {
		return 0, false
	}
	return t.FindWithViews(path)
}

// FindWithViews returns the node at a path, which is "." for [Root].
func (t *Tree) FindWithViews(path string) (node Node, found bool) {
	if path == "." {
		return Root, true
	}
	node = Root
	for name := range strings.SplitSeq(path, "/") {
		node, found = t.Lookup(node, name)
		if !found {
			return 0, false
		}
	}
	return node, true
}

// IsPathOf reports whether a tensor of that name gets that path, unless it collides with another.
func IsPathOf(name, path string, nest bool) bool {
	own, _ := naming{nest}.path(name, maxPath)
	if nest {
		own = strings.ReplaceAll(own, ".", "/")
	}
	return own == path
}

// TensorAt returns the position of the tensor that a file shows, in the tree or in a view.
// Folders and the files of the whole model show no single tensor.
func (t *Tree) TensorAt(node Node) (position int, isOfTensor bool) {
	kind := t.Kind(node)
	if kind != Data && kind != Sidecar || t.inLoader(node) != nil {
		return 0, false
	}
	return int(t.refOf(node.id()).tensor), true
}
