package ocdbt

import (
	"math"
	"slices"

	"tensorfs/internal/fault"
)

// A location is a byte range of a data file.
type location struct {
	path           string
	base           string // the start of path; a node in this file prepends it to the paths that it names
	offset, length uint64
}

// A child is a reference to a node, from the manifest or from an inner node.
type child struct {
	location
	height int
	prefix string // of all keys beneath
}

// A node has children or, at height 0, keys. The value of key i is inline[i] or, if that is nil, at the next unused
// element of locations.
type node struct {
	children  []child
	keys      []string
	inline    [][]byte
	locations []location
}

// fileTable holds the paths of the data files that a manifest or a node names, and their bases.
type fileTable struct{ paths, bases []string }

func (f *fields) fileTable(base string) (t fileTable) {
	t.paths, t.bases = f.names(base, true)
	return t
}

// locations reads a column of file numbers and a column of offsets.
func (f *fields) locations(t fileTable, rows int) []location {
	locations := make([]location, rows)
	for i, file := range f.column(rows) {
		if file >= uint64(len(t.paths)) {
			f.fail(fault.Malformed("it refers to data file %d, and names only %d", file, len(t.paths)))
			break
		}
		locations[i] = location{path: t.paths[file], base: t.bases[file]}
	}
	for i := range locations {
		locations[i].offset = f.number()
	}
	return locations
}

// nodeLocations reads the locations of nodes, and skips their three columns of statistics.
func (f *fields) nodeLocations(t fileTable, rows int) []location {
	locations := f.locations(t, rows)
	for i := range locations {
		locations[i].length = f.number()
	}
	f.column(3 * rows)
	return locations
}

// manifest returns the root of the latest version, or nothing for an empty tree.
func (f *fields) manifest() ([]child, error) {
	const uuidBytes, levelBytes, timeBytes = 16, 4, 8
	f.bytes(uuidBytes)
	if kind := f.number(); kind == 1 {
		return nil, fault.Unsupported("it is a numbered OCDBT manifest, " +
			"which keeps its versions in other files, and is not read")
	} else if kind > 1 {
		return nil, fault.Unsupported("OCDBT's manifest kind %d is not read", kind)
	}
	f.column(2) // the writer's limits on inline values and on nodes
	f.bytes(1)  // the arity of the tree of versions
	if compression := f.number(); compression == 1 {
		f.bytes(levelBytes) // zstd's level
	}
	files := f.fileTable("")
	versions := f.count()
	generations := f.column(versions)
	heights := f.bytes(uint64(versions))
	roots := f.nodeLocations(files, versions)
	f.bytes(uint64(versions) * timeBytes)
	switch last := versions - 1; {
	case f.err != nil:
		return nil, f.err
	case versions == 0 || !slices.IsSorted(generations):
		return nil, fault.Malformed("it lists no versions, or not in order")
	case roots[last].offset == math.MaxUint64 && roots[last].length == math.MaxUint64:
		return nil, nil
	default:
		return []child{{location: roots[last], height: int(heights[last])}}, nil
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
		for i, at := range f.nodeLocations(files, len(keys)) {
			n.children = append(n.children, child{location: at, height: self.height - 1, prefix: prefixes[i]})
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
	locations := f.locations(files, inFiles)
	n := node{keys: keys, inline: make([][]byte, len(keys)), locations: locations}
	for i, kind := range kinds {
		if kind == 0 {
			n.inline[i] = f.bytes(lengths[i])
		} else {
			locations[0].length = lengths[i]
			locations = locations[1:]
		}
	}
	return n
}
