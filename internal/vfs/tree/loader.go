package tree

import (
	"path"
	"slices"
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/internal/model"
	"tensorfs/internal/model/companion"
	"tensorfs/internal/source"
	"tensorfs/internal/vfs/view"
)

// A loaderNode is a file or folder of the safetensors or the GGUF view.
// The id of its [Node] is its index in Tree.loader or in ggufFolder.
type loaderNode struct {
	name    string
	parent  Node
	part    *tensor.Part               // of a side file or an index
	layout  func() (*view.File, error) // of a shard, or of a pipeline's component
	entries []Node                     // of a folder: its files, then its folders
}

var ggufFolder = []loaderNode{
	rootFolder: {name: viewNames[inGGUF], parent: hiddenNode, entries: []Node{inGGUF | newNode(1, tagData)}},
	{name: "model.gguf", parent: inGGUF | Root},
}

// A loaderBuilder lays out the safetensors view.
type loaderBuilder struct {
	header       *tensor.Model
	maxShardSize int64
	nodes        []loaderNode
	byPath       map[string]Node
}

// ShardWeights makes the safetensors view hold shards of up to maxSize bytes of
// data and their index, as convert writes them. Call it before the first use.
func (t *Tree) ShardWeights(maxSize int64) { t.loader = newLoaderFolder(t.model, t.sideFiles, maxSize) }

func newLoaderFolder(header *tensor.Model, sideFiles []model.SideFile, maxShardSize int64) []loaderNode {
	b := loaderBuilder{
		header: header, maxShardSize: maxShardSize,
		nodes:  []loaderNode{rootFolder: {name: viewNames[inSafetensors], parent: hiddenNode}},
		byPath: map[string]Node{".": inSafetensors | Root},
	}
	weightNames := companion.WeightNames(sideFiles)
	if weightNames[0] == companion.AdapterWeights || slices.ContainsFunc(sideFiles, isComponent) {
		// PEFT reads no shards, and a pipeline's loader reads only those of the components.
		b.addWhole(weightNames)
	} else {
		b.addWeights("", weightNames)
	}
	for _, file := range sideFiles {
		switch {
		case file.Kind == model.Folder:
			b.add(file.Path, tagFolder)
		case file.Kind == model.Stored:
			b.add(file.Path, tagData).part = file.Part()
		case isComponent(file):
			b.addWeights(file.Component, []string{file.Path})
		}
	}
	for _, folder := range b.nodes {
		slices.SortStableFunc(folder.entries, func(a, b Node) int { return int(b&tagMask) - int(a&tagMask) })
	}
	return b.nodes
}

func isComponent(file model.SideFile) bool { return file.Kind == model.Weights && file.Component != "" }

// add returns the node at a path, which it makes if it is new. The pointer is valid until the next call.
func (b *loaderBuilder) add(name string, tag Node) *loaderNode {
	if _, exists := b.byPath[name]; !exists {
		parent := b.add(path.Dir(name), tagFolder)
		node := inSafetensors | newNode(uint32(len(b.nodes)), tag)
		parent.entries = append(parent.entries, node)
		b.byPath[name] = node
		b.nodes = append(b.nodes, loaderNode{name: path.Base(name), parent: b.byPath[path.Dir(name)]})
	}
	return &b.nodes[b.byPath[name].id()]
}

// addWhole adds the whole model as one file, under each of the names.
func (b *loaderBuilder) addWhole(names []string) {
	for _, name := range names {
		b.add(name, tagData)
	}
}

// addWeights adds the model, or a component of it, under each of the names. Shards are named after the first.
func (b *loaderBuilder) addWeights(component string, names []string) {
	header := b.header
	shards := b.split(component)
	switch {
	case len(shards) > 1:
		b.addShards(shards, names, view.Metadata(model.OfComponent(header, component)))
	case component == "":
		b.addWhole(names)
	default:
		b.add(names[0], tagData).layout = sync.OnceValues(func() (*view.File, error) {
			return view.NewSafetensors(header, component)
		})
	}
}

// split returns nil if no shards are wanted, or if safetensors cannot hold the tensors. The single file then says why.
func (b *loaderBuilder) split(component string) [][]view.Member {
	if b.maxShardSize == 0 {
		return nil
	}
	members, err := view.Members(model.OfComponent(b.header, component).Tensors, component)
	if err != nil {
		return nil
	}
	view.SortForShards(members)
	return view.Split(members, b.maxShardSize)
}

func (b *loaderBuilder) addShards(shards [][]view.Member, names []string, metadata map[string]string) {
	whole := path.Base(names[0])
	index := model.SideFile{File: source.Made(whole+view.IndexSuffix, view.ShardIndex(whole, shards))}
	for _, name := range names {
		b.add(name+view.IndexSuffix, tagData).part = index.Part()
	}
	for i, members := range shards {
		layout := sync.OnceValues(func() (*view.File, error) {
			shard, err := view.LayOut(members, metadata, view.PageAligned)
			return shard.File, err
		})
		for _, name := range names { // an index may name only files of its own folder
			b.add(path.Join(path.Dir(name), view.ShardPath(whole, i+1, len(shards))), tagData).layout = layout
		}
	}
}

// IsInLoaderFolder reports whether a node is of the safetensors view.
func IsInLoaderFolder(node Node) bool { return node.view() == inSafetensors }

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

// isWholeModel reports whether a node is one file of many tensors: the model, a component of it, or a shard.
func (t *Tree) isWholeModel(node Node) bool {
	described := t.inLoader(node)
	return described != nil && described.part == nil && t.Kind(node) == Data
}

// wholeFile returns the layout of a node for which isWholeModel is true.
func (t *Tree) wholeFile(node Node) (*view.File, error) {
	if layout := t.inLoader(node).layout; layout != nil {
		return layout()
	}
	return t.wholeModel[node.view()]()
}
