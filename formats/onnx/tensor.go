package onnx

import (
	"fmt"
	"strconv"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

// TensorProto.
const (
	tensorDims     = 1<<3 | varint
	tensorType     = 2<<3 | varint
	tensorSegment  = 3<<3 | delimited
	tensorFloats   = 4<<3 | fixed32
	tensorInt32s   = 5<<3 | varint
	tensorInt64s   = 7<<3 | varint
	tensorName     = 8<<3 | delimited
	tensorRaw      = 9<<3 | delimited
	tensorDoubles  = 10<<3 | fixed64
	tensorUint64s  = 11<<3 | varint
	tensorExternal = 13<<3 | delimited
	tensorLocation = 14<<3 | varint

	locationExternal = 1
)

// tensorProto is a TensorProto that holds the location of its data instead of the data.
type tensorProto struct {
	name                          string
	shape                         tensor.Shape
	typeID                        int32
	isSegment, isExternal, hasRaw bool
	raw                           span
	typed                         [tensorUint64s>>3 + 1]runs // by field number
	external                      map[string]string
}

func (p *parser) tensorProto(s span, t *tensorProto) {
	for f := range p.fields(s) {
		switch {
		case f.holds(tensorFloats), f.holds(tensorDoubles),
			f.holds(tensorInt32s), f.holds(tensorInt64s), f.holds(tensorUint64s):
			t.typed[f.key>>3].add(f, s)
		case f.holds(tensorDims):
			t.shape = p.appendDims(t.shape, f)
		case f.key == tensorType:
			t.typeID = int32(f.number)
		case f.key == tensorName:
			t.name = p.name(f)
		case f.key == tensorRaw:
			t.raw, t.hasRaw = f.span, true
		case f.key == tensorSegment:
			t.isSegment = true
		case f.key == tensorLocation:
			t.isExternal = f.number == locationExternal
		case f.key == tensorExternal:
			if t.external == nil {
				t.external = map[string]string{}
			}
			key, value := p.stringPair(f.span)
			t.external[key] = value
		}
	}
}

func (p *parser) appendDims(shape tensor.Shape, f field) tensor.Shape {
	for dim := range p.varints(f.span) {
		shape = append(shape, int64(dim))
		p.fail(limit.Rank.Check(uint64(len(shape))))
	}
	return shape
}

func (p *parser) dense(name string, t *tensorProto) tensor.Tensor {
	return denseTensor(name, p.part(name, t))
}

func denseTensor(name string, part tensor.Part) tensor.Tensor {
	return tensor.Tensor{
		Name: name, DType: part.DType, Shape: part.Shape, Layout: tensor.Dense, Parts: []tensor.Part{part},
	}
}

func stringPart(shape tensor.Shape) tensor.Part {
	err := fault.Unsupported("it holds strings, which have no form as raw bytes")
	return tensor.Part{DType: typeOf(typeString).dtype, Shape: shape, Err: err}
}

// part finds the bytes of t, for the tensor of that name.
func (p *parser) part(name string, t *tensorProto) tensor.Part {
	kind := typeOf(t.typeID)
	size, sized := kind.size(t.shape)
	known := kind.bits > 0
	part := tensor.Part{DType: kind.dtype, Shape: t.shape, Size: size}
	switch _, valid := t.shape.Elements(); {
	case !valid || known && !sized:
		p.fail(fault.Malformed("tensor %.100q: the shape %v is negative or overflows", name, t.shape))
	case t.typeID == typeString:
		return stringPart(t.shape)
	case t.typeID == typeUndefined:
		part.Err = fault.Malformed("it has no data type")
	case t.isSegment:
		part.Err = fault.Unsupported("it is a segment of a larger tensor")
	case t.isExternal:
		if err := p.locate(&part, t.external, known); err != nil {
			p.fail(fmt.Errorf("tensor %.100q: %w", name, err))
		}
	case t.hasRaw:
		part.File = p.file
		part.Offset = t.raw.start
		part.Length = t.raw.size()
	case known:
		return p.typed(kind, t.shape, t.typed[kind.key>>3])
	default:
		part.Err = fault.Unsupported("its data type %d is unknown, and it has no raw data", t.typeID)
	}
	if !known {
		part.Size = part.Length
	} else if part.Err == nil && part.Length != size {
		part.Err = wrongLength(&part, part.Length)
	}
	return part
}

func wrongLength(part *tensor.Part, has int64) error {
	return fault.Malformed("its %d bytes of data cannot be %s %v", has, part.DType, part.Shape)
}

// locate points part at its external data. If no length is given, it uses the size that the shape needs or, for an
// unknown type, the rest of the file.
func (p *parser) locate(part *tensor.Part, external map[string]string, known bool) (err error) {
	if external["location"] == "" {
		return fault.Malformed("its external data has no location")
	}
	if part.File, err = p.folder.Open(external["location"]); err != nil {
		return err
	}
	if part.Offset, err = byteCount(external, "offset", 0); err != nil {
		return err
	}
	length := part.Size
	if !known {
		length = max(part.File.Size()-part.Offset, 0)
	}
	part.Length, err = byteCount(external, "length", length)
	return err
}

func byteCount(external map[string]string, key string, absent int64) (int64, error) {
	text, given := external[key]
	if !given {
		return absent, nil
	}
	count, err := strconv.ParseInt(text, 10, 64)
	if err != nil || count < 0 {
		return 0, fault.Malformed("the %s of its external data is %.40q, not a count of bytes", key, text)
	}
	return count, nil
}
