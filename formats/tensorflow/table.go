package tensorflow

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"hash/crc32"
	"math/bits"

	"github.com/klauspost/compress/snappy"
	"google.golang.org/protobuf/encoding/protowire"

	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

const (
	tableMagic  = "\x57\xfb\x80\x8b\x24\x75\x47\xdb"
	footerSize  = 48
	trailerSize = 5 // of a block: its compression, and its CRC
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// unmask reverses the rotation and offset that TensorFlow applies to each CRC that it stores.
func unmask(crc uint32) uint32 { return bits.RotateLeft32(crc-0xa282ead8, 15) }

// A table is a sorted file of keys and values in LevelDB's format.
type table struct {
	blocks []byte
	// Snappy and shared key prefixes both let a small file expand greatly, so the unpacked bytes are limited.
	maxUnpacked limit.Limit
	unpacked    uint64
}

// scanTable visits each key in order. A key is valid only during its visit.
func scanTable(data []byte, visit func(key, value []byte) error) error {
	if len(data) < footerSize || !bytes.HasSuffix(data, []byte(tableMagic)) {
		return fault.Truncated("it does not end as a TensorFlow index does")
	}
	maxBytes := min(16<<20+64*int64(len(data)), limit.HeaderBytes.Max)
	t := &table{
		blocks:      data[:len(data)-footerSize],
		maxUnpacked: limit.Limit{Max: maxBytes, Unit: "bytes of unpacked index"},
	}
	_, handle, err := t.block(data[len(t.blocks):]) // the metaindex, which is empty
	if err != nil {
		return err
	}
	handles, _, err := t.block(handle)
	if err != nil {
		return err
	}
	var last []byte
	isFirst := true
	return t.scanBlock(handles, func(_, handle []byte) error {
		block, _, err := t.block(handle)
		if err != nil {
			return err
		}
		return t.scanBlock(block, func(key, value []byte) error {
			if !isFirst && bytes.Compare(last, key) >= 0 {
				return fault.Malformed("its key %.100q is repeated or out of order", key)
			}
			last = append(last[:0], key...)
			isFirst = false
			return visit(key, value)
		})
	})
}

func (t *table) spend(size int) error {
	t.unpacked += uint64(size)
	return t.maxUnpacked.Check(t.unpacked)
}

// cutVarints fills numbers from the start of data.
func cutVarints(data []byte, numbers ...*uint64) (rest []byte, ok bool) {
	for _, number := range numbers {
		var n int
		*number, n = protowire.ConsumeVarint(data)
		if n < 0 {
			return nil, false
		}
		data = data[n:]
	}
	return data, true
}

// block returns the checked and unpacked block that a handle points at, and what follows the handle.
func (t *table) block(handle []byte) (block, rest []byte, err error) {
	var offset, size uint64
	rest, ok := cutVarints(handle, &offset, &size)
	if end := uint64(len(t.blocks)); !ok || offset > end || size > end || offset+size+trailerSize > end {
		return nil, nil, fault.Malformed("one of its blocks lies outside the file")
	}
	block, trailer := t.blocks[offset:offset+size], t.blocks[offset+size:]
	if crc32.Checksum(t.blocks[offset:offset+size+1], castagnoli) != unmask(binary.LittleEndian.Uint32(trailer[1:])) {
		return nil, nil, fault.Malformed("its block at byte %d is damaged: the CRC does not match", offset)
	}
	switch trailer[0] {
	case 0:
		return block, rest, t.spend(len(block))
	case 1:
		unpacked, _ := snappy.DecodedLen(block) // Decode reports the same error
		if err := t.spend(max(unpacked, len(block))); err != nil {
			return nil, nil, err
		}
		if block, err = snappy.Decode(nil, block); err != nil {
			return nil, nil, fault.Malformed("its block at byte %d is broken Snappy", offset)
		}
		return block, rest, nil
	}
	return nil, nil, fault.Unsupported("its block at byte %d has the unknown compression %d", offset, trailer[0])
}

var errBrokenBlock = fault.Malformed("one of its blocks has an entry that does not fit")

func (t *table) scanBlock(block []byte, visit func(key, value []byte) error) error {
	if len(block) < 4 {
		return errBrokenBlock
	}
	// The block ends with a list of restart points and their count. Only a binary search needs them.
	end := int64(len(block)) - 4 - 4*int64(binary.LittleEndian.Uint32(block[len(block)-4:]))
	if end < 0 {
		return errBrokenBlock
	}
	var key []byte
	for block = block[:end]; len(block) > 0; {
		var shared, unshared, size uint64
		rest, ok := cutVarints(block, &shared, &unshared, &size)
		if !ok || shared > uint64(len(key)) || unshared > uint64(len(rest)) || size > uint64(len(rest))-unshared {
			return errBrokenBlock
		}
		key = append(key[:shared], rest[:unshared]...)
		block = rest[unshared+size:]
		if err := cmp.Or(t.spend(len(key)), visit(key, rest[unshared:unshared+size])); err != nil {
			return err
		}
	}
	return nil
}
