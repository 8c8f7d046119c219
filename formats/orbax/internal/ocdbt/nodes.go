package ocdbt

import (
	"math"
	"slices"

	"tensorfs/internal/fault"
)

// A place is a range of a data file.
type place struct {
	path           string
	base           string // the start of path, which a node there puts before the paths that it names
	offset, length uint64
}

// A child is what a manifest or an inner node says of a node.
type child struct {
	place
	height int
	prefix string // of all keys beneath
}

// A node has children or, at height 0, keys. The value of each is inline or, if that is nil, at the next of the places.
type node struct {
	children []child
	keys     []string
	inline   [][]byte
	places   []place
}

// fileTable holds the paths of the data files that a manifest or a node names, and their bases.
type fileTable struct{ paths, bases []string }

func (f *fields) fileTable(base string) (t fileTable) {
	t.paths, t.bases = f.names(base, true)
	return t
}

// places reads a column of files and one of offsets.
func (f *fields) places(t fileTable, rows int) []place {
	places := make([]place, rows)
	for i, file := range f.column(rows) {
		if file >= uint64(len(t.paths)) {
			f.fail(fault.Malformed("it refers to data file %d, and names only %d", file, len(t.paths)))
			break
		}
		places[i] = place{path: t.paths[file], base: t.bases[file]}
	}
	for i := range places {
		places[i].offset = f.number()
	}
	return places
}

// nodePlaces reads where nodes are, and passes over their three columns of statistics.
func (f *fields) nodePlaces(t fileTable, rows int) []place {
	places := f.places(t, rows)
	for i := range places {
		places[i].length = f.number()
	}
	f.column(3 * rows)
	return places
}

// manifest returns the root of the latest version, or nothing for an empty tree.
func (f *fields) manifest() ([]child, error) {
	const uuidBytes, levelBytes, timeBytes = 16, 4, 8
	f.bytes(uuidBytes)
	if kind := f.number(); kind == 1 {
		return nil, fault.Unsupported("it is a numbered OCDBT manifest, which keeps its versions in other files, and is not read")
	} else if kind > 1 {
		return nil, fault.Unsupported("OCDBT's manifest kind %d is not read", kind)
	}
	f.column(2) // the writer's limits on inline values and on nodes
	if f.bytes(1); f.number() == 1 {
		f.bytes(levelBytes) // after the arity of the tree of versions, and the method of compression
	}
	files := f.fileTable("")
	versions := f.count()
	generations, heights, roots := f.column(versions), f.bytes(uint64(versions)), f.nodePlaces(files, versions)
	f.bytes(uint64(versions) * timeBytes)
	switch last := versions - 1; {
	case f.err != nil:
		return nil, f.err
	case versions == 0 || !slices.IsSorted(generations):
		return nil, fault.Malformed("it lists no versions, or not in order")
	case roots[last].offset == math.MaxUint64 && roots[last].length == math.MaxUint64:
		return nil, nil
	default:
		return []child{{place: roots[last], height: int(heights[last])}}, nil
	}
}

func (f *fields) node(self child) (n node, err error) {
	if height := f.bytes(1); len(height) == 1 && int(height[0]) != self.height {
		return n, fault.Malformed("its height is %d, and should be %d", height[0], self.height)
	}
	files := f.fileTable(self.base)
	keys, prefixes := f.names(self.prefix, self.height > 0)
	if self.height == 0 {
		n = f.leaf(files, keys)
	} else {
		for i, at := range f.nodePlaces(files, len(keys)) {
			n.children = append(n.children, child{at, self.height - 1, prefixes[i]})
		}
	}
	if len(f.rest) > 0 {
		f.fail(fault.Malformed("%d bytes follow its fields", len(f.rest)))
	}
	return n, f.err
}

func (f *fields) leaf(files fileTable, keys []string) node {
	lengths, kinds := f.column(len(keys)), f.column(len(keys))
	inFiles := 0
	for _, kind := range kinds {
		if kind > 1 {
			f.fail(fault.Unsupported("OCDBT's kind of value %d is not read", kind))
			return node{}
		}
		inFiles += int(kind)
	}
	places := f.places(files, inFiles)
	n := node{keys: keys, inline: make([][]byte, len(keys)), places: places}
	for i, kind := range kinds {
		if kind == 0 {
			n.inline[i] = f.bytes(lengths[i])
		} else {
			places[0].length, places = lengths[i], places[1:]
		}
	}
	return n
}
