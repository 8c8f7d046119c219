package chunks

import (
	"math"

	"tensorfs/formats/hdf5/internal/btree2"
	"tensorfs/formats/hdf5/internal/field"
	"tensorfs/internal/fault"
)

const (
	anyLevel = -1

	plainChunkRecord    = 10
	filteredChunkRecord = 11
)

type btree1 struct {
	*step
	file      *file
	visit     visitor
	bytesRead int64
}

// node visits the chunks under a node. Each child is one level lower, which rules out cycles.
func (t *btree1) node(address uint64, wantLevel int) error {
	headSize := int64(8 + 2*t.OffsetSize)
	head, err := t.file.read(address, headSize)
	if err != nil {
		return err
	}
	f := t.fields(head)
	signature, level, count := string(f.Take(5)), int(f.Uint(1)), int64(f.Uint(2))
	if signature != "TREE\x01" || wantLevel != anyLevel && level != wantLevel {
		return fault.Corrupt("the chunk index has no fitting B-tree node at %d", address)
	}
	entrySize := int64(8 + 8*(len(t.chunk)+1) + t.OffsetSize)
	t.bytesRead += headSize + count*entrySize
	if t.bytesRead > t.file.size {
		return fault.Corrupt("the chunk index is larger than the file")
	}
	if err := blockBytes.Check(uint64(count * entrySize)); err != nil {
		return err
	}
	entries, err := t.file.read(address+uint64(headSize), count*entrySize)
	if err != nil {
		return err
	}
	f = t.fields(entries)
	cell := make([]int64, len(t.chunk))
	for range count {
		e := chunkRecord{length: f.Uint(4), skipped: uint32(f.Uint(4))}
		offsets := f.Take(8 * (len(cell) + 1))
		e.address = f.Address()
		if level > 0 {
			err = t.node(e.address, level-1)
		} else if err = t.locate(cell, offsets); err == nil {
			err = t.visit(cell, e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *btree1) locate(cell []int64, offsets []byte) error {
	for i, dim := range t.chunk {
		offset := int64(field.Number(offsets[8*i:][:8]))
		if offset < 0 || offset%dim != 0 {
			return fault.Corrupt("a chunk starts at %d in a dimension whose chunks are %d long", uint64(offset), dim)
		}
		cell[i] = offset / dim
	}
	return nil
}

func (s *step) walkBtree2(f *file, visit visitor) error {
	cell := make([]int64, len(s.chunk))
	return btree2.Walk(f, f.size, s.address, s.OffsetSize, s.LengthSize, func(kind uint8, record []byte) error {
		split := len(record) - 8*len(cell)
		if kind != plainChunkRecord && kind != filteredChunkRecord || split < 0 {
			return fault.Corrupt("the chunk index holds records of type %d and %d bytes", kind, len(record))
		}
		e, err := s.parseChunkRecord(record[:split])
		if err != nil {
			return err
		}
		coordinates := s.fields(record[split:])
		for i := range cell {
			cell[i] = int64(min(coordinates.Uint(8), math.MaxInt64))
		}
		return visit(cell, e)
	})
}
