// Package tree lays a model out as folders and files: a .bin and a .json
// sidecar for each tensor, an index, the model's metadata, and the views.
//
// It knows nothing of FUSE, and reads no tensor's data. Every tensor is reachable
// whatever its name, and the same model always gives the same paths and nodes.
// A [Tree] never changes, and is safe for concurrent use.
package tree

import (
	"sort"
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/internal/model"
	"tensorfs/internal/vfs/view"
	"tensorfs/internal/write/jsontext"
)

// Node identifies a file or folder, and serves as its inode number.
// Methods take only nodes that the same [Tree] gave out.
type Node uint64

// The low bits of a node say which table the high bits index.
const (
	tagFixed = iota
	tagFolder
	tagData
	tagSidecar

	tagBits = 2
	tagMask = 1<<tagBits - 1
)

// The first indexes of Tree.folders.
const (
	rootFolder = iota
	hiddenFolder
)

// Root is the top folder.
const Root Node = rootFolder<<tagBits | tagFolder

const (
	hiddenNode   Node = hiddenFolder<<tagBits | tagFolder
	indexNode    Node = 1<<tagBits + tagFixed
	metadataNode Node = 2<<tagBits + tagFixed
	statusNode   Node = 3<<tagBits + tagFixed
)

func newNode(id uint32, tag Node) Node { return Node(id)<<tagBits | tag }
func (n Node) id() uint32              { return uint32(n &^ viewMask >> tagBits) }

// Kind says what a node is.
type Kind uint8

// The kinds of node.
const (
	Folder   Kind = iota
	Data          // a .bin, or a file of data in a view
	Sidecar       // the .json of a tensor or part
	Index         // __index__.json
	Metadata      // __metadata__.json
	Status        // .tensorfs/status.json, whose content the server makes
)

// Tree is the files and folders of one model.
type Tree struct {
	// Facts supply some keys of the sidecars and the index. Set them before the first use.
	Facts model.Facts

	model   *tensor.Model
	stems   []stem    // one for each tensor, in order, then one for each of parts
	parts   []partRef // of the tensors that have parts, by tensor and then by name
	folders []folder  // siblings are adjacent, sorted by name
	listing []uint32  // indexes of stems, folder by folder

	sideFiles    []model.SideFile
	loader       []loaderNode // the safetensors view
	viewListings sync.Map     // of folders in views, to their entries

	wholeModel   map[Node]func() (*view.File, error) // by view
	hasGGUF      func() bool                         // nil if that view has not been offered
	metadata     func() []byte
	ties         func() model.Ties
	indexOffsets func() []int64
}

// A stem is the path of a tensor's or a part's files, without their extension.
type stem struct {
	name   string // while the tree is built, the rest of the path below the current folder
	folder uint32

	// Only the builder uses these. They fit in the struct's padding.
	headLength uint8
	rank       rank
}

type partRef struct{ tensor, part uint32 }

type folder struct {
	name       string
	parent     uint32
	subfolders span // of Tree.folders
	// Its stems are adjacent in Tree.listing: those that have a .bin, then those
	// that have parts, each sorted by name.
	firstStem, withData, withParts uint32
}

type span struct{ start, end uint32 }

// New lays out a model whose tensors are sorted by name, bytewise and stably.
// With nest, the dots in a name make folders as its slashes do.
// The side files stand beside the model in the safetensors view.
func New(header *tensor.Model, nest bool, sideFiles ...model.SideFile) *Tree {
	return newTree(header, builder{naming: naming{nest}}, sideFiles)
}

// NewAt is [New] for tensors that already have their paths, in the same order.
func NewAt(header *tensor.Model, paths []string, sideFiles ...model.SideFile) *Tree {
	return newTree(header, builder{paths: paths}, sideFiles)
}

func newTree(header *tensor.Model, b builder, sideFiles []model.SideFile) *Tree {
	t := &Tree{model: header, sideFiles: sideFiles, loader: newLoaderFolder(header, sideFiles, 0)}
	t.wholeModel = map[Node]func() (*view.File, error){
		inSafetensors: sync.OnceValues(func() (*view.File, error) { return view.NewSafetensors(header, "") }),
	}
	t.metadata = sync.OnceValue(func() []byte { return jsontext.Document(header.Metadata) })
	t.ties = sync.OnceValue(func() model.Ties { return model.FindTies(header.Tensors) })
	t.indexOffsets = sync.OnceValue(t.measureIndex)
	b.Tree = t
	b.build()
	return t
}

// OfferGGUF gives the tree the GGUF view, if isOffered says so. Each function runs once, when its answer is first
// needed. Call it before the first use.
func (t *Tree) OfferGGUF(isOffered func() bool, layout func() (*view.File, error)) {
	t.hasGGUF = sync.OnceValue(isOffered)
	t.wholeModel[inGGUF] = sync.OnceValues(layout)
}

// Kind returns what a node is.
func (t *Tree) Kind(node Node) Kind {
	switch tag := node & tagMask; {
	case tag == tagFolder:
		return Folder
	case tag == tagData:
		return Data
	case tag == tagSidecar:
		return Sidecar
	case node == indexNode:
		return Index
	case node == metadataNode:
		return Metadata
	default:
		return Status
	}
}

func (t *Tree) isPart(stem uint32) bool { return int(stem) >= len(t.model.Tensors) }

// hasParts reports whether a stem has a folder of parts in place of a .bin.
func (t *Tree) hasParts(stem uint32) bool {
	return !t.isPart(stem) && t.model.Tensors[stem].Layout != tensor.Dense
}

// refOf returns the tensor that a stem belongs to and, unless it has parts, its part.
func (t *Tree) refOf(stem uint32) partRef {
	if t.isPart(stem) {
		return t.parts[int(stem)-len(t.model.Tensors)]
	}
	return partRef{tensor: stem}
}

func (t *Tree) partOf(stem uint32) *tensor.Part {
	ref := t.refOf(stem)
	return &t.model.Tensors[ref.tensor].Parts[ref.part]
}

// partStems returns the stems of the parts of a tensor that has parts.
func (t *Tree) partStems(owner uint32) span {
	first := sort.Search(len(t.parts), func(i int) bool { return t.parts[i].tensor >= owner })
	start := len(t.model.Tensors) + first
	return span{uint32(start), uint32(start + len(t.model.Tensors[owner].Parts))}
}
