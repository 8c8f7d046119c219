package zarr

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

// Steps returns the steps that decode the array's only chunk into the tensor. It reports false if the array has several
// chunks, is sharded, or is smaller than its chunk.
func (a *Array) Steps() (steps []tensor.Step, isWhole bool) {
	if a.chunks.inner != nil || a.Chunks() != 1 || !slices.Equal(a.Shape, a.chunks.shape) {
		return nil, false
	}
	steps = a.steps(&a.chunks)
	if pack := a.pack(); pack != nil {
		steps = append(steps, pack)
	}
	return steps, true
}

// DType returns the type of the elements.
func (a *Array) DType() tensor.DType { return a.kind.DType }

// Size returns the size of the tensor in bytes.
func (a *Array) Size() int64 {
	if pack := a.pack(); pack != nil {
		return pack.Size()
	}
	size, _ := a.kind.Size(a.Shape)
	return size
}

func (a *Array) pack() tensor.Step {
	elements, _ := a.Shape.Elements()
	return a.kind.Pack(elements)
}

func (a *Array) steps(e *encoding) (steps []tensor.Step) {
	if size, _ := a.kind.Size(e.shape); e.zstd {
		steps = append(steps, codec.Zstd(size))
	}
	kind := a.kind
	kind.BigEndian = e.bigEndian
	return append(steps, kind.Steps(e.shape, e.fortran)...)
}

// CheckLength returns an error if a chunk cannot have this stored length. A length of -1 means that it is absent.
func (a *Array) CheckLength(length int64) error {
	if length >= 0 {
		return a.checkLength(&a.chunks, length)
	}
	if a.MustBeStored {
		return fault.Malformed("it is missing, and this checkpoint leaves no chunk out")
	}
	_, err := a.fillBits()
	return err
}

func (a *Array) checkLength(e *encoding, length int64) error {
	const shortestFrame = 9
	least, _ := a.kind.Size(e.shape)
	switch {
	case e.inner != nil:
		count, _ := cells(e.shape, e.inner.shape).Elements()
		if err := maxInnerChunks.Check(uint64(count)); err != nil {
			return err
		}
		least = e.indexBytes()
	case e.zstd:
		least = shortestFrame
	case length > least:
		return fault.Malformed("it has %d bytes, but a chunk of %s %v takes %d", length, a.kind.DType, e.shape, least)
	}
	if length < least {
		return fault.TooShort(length, least)
	}
	return nil
}

// Assemble returns the tensor. stored(i) must return the bytes of the i-th of the Keys, or nil if that chunk is absent.
// Every chunk must have passed CheckLength.
func (a *Array) Assemble(stored func(i int) *array.Array) *array.Array {
	whole := a.join(a.Shape, a.chunks.shape, func(i int, _, size tensor.Shape) *array.Array {
		switch raw := stored(i); {
		case raw == nil:
			return a.filled(size)
		case a.chunks.inner != nil:
			return a.shard(raw, size)
		default:
			return a.chunk(&a.chunks, raw, size)
		}
	})
	if pack := a.pack(); pack != nil {
		whole = array.Decoded(whole, pack)
	}
	return array.Retyped(whole, a.kind.DType, a.Shape)
}

// chunk decodes a chunk and crops it to size. A chunk at the array's edge is stored at full size, with padding.
func (a *Array) chunk(e *encoding, raw *array.Array, size tensor.Shape) *array.Array {
	for _, step := range a.steps(e) {
		raw = array.DecodedPiece(raw, step)
	}
	if slices.Equal(size, e.shape) {
		return raw
	}
	if bytes, _ := a.kind.Size(size); slices.Equal(size[1:], e.shape[1:]) {
		return array.Range(raw, 0, bytes)
	}
	width, whole := a.kind.Width, e.shape
	if _, known := a.kind.DType.Block(); !known { // an element may be too wide for Gather, so gather bytes
		width, whole, size = 1, a.inBytes(whole), a.inBytes(size)
	}
	return array.DecodedPiece(raw, codec.Gather(width, 0, size, codec.RowMajor(whole, width)))
}

// A shard's index has an offset and a length for each inner chunk.
const rowBytes, crcBytes = 16, 4

var maxInnerChunks = limit.Limit{Max: 1 << 18, Unit: "chunks in a zarr shard"}

func (e *encoding) indexBytes() int64 {
	count, _ := cells(e.shape, e.inner.shape).Elements()
	if e.indexHasCRC {
		return count*rowBytes + crcBytes
	}
	return count * rowBytes
}

// shard returns a shard's data. Its index is read lazily, because there is a shard for each device and tensor.
func (a *Array) shard(raw *array.Array, size tensor.Shape) *array.Array {
	e := &a.chunks
	op := fmt.Sprintf("zarr-shard(%q %q %v %v %v %v %v %v)",
		a.kind.DType, a.fill, a.MustBeStored, size, e.shape, e.indexAtStart, e.indexHasCRC, *e.inner)
	resolve := func(ctx context.Context, s *array.Store) (*array.Array, error) {
		index, err := e.readIndex(ctx, s, raw)
		if err != nil {
			return nil, err
		}
		counts := cells(e.shape, e.inner.shape)
		rangeOf := func(cell []int64) (offset, length uint64, isStored bool) {
			var row int64
			for axis, count := range counts {
				row = row*count + cell[axis]
			}
			offset = binary.LittleEndian.Uint64(index[row*rowBytes:])
			length = binary.LittleEndian.Uint64(index[row*rowBytes+8:])
			return offset, length, offset != math.MaxUint64 || length != math.MaxUint64
		}
		for cell := range eachCell(cells(size, e.inner.shape)) {
			switch offset, length, isStored := rangeOf(cell); {
			case !isStored:
				err = a.CheckLength(-1)
			case offset > uint64(raw.Size) || length > uint64(raw.Size)-offset:
				err = fault.Corrupt("it lies outside the shard's %d bytes", raw.Size)
			default:
				err = a.checkLength(e.inner, int64(length))
			}
			if err != nil {
				return nil, fault.Corrupt("chunk %v of a shard: %v", tensor.Shape(cell), err)
			}
		}
		return a.join(size, e.inner.shape, func(_ int, cell, size tensor.Shape) *array.Array {
			if offset, length, isStored := rangeOf(cell); isStored {
				return a.chunk(e.inner, array.Range(raw, int64(offset), int64(offset+length)), size)
			}
			return a.filled(size)
		}), nil
	}
	return array.Deferred(op, tensor.Uint8, a.inBytes(size), raw, resolve)
}

func (e *encoding) readIndex(ctx context.Context, s *array.Store, shard *array.Array) ([]byte, error) {
	length, start := e.indexBytes(), int64(0)
	if !e.indexAtStart {
		start = shard.Size - length
	}
	index, err := s.ReadAll(ctx, array.Range(shard, start, start+length), length)
	if err != nil || !e.indexHasCRC {
		return index, err
	}
	rows := index[:length-crcBytes]
	got := crc32.Checksum(rows, crc32.MakeTable(crc32.Castagnoli))
	want := binary.LittleEndian.Uint32(index[len(rows):])
	if got != want {
		return nil, fault.Corrupt("a shard's index is damaged: its CRC-32C is %08x, and should be %08x", got, want)
	}
	return rows, nil
}
