// Package ocdbt reads the keys of TensorStore's OCDBT store: a B+ tree whose nodes and values are ranges of data files.
package ocdbt

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/parallel"
)

// Manifest is the file that leads to all others.
const Manifest = "manifest.ocdbt"

// A Folder holds a store.
type Folder interface {
	tensor.Folder
	OpenAll(names []string) ([]tensor.File, error)
	// About prefixes err with the path of a file.
	About(name string, err error) error
}

// A Value is Length bytes of File from Offset. For a small value, Inline holds the bytes, and the range is that of the
// node which contains them. An absent value has no File.
type Value struct {
	File           tensor.File
	Offset, Length int64
	Inline         []byte
	row            int // in its node
}

// Size returns the length of the value in bytes.
func (v *Value) Size() int64 {
	if v.Inline != nil {
		return int64(len(v.Inline))
	}
	return v.Length
}

// Part returns the range of the file.
func (v *Value) Part() tensor.Part {
	return tensor.Part{
		DType: tensor.Uint8, Shape: tensor.Shape{v.Length}, Size: v.Length,
		File: v.File, Offset: v.Offset, Length: v.Length,
	}
}

// Array returns the bytes of the value.
func (v *Value) Array() *array.Array {
	stored := array.Of(new(v.Part()))
	if v.Inline == nil {
		return stored
	}
	return array.Compute(fmt.Sprint("ocdbt-inline-", v.row), tensor.Shape{v.Size()}, 1,
		func(_ context.Context, _ array.Readers, dst []uint8, first int64) error {
			copy(dst, v.Inline[first:])
			return nil
		}, stored)
}

// A Store is the latest version of a tree. All its nodes have passed their CRC checks, and all its values lie within
// their files.
type Store struct {
	Guarded []tensor.Part // the manifest and the nodes

	leaves []leaf // in order
}

type leaf struct {
	keys   []string
	values []Value
}

// Find returns the value of a key. It shares no memory with the store.
func (s *Store) Find(key string) Value {
	i, _ := slices.BinarySearchFunc(s.leaves, key, func(l leaf, key string) int {
		return strings.Compare(l.keys[len(l.keys)-1], key)
	})
	if i < len(s.leaves) {
		if row, found := slices.BinarySearch(s.leaves[i].keys, key); found {
			value := s.leaves[i].values[row]
			value.Inline = slices.Clone(value.Inline)
			return value
		}
	}
	return Value{}
}

type reader struct {
	Folder
	budget
}

// Open reads the manifest and every node, one level of the tree at a time, and opens the data files.
// Its errors name the file.
func Open(ctx context.Context, folder Folder) (*Store, error) {
	r := &reader{Folder: folder}
	file, err := r.Open(Manifest)
	if err != nil {
		return nil, err
	}
	var level []child
	body, guard, err := r.read(Value{File: file, Length: file.Size()}, manifestMagic)
	if err == nil {
		level, err = body.manifest()
	}
	if err != nil {
		return nil, r.About(Manifest, err)
	}
	guard.Name = Manifest
	s := &Store{Guarded: []tensor.Part{guard}}
	seen := map[[2]any]bool{}
	for len(level) > 0 {
		locations := make([]location, len(level))
		for i := range level {
			locations[i] = level[i].location
		}
		nodes, err := r.locate(locations)
		if err != nil {
			return nil, err
		}
		for _, at := range nodes {
			id := [2]any{at.File, at.Offset}
			if seen[id] { // a few shared nodes could make the tree exponentially large
				return nil, r.About(at.File.Name(),
					fault.Malformed("its node at byte %d is in the tree twice", at.Offset))
			}
			seen[id] = true
		}
		if level, err = r.readLevel(ctx, s, level, nodes); err != nil {
			return nil, err
		}
	}
	return s, r.checkOrder(s)
}

