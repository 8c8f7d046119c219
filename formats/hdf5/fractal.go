package hdf5

import (
	"math/bits"

	"tensorfs/formats/hdf5/internal/field"
	"tensorfs/internal/fault"
)

// fractalHeap holds the links of a large group, or an object's many attributes.
// Its blocks form a table whose rows double in size from the third on. A block of up to maxSize is direct, and holds
// objects. A larger one is indirect, and is itself such a table.
type fractalHeap struct {
	*reader
	hasChecksums       bool // whether direct blocks have them
	positionSize       int  // of an offset into the heap
	objectSize         int  // of an object's length
	width              uint64
	startSize, maxSize uint64 // of direct blocks
	root, rootRows     uint64
	hugeIndex          uint64
	huge               map[uint64]extent
	directs, indirects map[extent][]byte
}

type extent struct{ address, length uint64 }

// The kinds of heap ID.
const (
	managedID = iota
	hugeID
	tinyID
)

// The types of version 2 B-tree.
const (
	hugeObjectTree    = 1
	linkNameTree      = 5
	attributeNameTree = 8
)

// denseStorage visits each record of the index that a link info or attribute info message names.
// The message's optional counter has counterSize bytes.
func (r *reader) denseStorage(
	info *message, counterSize int, tree uint8, visit func(*fractalHeap, *field.Reader) error,
) error {
	if info == nil {
		return nil
	}
	f := r.fields("message on dense storage", info.body)
	if _, err := f.Version(0, 0); err != nil {
		return err
	}
	f.SkipIf(f.Uint(1)&1 != 0, counterSize)
	address, index := f.Address(), f.Address()
	if f.Overrun || address == field.Undefined {
		return f.Err()
	}
	heap, err := r.fractalHeap(address)
	if err != nil {
		return err
	}
	return r.records(index, tree, func(record *field.Reader) error { return visit(heap, record) })
}

func (r *reader) fractalHeap(address uint64) (*fractalHeap, error) {
	const what = "fractal heap"
	f, err := r.readSigned(what, "FRHP", address, 9)
	if err != nil {
		return nil, err
	}
	f.Take(3)
	if f.Uint(2) != 0 {
		return nil, fault.Unsupported("the fractal heap at address %d is compressed", address)
	}
	if f, err = r.readChecksummed(what, "FRHP\x00", address, uint64(26+12*r.lengthSize+3*r.offsetSize)); err != nil {
		return nil, err
	}
	h := &fractalHeap{reader: r, directs: map[extent][]byte{}, indirects: map[extent][]byte{}}
	f.Take(4) // the sizes of IDs and of filters
	h.hasChecksums = f.Uint(1)&2 != 0
	maxManaged := f.Uint(4)
	f.Length() // the next huge ID
	h.hugeIndex = f.Address()
	f.Take(9*r.lengthSize + r.offsetSize) // free space and statistics
	h.width, h.startSize, h.maxSize = f.Uint(2), f.Length(), f.Length()
	h.positionSize = int(f.Uint(2)+7) / 8
	h.objectSize = min(field.SizeFor(h.maxSize-1), field.SizeFor(maxManaged))
	f.Take(2) // the rows that a root starts with
	h.root, h.rootRows = f.Address(), f.Uint(2)
	if bits.OnesCount64(h.width) != 1 || bits.OnesCount64(h.startSize) != 1 || bits.OnesCount64(h.maxSize) != 1 ||
		h.startSize > h.maxSize || h.maxSize > 1<<32 || h.positionSize > 8 {
		return nil, fault.Malformed("the fractal heap at address %d has impossible block sizes", address)
	}
	return h, nil
}

// object returns the bytes that a heap ID stands for.
func (h *fractalHeap) object(id []byte) ([]byte, error) {
	f := h.fields("heap ID", id)
	switch first := f.Uint(1); first >> 4 {
	case managedID:
		position, length := f.Uint(h.positionSize), f.Uint(h.objectSize)
		if err := f.Err(); err != nil {
			return nil, err
		}
		return h.managed(position, length)
	case hugeID:
		return h.hugeObject(f)
	case tinyID:
		data := f.Bytes(first&0x0F + 1)
		return data, f.Err()
	}
	return nil, fault.Malformed("the heap ID %x is of no known kind", id)
}

