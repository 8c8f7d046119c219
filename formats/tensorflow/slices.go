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

func (e *record) isSlice() bool { return e.key[0] == 0 }

// slicesOf returns the position of each slice that e lists, and the slices' own records.
func (x *index) slicesOf(e *record) (*array.Boxes, []*record, error) {
	boxes, pieces := &array.Boxes{Shape: e.shape}, []*record(nil)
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
			return nil, nil, fault.Malformed("one of its slices is broken, or has another rank than its shape %v",
				e.shape)
		}
		at, found := slices.BinarySearchFunc(x.records, sliceKey(e.key, start, size), func(e record, key string) int {
			return strings.Compare(e.key, key)
		})
		for axis, length := range size {
			if length == wholeAxis {
				size[axis] = e.shape[axis]
			}
		}
		if !found {
			return nil, nil, fault.Malformed("its slice of shape %v at %v is missing from the index", size, start)
		}
		piece := &x.records[at]
		if piece.dtype != e.dtype || !slices.Equal(piece.shape, size) || piece.slices != nil {
			return nil, nil, fault.Malformed("its slice of shape %v at %v is stored with another type or shape",
				size, start)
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

// sliceKey encodes the key of a slice with TensorFlow's ordered codes. The rank must be below 256.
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

// appendOrdered appends value as a signed ordered code: big-endian in n bytes, with the top n bits flipped to mark the
// length. n is the smallest length that leaves those bits unused.
func appendOrdered(key []byte, value int64) []byte {
	sign := value >> 63
	n := bits.Len64(uint64(value^sign))/7 + 1
	code := binary.BigEndian.AppendUint64([]byte{byte(sign), byte(sign)}, uint64(value))[10-n:]
	for bit := range n {
		code[bit/8] ^= 0x80 >> (bit % 8)
	}
	return append(key, code...)
}