// readLevel reads nodes in parallel, adds the leaves among them to s, and returns the children of the others.
func (r *reader) readLevel(ctx context.Context, s *Store, level []child, at []Value) ([]child, error) {
	children := make([][]child, len(level))
	leaves := make([]leaf, len(level))
	guards := make([]tensor.Part, len(level))
	err := parallel.Each(len(level), 8, func(i int) (err error) {
		children[i], leaves[i], guards[i], err = r.readNode(level[i], at[i])
		return cmp.Or(ctx.Err(), err)
	})
	s.Guarded = append(s.Guarded, guards...)
	s.leaves = append(s.leaves, slices.DeleteFunc(leaves, func(l leaf) bool { return len(l.keys) == 0 })...)
	return slices.Concat(children...), err
}

func (r *reader) readNode(self child, at Value) (_ []child, _ leaf, guard tensor.Part, _ error) {
	var n node
	body, guard, err := r.read(at, nodeMagic)
	if err == nil {
		n, err = body.node(self)
	}
	if err != nil {
		return nil, leaf{}, guard, r.About(self.path, fmt.Errorf("its node at byte %d: %w", at.Offset, err))
	}
	guard.Name = fmt.Sprintf("the node at byte %d of %s", at.Offset, self.path)
	inFiles, err := r.locate(n.locations)
	if err != nil {
		return nil, leaf{}, guard, err
	}
	values := make([]Value, len(n.keys))
	for row, inline := range n.inline {
		if inline != nil {
			values[row] = Value{File: at.File, Offset: guard.Offset, Length: guard.Length, Inline: inline, row: row}
		} else {
			values[row], inFiles = inFiles[0], inFiles[1:]
		}
	}
	return n.children, leaf{n.keys, values}, guard, nil
}

// read returns the body of a manifest or a node, and the range that its CRC covers.
func (r *reader) read(at Value, magic string) (body *fields, guard tensor.Part, err error) {
	if err := maxNodeBytes.Check(uint64(at.Length)); err != nil {
		return nil, guard, err
	}
	data := make([]byte, at.Length)
	if _, err := io.ReadFull(io.NewSectionReader(at.File, at.Offset, at.Length), data); err != nil {
		return nil, guard, err
	}
	r.stored.Add(at.Length)
	if body, err = unwrap(data, magic, &r.budget); err != nil {
		return nil, guard, err
	}
	at.Length -= crcBytes
	guard = at.Part()
	crc := binary.LittleEndian.Uint32(data[at.Length:])
	guard.Digest = &tensor.Digest{Algorithm: "crc32c", Sum: fmt.Sprintf("%08x", crc)}
	return body, guard, nil
}

// locate opens the files of the locations in parallel, and checks that they are long enough.
func (r *reader) locate(locations []location) ([]Value, error) {
	var paths []string
	var ends []uint64
	numbers := map[string]int{}
	for _, at := range locations {
		i, isKnown := numbers[at.path]
		if !isKnown {
			i = len(paths)
			numbers[at.path] = len(paths)
			paths = append(paths, at.path)
			ends = append(ends, 0)
		}
		const farthest = math.MaxInt64 / 2
		ends[i] = max(ends[i], min(at.offset, farthest)+min(at.length, farthest))
	}
	files, err := r.OpenAll(paths)
	if err != nil {
		return nil, err
	}
	for i, file := range files {
		if needs := int64(ends[i]); file.Size() < needs {
			return nil, r.About(paths[i], fault.TooShort(file.Size(), needs))
		}
	}
	values := make([]Value, len(locations))
	for i, at := range locations {
		values[i] = Value{File: files[numbers[at.path]], Offset: int64(at.offset), Length: int64(at.length)}
	}
	return values, nil
}

// checkOrder verifies that the keys are sorted. Otherwise Find could miss a chunk, which would then read as zeros.
func (r *reader) checkOrder(s *Store) error {
	var previous *string
	for _, l := range s.leaves {
		for i, key := range l.keys {
			if previous != nil && key <= *previous {
				return r.About(Manifest, fault.Malformed("the key %.100q of its tree is out of order", key))
			}
			previous = &l.keys[i]
		}
	}
	return nil
}
