package tensorflow

import (
	"cmp"
	"fmt"
	"iter"
	"math"

	"google.golang.org/protobuf/encoding/protowire"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

// An index is the parsed .index file of a bundle.
type index struct {
	shards, producer uint64
	isBigEndian      bool
	records          []record // sorted by key
}

// A record is a BundleEntryProto. It describes a tensor, one slice of a tensor, or the list of a tensor's slices.
type record struct {
	key          string
	dtype, shard uint64
	shape        tensor.Shape
	offset, size int64
	crc          uint32
	slices       [][]byte // the encoded TensorSliceProto messages
	isListed     bool     // for a slice: whether its tensor's record lists it
}

func parseIndex(data []byte) (*index, error) {
	x := &index{}
	err := scanTable(data, func(key, value []byte) error {
		if len(key) == 0 {
			return x.parseHeader(value)
		}
		e, err := parseRecord(key, value)
		if err == nil && e.slices == nil && e.shard >= x.shards {
			err = fault.Malformed("it lies in data file %d, but the header counts %d", e.shard, x.shards)
		}
		if err != nil {
			return fmt.Errorf("entry %.100q: %w", key, err)
		}
		x.records = append(x.records, e)
		return limit.Tensors.Check(uint64(len(x.records)))
	})
	if err == nil && x.producer == 0 && x.shards == 0 {
		err = fault.Malformed("it lacks the header of a TensorFlow bundle")
	}
	return x, err
}

func (x *index) parseHeader(message []byte) error {
	var d decoder
	var endianness, oldestReader uint64
	for f := range d.fields(message) {
		switch f.tag {
		case 1<<3 | varint:
			x.shards = f.number
		case 2<<3 | varint:
			endianness = f.number
		case 3<<3 | delimited:
			x.producer = d.number(f.bytes, 1, 0)
			oldestReader = d.number(f.bytes, 2, 0)
		}
	}
	x.isBigEndian = endianness == 1
	switch {
	case endianness > 1:
		return fault.Unsupported("its byte order %d is unknown", endianness)
	case oldestReader > 1:
		return fault.Unsupported("it needs a reader of bundle version %d, and only 1 is read", oldestReader)
	}
	return d.err
}

func parseRecord(key, message []byte) (record, error) {
	var d decoder
	e := record{key: string(key), shape: tensor.Shape{}}
	for f := range d.fields(message) {
		switch f.tag {
		case 1<<3 | varint:
			e.dtype = f.number
		case 2<<3 | delimited:
			for dim := range d.fields(f.bytes) {
				if dim.tag == 2<<3|delimited {
					e.shape = append(e.shape, int64(d.number(dim.bytes, 1, 0)))
					d.err = cmp.Or(d.err, limit.Rank.Check(uint64(len(e.shape))))
				}
			}
		case 3<<3 | varint:
			e.shard = f.number
		case 4<<3 | varint:
			e.offset = int64(f.number)
		case 5<<3 | varint:
			e.size = int64(f.number)
		case 6<<3 | fixed32:
			e.crc = unmask(uint32(f.number))
		case 7<<3 | delimited:
			e.slices = append(e.slices, f.bytes)
			d.err = cmp.Or(d.err, limit.Tensors.Check(uint64(len(e.slices))))
		}
	}
	if _, valid := e.shape.Elements(); !valid || e.offset < 0 || e.size < 0 || e.size > math.MaxInt64-e.offset {
		return e, cmp.Or(d.err, fault.Malformed("its shape, offset or size is negative or overflows"))
	}
	return e, d.err
}

// A tag is a field's number, shifted left by three, and one of these wire types.
const (
	varint    = uint64(protowire.VarintType)
	delimited = uint64(protowire.BytesType)
	fixed32   = uint64(protowire.Fixed32Type)
)

type field struct {
	tag, number uint64
	bytes       []byte
}

// decoder walks protobuf messages. After the first error, which it keeps, it yields nothing.
type decoder struct{ err error }

func (d *decoder) fields(message []byte) iter.Seq[field] {
	return func(yield func(field) bool) {
		for len(message) > 0 && d.err == nil {
			number, wire, n := protowire.ConsumeField(message)
			if n < 0 {
				d.err = fault.Malformed("it has a broken protobuf message")
				return
			}
			_, _, tagSize := protowire.ConsumeTag(message)
			f := field{tag: protowire.EncodeTag(number, wire)}
			value := message[tagSize:n]
			switch uint64(wire) {
			case varint:
				f.number, _ = protowire.ConsumeVarint(value)
			case fixed32:
				word, _ := protowire.ConsumeFixed32(value)
				f.number = uint64(word)
			case delimited:
				f.bytes, _ = protowire.ConsumeBytes(value)
			}
			message = message[n:]
			if !yield(f) {
				return
			}
		}
	}
}

// number returns the varint field which of a message, or absent if the message lacks it.
func (d *decoder) number(message []byte, which, absent uint64) uint64 {
	value := absent
	for f := range d.fields(message) {
		if f.tag == which<<3|varint {
			value = f.number
		}
	}
	return value
}
