package chunks

import (
	"math"
	"slices"

	"tensorfs/formats/hdf5/internal/field"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

const (
	prefixSize  = 6 // signature, version and client
	cachedBytes = 8 << 20
	// The HDF5 library's pages have this many entries, so no page of a valid index is read more often than that.
	maxRereads = 1024
)

var blockBytes = limit.Limit{Max: 1 << 20, Unit: "bytes in a block of a chunk index"}

// arrayStrides returns the strides with which an array index numbers chunks: C order over the maximum shape, with the
// unlimited dimension outermost.
func (s *step) arrayStrides() ([]int64, error) {
	extents, outermost := slices.Clone(s.grid), 0
	if s.MaxShape != nil && len(s.MaxShape) != len(s.Shape) {
		return nil, fault.Malformed("the maximum shape %v does not fit the shape %v", s.MaxShape, s.Shape)
	}
	if s.index == extensibleArrayIndex {
		outermost = max(slices.Index(s.MaxShape, field.Undefined), 0)
	}
	for i, maxDim := range s.MaxShape {
		if i == outermost {
			continue
		}
		if maxDim > math.MaxInt64 || int64(maxDim) < s.Shape[i] {
			return nil, fault.Malformed("the maximum shape %v does not fit the shape %v or its index",
				s.MaxShape, s.Shape)
		}
		extents[i] = ceilDiv(int64(maxDim), s.chunk[i])
	}
	strides, stride := make([]int64, len(extents)), int64(1)
	for i, extent := range slices.Backward(extents) {
		if i == outermost {
			continue
		}
		if stride > math.MaxInt64/extent/extents[outermost] {
			return nil, fault.Malformed("the maximum shape %v has too many chunks", s.MaxShape)
		}
		strides[i] = stride
		stride *= extent
	}
	strides[outermost] = stride
	return strides, nil
}

// A lookup returns the record of an array's element, or nil if it was never set.
type lookup func(i int64) ([]byte, error)

func (s *step) walkArray(f *file, visit visitor) error {
	find, err := s.openArray(f)
	if err != nil {
		return err
	}
	cell := make([]int64, len(s.grid))
	for more := true; more; more = advance(cell, s.grid) {
		e, err := find(dot(cell, s.strides))
		if err == nil && e.address != field.Undefined {
			err = visit(cell, e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *step) openArray(f *file) (func(int64) (chunkRecord, error), error) {
	if s.index == implicitIndex {
		return func(i int64) (chunkRecord, error) {
			if s.address > uint64(f.size) || i > f.size/s.chunkBytes {
				return chunkRecord{}, fault.Truncated("chunk %d lies past its end", i)
			}
			return chunkRecord{address: s.address + uint64(i*s.chunkBytes), length: uint64(s.chunkBytes)}, nil
		}, nil
	}
	a := &array{step: s, file: f, blocks: map[blockKey][]byte{}}
	open := a.openFixed
	if s.index == extensibleArrayIndex {
		open = a.openExtensible
	}
	find, err := open()
	return func(i int64) (chunkRecord, error) {
		record, err := find(i)
		if record == nil {
			return chunkRecord{address: field.Undefined}, err
		}
		return s.parseChunkRecord(record)
	}, err
}

// array reads the blocks of a fixed or an extensible array, and caches the recent ones.
type array struct {
	*step
	file                   *file
	entrySize, pageEntries int64
	blocks                 map[blockKey][]byte
	cached, bytesRead      int64
}

type blockKey struct {
	address   uint64
	signature string
	length    int64
}

// block returns the length bytes before a block's checksum, and after its prefix if it has a signature.
func (a *array) block(address uint64, signature string, length int64) ([]byte, error) {
	key := blockKey{address, signature, length}
	if body, found := a.blocks[key]; found {
		return body, nil
	}
	if err := blockBytes.Check(uint64(length)); err != nil {
		return nil, err
	}
	end := length
	if signature != "" {
		end += prefixSize
	}
	a.bytesRead += end
	if a.bytesRead/maxRereads > a.file.size {
		return nil, fault.Corrupt("the blocks of the chunk index overlap")
	}
	data, err := a.file.read(address, end+field.ChecksumSize)
	if err != nil {
		return nil, err
	}
	if signature != "" && string(data[:5]) != signature+"\x00" {
		return nil, fault.Corrupt("the chunk index has no %s block at %d", signature, address)
	}
	if !field.EndsInChecksum(data) {
		return nil, fault.Corrupt("the chunk index fails its checksum at %d", address)
	}
	const overhead = 128
	a.cached += end + overhead
	if a.cached > cachedBytes {
		clear(a.blocks)
		a.cached = end + overhead
	}
	a.blocks[key] = data[end-length : end]
	return a.blocks[key], nil
}

// dataBlock is a block of consecutive entries. If they exceed one page, they are stored in pages after the block.
type dataBlock struct {
	address   uint64
	signature string
	head      int64 // bytes between the prefix and the entries
	entries   int64
}

func (a *array) record(b dataBlock, i int64) ([]byte, error) {
	if b.entries > a.pageEntries {
		page := i / a.pageEntries
		if b.address > uint64(a.file.size) || i > a.file.size/a.entrySize {
			return nil, fault.Truncated("a page of the chunk index lies past its end")
		}
		offset := prefixSize + b.head + field.ChecksumSize + page*(a.pageEntries*a.entrySize+field.ChecksumSize)
		b = dataBlock{address: b.address + uint64(offset), entries: min(a.pageEntries, b.entries-page*a.pageEntries)}
		i %= a.pageEntries
	}
	body, err := a.block(b.address, b.signature, b.head+b.entries*a.entrySize)
	if err != nil {
		return nil, err
	}
	return body[b.head+i*a.entrySize:][:a.entrySize], nil
}

func (a *array) setSizes(entrySize, pageBits uint64) error {
	if entrySize == 0 || pageBits > 32 {
		return fault.Corrupt("the chunk index has entries of %d bytes in pages of 2^%d", entrySize, pageBits)
	}
	a.entrySize, a.pageEntries = int64(entrySize), 1<<pageBits
	return nil
}

func (a *array) openFixed() (lookup, error) {
	header, err := a.block(a.address, "FAHD", int64(2+a.LengthSize+a.OffsetSize))
	if err != nil {
		return nil, err
	}
	f := a.fields(header)
	if err := a.setSizes(f.Uint(1), f.Uint(1)); err != nil {
		return nil, err
	}
	b := dataBlock{signature: "FADB", head: int64(a.OffsetSize)}
	b.entries, b.address = int64(f.Length()), f.Address()
	var last int64
	for i, stride := range a.strides {
		last += (a.grid[i] - 1) * stride
	}
	if b.entries <= last {
		return nil, fault.Corrupt("the chunk index has %d entries, too few for the shape %v", b.entries, a.Shape)
	}
	var written []byte // a bit for each page
	if b.entries > a.pageEntries && b.address != field.Undefined {
		b.head += ceilDiv(ceilDiv(b.entries, a.pageEntries), 8)
		body, err := a.block(b.address, b.signature, b.head)
		if err != nil {
			return nil, err
		}
		written = body[a.OffsetSize:]
	}
	return func(i int64) ([]byte, error) {
		if b.address == field.Undefined || written != nil && !bit(written, i/a.pageEntries) {
			return nil, nil
		}
		return a.record(b, i)
	}, nil
}

func bit(bitmap []byte, i int64) bool { return bitmap[i/8]&(0x80>>(i%8)) != 0 }
