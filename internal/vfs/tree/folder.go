package tree

import (
	"iter"
	"slices"
	"sort"
	"strings"

	"tensorfs/internal/model/sidecar"
)

const (
	dataExtension    = ".bin"
	sidecarExtension = ".json"
	npyExtension     = ".npy"

	hiddenName   = sidecar.ViewsFolder
	indexName    = sidecar.IndexName
	metadataName = sidecar.MetadataName
	statusName   = "status.json"
)

type fixedFile struct {
	name string
	node Node
}

var (
	rootFiles   = []fixedFile{{indexName, indexNode}, {metadataName, metadataNode}}
	hiddenFiles = []fixedFile{
		{viewNames[inFloat32], inFloat32 | Root},
		{viewNames[inNPY], inNPY | Root},
		{viewNames[inSafetensors], inSafetensors | Root},
		{statusName, statusNode},
		{viewNames[inGGUF], inGGUF | Root}, // last, since not every model has it
	}
)

func (t *Tree) fixedFiles(folder Node) []fixedFile {
	switch {
	case folder == Root:
		return rootFiles
	case folder == hiddenNode && t.hasGGUF != nil && t.hasGGUF():
		return hiddenFiles
	case folder == hiddenNode:
		return hiddenFiles[:len(hiddenFiles)-1]
	default:
		return nil
	}
}

// reserved returns the node of a name that a folder has for every model.
func (t *Tree) reserved(folder Node, name string) (Node, bool) {
	for _, file := range t.fixedFiles(folder) {
		if file.name == name {
			return file.node, true
		}
	}
	if folder == Root && name == hiddenName {
		return hiddenNode, true
	}
	return 0, false
}

// Lookup returns the entry of that name in a folder.
func (t *Tree) Lookup(parent Node, name string) (Node, bool) {
	if t.Kind(parent) != Folder {
		return 0, false
	}
	if parent.view() != 0 {
		return t.lookupInView(parent, name)
	}
	if node, found := t.reserved(parent, name); found {
		return node, true
	}
	f := &t.folders[parent.id()]
	if base, isData := strings.CutSuffix(name, dataExtension); isData {
		if id, found := t.findStem(f, base); found && !t.hasParts(id) {
			return newNode(id, tagData), true
		}
	}
	if base, isSidecar := strings.CutSuffix(name, sidecarExtension); isSidecar {
		if id, found := t.findStem(f, base); found {
			return newNode(id, tagSidecar), true
		}
	}
	return t.findFolder(f, name)
}

func (t *Tree) findFolder(f *folder, name string) (Node, bool) {
	i, found := slices.BinarySearchFunc(t.folders[f.subfolders.start:f.subfolders.end], name,
		func(sub folder, name string) int { return strings.Compare(sub.name, name) })
	if !found {
		return 0, false
	}
	return newNode(f.subfolders.start+uint32(i), tagFolder), true
}

func (t *Tree) stemsIn(f *folder) (withData, withParts []uint32) {
	stems := t.listing[f.firstStem:]
	return stems[:f.withData], stems[f.withData:][:f.withParts]
}

func (t *Tree) findStem(f *folder, name string) (uint32, bool) {
	compare := func(id uint32, name string) int { return strings.Compare(t.stems[id].name, name) }
	withData, withParts := t.stemsIn(f)
	for _, stems := range [][]uint32{withData, withParts} {
		if i, found := slices.BinarySearchFunc(stems, name, compare); found {
			return stems[i], true
		}
	}
	return 0, false
}

// Parent returns the folder that holds a folder. The parent of [Root] is itself.
func (t *Tree) Parent(folder Node) Node {
	if described := t.inLoader(folder); described != nil {
		return described.parent
	}
	if folder.view() != 0 && folder.id() == rootFolder {
		return hiddenNode
	}
	return folder.view() | newNode(t.folders[folder.id()].parent, tagFolder)
}

// Subfolders returns how many folders a folder lists.
func (t *Tree) Subfolders(folder Node) int {
	if folder == hiddenNode {
		return len(t.fixedFiles(folder)) - 1 // all but the status
	}
	if folder.view() != 0 {
		entries := t.entriesInView(folder) // files, then folders
		return len(entries) - sort.Search(len(entries), func(i int) bool { return t.Kind(entries[i]) == Folder })
	}
	subfolders := t.folders[folder.id()].subfolders
	return int(subfolders.end - subfolders.start)
}

// List returns a folder's entries from a position on, without ".", ".." and ".tensorfs".
func (t *Tree) List(folder Node, from int) iter.Seq2[string, Node] {
	return func(yield func(string, Node) bool) {
		for position := max(from, 0); ; position++ {
			node, found := t.entryAt(folder, position)
			if !found || !yield(t.name(node), node) {
				return
			}
		}
	}
}

func (t *Tree) entryAt(folder Node, position int) (Node, bool) {
	if folder.view() != 0 {
		if entries := t.entriesInView(folder); position < len(entries) {
			return entries[position], true
		}
		return 0, false
	}
	fixed := t.fixedFiles(folder)
	if position < len(fixed) {
		return fixed[position].node, true
	}
	position -= len(fixed)

	f := &t.folders[folder.id()]
	withData, withParts := t.stemsIn(f)
	if position < 2*len(withData) {
		return newNode(withData[position/2], [...]Node{tagData, tagSidecar}[position%2]), true
	}
	position -= 2 * len(withData)

	if position < len(withParts) {
		return newNode(withParts[position], tagSidecar), true
	}
	position -= len(withParts)

	return newNode(f.subfolders.start+uint32(position), tagFolder), position < int(f.subfolders.end-f.subfolders.start)
}

func (t *Tree) name(node Node) string {
	if described := t.inLoader(node); described != nil {
		return described.name
	}
	switch t.Kind(node) {
	case Folder:
		if node.view() != 0 && node.id() == rootFolder {
			return viewNames[node.view()]
		}
		return t.folders[node.id()].name
	case Data:
		if node.view() == inNPY {
			return t.stems[node.id()].name + npyExtension
		}
		return t.stems[node.id()].name + dataExtension
	case Sidecar:
		return t.stems[node.id()].name + sidecarExtension
	case Index:
		return indexName
	case Metadata:
		return metadataName
	default:
		return statusName
	}
}

// Path returns a node's path relative to [Root], whose own path is ".".
func (t *Tree) Path(node Node) string {
	parent := Root
	switch kind := t.Kind(node); {
	case kind == Folder:
		parent = t.Parent(node)
	case kind == Status:
		parent = hiddenNode
	case t.inLoader(node) != nil:
		parent = t.inLoader(node).parent
	case kind == Data || kind == Sidecar:
		parent = node.view() | newNode(t.stems[node.id()].folder, tagFolder)
	}
	if parent == Root {
		return t.name(node)
	}
	return t.Path(parent) + "/" + t.name(node)
}
