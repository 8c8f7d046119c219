package tree

import (
	"path"
	"slices"
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/internal/model"
	"tensorfs/internal/vfs/view"
)

// A loaderNode is a file or folder of the safetensors or the GGUF view.
// The id of its [Node] is its index in Tree.loader or in ggufFolder.
type loaderNode struct {
	name      string
	parent    Node
	part      *tensor.Part               // of a file that comes from the source as it is
	component func() (*view.File, error) // of a file that holds one component of a pipeline
	entries   []Node                     // of a folder: its files, then its folders
}

var ggufFolder = []loaderNode{
	rootFolder: {name: viewNames[inGGUF], parent: hiddenNode, entries: []Node{inGGUF | newNode(1, tagData)}},
	{name: "model.gguf", parent: inGGUF | Root},
}

func newLoaderFolder(header *tensor.Model, sideFiles []model.SideFile) []loaderNode {
	all := []loaderNode{rootFolder: {name: viewNames[inSafetensors], parent: hiddenNode}}
	nodes := map[string]Node{".": inSafetensors | Root}
	var add func(name string, tag Node) Node
	add = func(name string, tag Node) Node {
		if node, added := nodes[name]; added {
			return node
		}
		parent := add(path.Dir(name), tagFolder)
		nodes[name] = inSafetensors | newNode(uint32(len(all)), tag)
		all = append(all, loaderNode{name: path.Base(name), parent: parent})
		all[parent.id()].entries = append(all[parent.id()].entries, nodes[name])
		return nodes[name]
	}
	add(model.WeightsName, tagData)
	for _, c := range sideFiles {
		switch c.Kind {
		case model.Folder:
			add(c.Path, tagFolder)
		case model.Weights:
			if node := add(c.Path, tagData); c.Component != "" {
				all[node.id()].component = sync.OnceValues(func() (*view.File, error) {
					return view.NewSafetensors(header, c.Component)
				})
			}
		case model.Stored:
			node := add(c.Path, tagData)
			all[node.id()].part = c.Part()
		}
	}
	for _, folder := range all {
		slices.SortStableFunc(folder.entries, func(a, b Node) int { return int(b&tagMask) - int(a&tagMask) })
	}
	return all
}

// inLoader describes a node of the safetensors or the GGUF view. It returns nil for other nodes.
func (t *Tree) inLoader(node Node) *loaderNode {
	switch node.view() {
	case inSafetensors:
		return &t.loader[node.id()]
	case inGGUF:
		return &ggufFolder[node.id()]
	}
	return nil
}

// isWholeModel reports whether a node is the model, or a component of it, as one file, under any of its names.
func (t *Tree) isWholeModel(node Node) bool {
	entry := t.inLoader(node)
	return entry != nil && entry.part == nil && t.Kind(node) == Data
}

// wholeFile returns the layout of a node for which isWholeModel is true.
func (t *Tree) wholeFile(node Node) (*view.File, error) {
	if component := t.inLoader(node).component; component != nil {
		return component()
	}
	return t.wholeModel[node.view()]()
}
