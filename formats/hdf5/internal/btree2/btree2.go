// Package btree2 walks HDF5's version 2 B-trees, which index links, attributes, heap objects and chunks.
package btree2

import (
	"io"
	"math/bits"

	"tensorfs/formats/hdf5/internal/field"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

const prefixSize = 6 // signature, version and kind

// The library writes nodes of 512 or 2048 bytes.
var nodeBytes = limit.Limit{Max: 1 << 20, Unit: "bytes in a B-tree node"}

// Walk calls visit with each record, in order, of the tree whose header is at address in a file of size bytes.
// visit may keep the record. Its first error ends the walk and is returned as it is.
func Walk(file io.ReaderAt, size int64, address uint64, offsetSize, lengthSize int,
	visit func(kind uint8, record []byte) error,
) error {
	t := tree{file: file, size: uint64(size), offsetSize: offsetSize, visit: visit, seen: map[uint64]bool{}}
	header, err := t.read(address, "BTHD", 12+offsetSize+lengthSize)
	if err != nil {
		return err
	}
	f := field.Reader{Data: header}
	nodeSize, recordSize, depth := f.Uint(4), f.Uint(2), f.Uint(2)
	f.Take(2) // when to split and merge nodes
	root, records, total := f.Uint(offsetSize), f.Uint(2), f.Uint(lengthSize)
	t.recordSize = int(recordSize)
	if records == 0 && total == 0 {
		return nil
	}
	if err := t.measure(nodeSize, depth); err != nil {
		return err
	}
	if err := t.node(root, records, int(depth)); err != nil {
		return err
	}
	if t.visited != total {
		return fault.Malformed("the B-tree at %d has %d records, but its header says %d", address, t.visited, total)
	}
	return nil
}

type tree struct {
	file                              io.ReaderAt
	size                              uint64
	visit                             func(uint8, []byte) error
	kind                              uint8
	offsetSize, recordSize, countSize int
	levels                            []level // leaves first
	seen                              map[uint64]bool
	bytesRead, visited                uint64
}

// level describes the nodes at one depth.
type level struct {
	capacity    uint64 // records
	pointerSize int
}

// measure works out the widths of the nodes' fields, which the file does not store.
func (t *tree) measure(nodeSize, depth uint64) error {
	if err := nodeBytes.Check(nodeSize); err != nil {
		return err
	}
	var below uint64 // the maximum number of records under one node of the next lower level
	for d := range depth + 1 {
		var pointerSize int
		if d > 0 {
			pointerSize = t.offsetSize + t.countSize
		}
		if d > 1 {
			pointerSize += field.SizeFor(below)
		}
		space := int(nodeSize) - prefixSize - field.ChecksumSize - pointerSize
		if t.recordSize == 0 || space < t.recordSize+pointerSize {
			return fault.Malformed("a B-tree has records of %d bytes in nodes of %d", t.recordSize, nodeSize)
		}
		capacity := uint64(space / (t.recordSize + pointerSize))
		overflow, maxRecords := bits.Mul64(capacity+1, below+1)
		if overflow != 0 {
			return fault.Malformed("a B-tree has the impossible depth %d", depth)
		}
		below = maxRecords - 1
		if d == 0 {
			t.countSize = field.SizeFor(capacity)
		}
		t.levels = append(t.levels, level{capacity, pointerSize})
	}
	return nil
}

func (t *tree) node(address, records uint64, depth int) error {
	l := t.levels[depth]
	if records > l.capacity {
		return fault.Malformed("the B-tree node at %d claims %d records, but holds at most %d",
			address, records, l.capacity)
	}
	signature, n := "BTLF", int(records)
	if depth > 0 {
		signature = "BTIN"
	}
	body, err := t.read(address, signature, n*t.recordSize+(n+1)*l.pointerSize)
	if err != nil {
		return err
	}
	for i := 0; ; i++ {
		if depth > 0 {
			pointer := body[n*t.recordSize+i*l.pointerSize:]
			child := field.Number(pointer[:t.offsetSize])
			count := field.Number(pointer[t.offsetSize:][:t.countSize])
			if err := t.node(child, count, depth-1); err != nil {
				return err
			}
		}
		if i == n {
			return nil
		}
		t.visited++
		end := (i + 1) * t.recordSize
		if err := t.visit(t.kind, body[end-t.recordSize:end:end]); err != nil {
			return err
		}
	}
}

// read returns the length bytes between a block's prefix and its checksum.
func (t *tree) read(address uint64, signature string, length int) ([]byte, error) {
	end := prefixSize + length
	whole := uint64(end + field.ChecksumSize)
	if address > t.size || whole > t.size-address {
		return nil, fault.Truncated("a B-tree node at %d lies past its end", address)
	}
	// Limit the total bytes read. Otherwise overlapping nodes could make a small file take very long.
	t.bytesRead += whole
	if t.seen[address] || t.bytesRead > t.size {
		return nil, fault.Malformed("a B-tree reaches the bytes at %d twice", address)
	}
	t.seen[address] = true
	block := make([]byte, whole)
	if n, err := t.file.ReadAt(block, int64(address)); n < len(block) {
		return nil, err
	}
	if signature == "BTHD" {
		t.kind = block[5]
	}
	if string(block[:4]) != signature || block[4] != 0 || block[5] != t.kind {
		return nil, fault.Malformed("the B-tree block at %d starts with %q, not as a %s block",
			address, block[:prefixSize], signature)
	}
	if !field.EndsInChecksum(block) {
		return nil, fault.Malformed("the B-tree block at %d fails its checksum", address)
	}
	return block[prefixSize:end], nil
}
