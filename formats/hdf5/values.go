package hdf5

import (
	"bytes"
	"math"
	"slices"
	"strings"

	"github.com/x448/float16"

	"tensorfs/formats/hdf5/internal/field"
	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

const valueCost = 24 // about the memory of one value in an array

// array returns the elements at the start of data as nested lists. For an empty shape it returns the one element.
func (r *reader) array(element *datatype, shape tensor.Shape, data []byte, depth uint64) (any, error) {
	if err := limit.Nesting.Check(depth); err != nil {
		return nil, err
	}
	size, err := byteSize(shape, element.size)
	if err != nil {
		return nil, err
	}
	if size > int64(len(data)) {
		return nil, fault.Malformed("it has %d bytes, but %s %v takes %d", len(data), element.dtype(), shape, size)
	}
	if len(shape) == 0 {
		return r.value(element, data[:size], depth)
	}
	if err := r.spend(min(uint64(shape[0]), r.budget) * valueCost); err != nil {
		return nil, err
	}
	rows := make([]any, shape[0])
	for i := range rows {
		if rows[i], err = r.array(element, shape[1:], data[int64(i)*(size/shape[0]):], depth+1); err != nil {
			return nil, err
		}
	}
	return rows, nil
}

// value returns one element. A type that JSON has no form for stays bytes.
func (r *reader) value(t *datatype, data []byte, depth uint64) (any, error) {
	const spacePadded = 2
	if err := r.spend(uint64(len(data))); err != nil {
		return nil, err
	}
	switch {
	case t.class == arrayClass: // before the next case, as an array of numbers has its element's known type
		return r.array(t.base, t.shape, data, depth+1)
	case t.known != "":
		return number(t.known, t.swap > 0, data), nil
	case t.class == stringClass && t.flags&0x0F == spacePadded:
		return strings.TrimRight(string(data), " "), nil
	case t.class == stringClass && t.flags&0x0F == 0:
		return field.UntilZero(data), nil
	case t.class == stringClass:
		return strings.TrimRight(string(data), "\x00"), nil
	case t.class == variableClass:
		return r.variable(t, data, depth)
	case t.class == compoundClass:
		return r.compound(t, data, depth)
	}
	return bytes.Clone(data), nil
}

func (r *reader) compound(t *datatype, data []byte, depth uint64) (_ any, err error) {
	members := make(map[string]any, len(t.members))
	for _, m := range t.members {
		if err := r.spend(2*valueCost + uint64(len(m.name))); err != nil {
			return nil, err
		}
		if members[m.name], err = r.array(m.datatype, nil, data[m.offset:], depth+1); err != nil {
			return nil, err
		}
	}
	return members, nil
}

// variable returns a string or a sequence, which lies in a global heap.
func (r *reader) variable(t *datatype, data []byte, depth uint64) (any, error) {
	f := r.fields("variable-length value", data)
	count, address, index := f.Uint(4), f.Address(), f.Uint(4)
	if err := f.Err(); err != nil {
		return nil, err
	}
	var stored []byte
	if count > 0 {
		collection, err := r.collection(address)
		if err != nil {
			return nil, err
		}
		stored = collection[index]
	}
	if !t.isText() {
		return r.array(t.base, tensor.Shape{int64(count)}, stored, depth+1)
	}
	if count > uint64(len(stored)) {
		return nil, fault.Malformed("the global heap at address %d lacks a string of %d bytes", address, count)
	}
	return field.UntilZero(stored[:count]), r.spend(count)
}

// collection returns the objects of a global heap, by index.
func (r *reader) collection(address uint64) (map[uint64][]byte, error) {
	const what, prefix = "global heap", 16 // the padded header size, both of the heap and of each object
	if objects := r.collections[address]; objects != nil {
		return objects, nil
	}
	f, err := r.readSigned(what, "GCOL\x01", address, prefix)
	if err != nil {
		return nil, err
	}
	f.Take(3)
	if f, err = r.read(what, address, f.Length()); err != nil {
		return nil, err
	}
	f.Take(prefix)
	objects := map[uint64][]byte{}
	for f.Left() >= prefix {
		index := f.Uint(2)
		if index == 0 { // the rest is free space
			break
		}
		f.Take(6)
		size := f.Length()
		f.Take(8 - r.lengthSize)
		objects[index] = f.Padded(size)
	}
	if err := f.Err(); err != nil {
		return nil, err
	}
	r.collections[address] = objects
	return objects, nil
}

// number decodes an element of a known type. A complex one is [real, imaginary].
func number(dtype tensor.DType, isBigEndian bool, data []byte) any {
	for half, whole := range complexes {
		if dtype == whole {
			return []any{number(half, isBigEndian, data[:len(data)/2]), number(half, isBigEndian, data[len(data)/2:])}
		}
	}
	if isBigEndian {
		data = slices.Clone(data)
		slices.Reverse(data)
	}
	bits := field.Number(data)
	switch dtype {
	case tensor.Bool:
		return bits != 0
	case tensor.Int8, tensor.Int16, tensor.Int32, tensor.Int64:
		unused := 64 - 8*len(data)
		return int64(bits<<unused) >> unused
	case tensor.Float16:
		return float64(float16.Frombits(uint16(bits)).Float32())
	case tensor.BFloat16:
		return float64(math.Float32frombits(uint32(bits) << 16))
	case tensor.Float32:
		return float64(math.Float32frombits(uint32(bits)))
	case tensor.Float64:
		return math.Float64frombits(bits)
	}
	return bits
}