func (h *fractalHeap) managed(position, length uint64) ([]byte, error) {
	block, rows := extent{h.root, h.startSize}, h.rootRows
	for rows > 0 { // each level has fewer rows than the last
		row := uint64(bits.Len64(position / (h.startSize * h.width)))
		if row >= rows {
			return nil, fault.Malformed("an object lies outside its fractal heap")
		}
		children, err := h.indirect(block.address, rows)
		if err != nil {
			return nil, err
		}
		block.length = h.startSize
		if row > 0 {
			block.length <<= row - 1
			position -= block.length * h.width
		}
		children.Take(int(row*h.width+position/block.length) * h.offsetSize)
		block.address = children.Address()
		position %= block.length
		rows = 0
		if block.length > h.maxSize {
			rows = uint64(bits.Len64(block.length / (h.startSize * h.width)))
		}
	}
	f, err := h.direct(block)
	if err != nil {
		return nil, err
	}
	f.Bytes(position)
	data := f.Bytes(length)
	if err := f.Err(); err != nil {
		return nil, err
	}
	return data, h.spend(length)
}

// blockPrefix is the size of a block's signature, version, heap address and position.
func (h *fractalHeap) blockPrefix() int { return 5 + h.offsetSize + h.positionSize }

// indirect returns the addresses of a block's children.
func (h *fractalHeap) indirect(address, rows uint64) (*field.Reader, error) {
	const what = "indirect heap block"
	block := extent{address, uint64(h.blockPrefix()) + rows*h.width*uint64(h.offsetSize) + field.ChecksumSize}
	if h.indirects[block] == nil {
		f, err := h.readChecksummed(what, "FHIB\x00", block.address, block.length)
		if err != nil {
			return nil, err
		}
		h.indirects[block] = f.Data[h.blockPrefix():]
	}
	return h.fields(what, h.indirects[block]), nil
}

// direct returns a whole block, prefix included, since the positions of objects count from the block's start.
func (h *fractalHeap) direct(block extent) (*field.Reader, error) {
	const what = "direct heap block"
	if h.directs[block] == nil {
		f, err := h.readSigned(what, "FHDB\x00", block.address, block.length)
		if err != nil {
			return nil, err
		}
		if h.hasChecksums { // the checksum is computed with its own field set to zero
			f.Take(h.blockPrefix() - f.At)
			stored := f.Take(field.ChecksumSize)
			sum := field.Number(stored)
			clear(stored)
			if uint64(field.Checksum(f.Data)) != sum {
				return nil, failedChecksum(what, block.address)
			}
		}
		h.directs[block] = f.Data
	}
	return h.fields(what, h.directs[block]), nil
}

// hugeObject reads an object that lies outside the blocks.
// Its ID holds its address and length if they fit, and otherwise a key into a B-tree.
func (h *fractalHeap) hugeObject(id *field.Reader) ([]byte, error) {
	var location extent
	if id.Left() >= h.offsetSize+h.lengthSize {
		location = extent{id.Address(), id.Length()}
	} else {
		if err := h.readHugeIndex(); err != nil {
			return nil, err
		}
		var found bool
		location, found = h.huge[id.Uint(min(id.Left(), 8))]
		if !found {
			return nil, fault.Malformed("a huge object is missing from its fractal heap")
		}
	}
	f, err := h.read("huge heap object", location.address, location.length)
	if err != nil {
		return nil, err
	}
	return f.Data, nil
}

func (h *fractalHeap) readHugeIndex() error {
	if h.huge != nil {
		return nil
	}
	h.huge = map[uint64]extent{}
	return h.records(h.hugeIndex, hugeObjectTree, func(record *field.Reader) error {
		location := extent{record.Address(), record.Length()}
		h.huge[record.Length()] = location
		return record.Err()
	})
}
