package tensorflow

import (
	"encoding/binary"
	"math"
	"math/bits"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
)

// wholeAxis is the length of a slice along an axis that it does not cut.
const wholeAxis = -1

func (e *entry) isSlice() bool { return e.key[0] == 0 }

// slicesOf returns where the slices that e lists lie in its tensor, and their own entries.
func (x *index) slicesOf(e *entry) (*array.Boxes, []*entry, error) {
	boxes, pieces := &array.Boxes{Shape: e.shape}, []*entry(nil)
	for _, message := range e.slices {
		var d decoder
		var start, size tensor.Shape
		for extent := range d.fields(message) {
			if extent.tag == 1<<3|delimited && len(size) <= len(e.shape) {
				start = append(start, int64(d.number(extent.bytes, 1, 0)))
				size = append(size, int64(d.number(extent.bytes, 2, math.MaxUint64)))
			}
		}
		if d.err != nil || len(size) != len(e.shape) {
			return nil, nil, fault.Malformed("one of its slices is broken, or has another rank than its shape %v", e.shape)
		}
		at, found := slices.BinarySearchFunc(x.entries, sliceKey(e.key, start, size), func(e entry, key string) int { return strings.Compare(e.key, key) })
		for axis, length := range size {
			if length == wholeAxis {
				size[axis] = e.shape[axis]
			}
		}
		if !found {
			return nil, nil, fault.Malformed("its slice of shape %v at %v is missing from the index", size, start)
		}
		piece := &x.entries[at]
		if piece.dtype != e.dtype || !slices.Equal(piece.shape, size) || piece.slices != nil {
			return nil, nil, fault.Malformed("its slice of shape %v at %v is stored with another type or shape", size, start)
		}
		if piece.isListed { // each repeat would cost another search for a long key
			return nil, nil, fault.Malformed("it lists its slice of shape %v at %v twice", size, start)
		}
		piece.isListed = true
		boxes.Add(start, size)
		pieces = append(pieces, piece)
	}
	return boxes, pieces, nil
}

var escapeName = strings.NewReplacer("\x00", "\x00\xff", "\xff", "\xff\x00").Replace

// sliceKey spells a slice in TensorFlow's ordered codes. Its rank is below 256.
func sliceKey(name string, start, size []int64) string {
	key := []byte("\x00" + escapeName(name) + "\x00\x01")
	if len(size) == 0 {
		return string(append(key, 0))
	}
	key = append(key, 1, byte(len(size)))
	for axis := range size {
		key = appendOrdered(appendOrdered(key, start[axis]), size[axis])
	}
	return string(key)
}

// appendOrdered writes value big-endian in the fewest bytes n that leave n bits spare, and flips those.
func appendOrdered(key []byte, value int64) []byte {
	sign := value >> 63
	n := bits.Len64(uint64(value^sign))/7 + 1
	code := binary.BigEndian.AppendUint64([]byte{byte(sign), byte(sign)}, uint64(value))[10-n:]
	for bit := range n {
		code[bit/8] ^= 0x80 >> (bit % 8)
	}
	return append(key, code...)
}
