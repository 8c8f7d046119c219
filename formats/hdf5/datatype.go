package hdf5

import (
	"fmt"
	"slices"

	"tensorfs/formats/hdf5/internal/field"
	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

type class uint8

const (
	integerClass class = iota
	floatClass
	timeClass
	stringClass
	bitfieldClass
	opaqueClass
	compoundClass
	referenceClass
	enumClass
	variableClass
	arrayClass
	complexClass
)

var classNames = [...]string{
	"integer", "float", "time", "string", "bitfield", "opaque", "compound", "reference", "enum",
	"vlen", "array", "complex",
}

// Flags of a datatype. Each applies only to some classes.
const (
	bigEndianFlag = 0x01
	signedFlag    = 0x08
)

type datatype struct {
	class class
	flags uint64
	size  int64        // of one element, as stored
	known tensor.DType // "" if tensors have no such type
	swap  int64        // for a known big-endian type, the width of each number to byte-swap; otherwise 0
	// hasPointers says that elements hold addresses, so their bytes mean nothing alone.
	hasPointers bool

	base    *datatype    // of an enum, array, sequence or complex number
	shape   tensor.Shape // of an array
	members []member     // of a compound
}

type member struct {
	name   string
	offset int64
	*datatype
}

// floatLayout is a float's size in bytes, and its fields in bits.
type floatLayout struct{ size, exponent, mantissa, bias uint64 }

var (
	floats = map[floatLayout]tensor.DType{
		{2, 5, 10, 15}: tensor.Float16, {2, 8, 7, 127}: tensor.BFloat16,
		{4, 8, 23, 127}: tensor.Float32, {8, 11, 52, 1023}: tensor.Float64,
	}
	signed    = map[int64]tensor.DType{1: tensor.Int8, 2: tensor.Int16, 4: tensor.Int32, 8: tensor.Int64}
	unsigned  = map[int64]tensor.DType{1: tensor.Uint8, 2: tensor.Uint16, 4: tensor.Uint32, 8: tensor.Uint64}
	complexes = map[tensor.DType]tensor.DType{tensor.Float32: tensor.Complex64, tensor.Float64: tensor.Complex128}
)

// dtype returns the tensor type. A type that tensors lack is named by its class and its size in bytes.
func (t *datatype) dtype() tensor.DType {
	switch {
	case t.known != "":
		return t.known
	case t.isText():
		return tensor.Unknown("string")
	case t.hasPointers:
		return tensor.Unknown(classNames[t.class])
	}
	return tensor.Unknown(fmt.Sprintf("%s[%d]", classNames[t.class], t.size))
}

// hasBigEndianInside reports whether a type that is served as stored holds big-endian numbers.
func (t *datatype) hasBigEndianInside() bool {
	isBig := func(inner *datatype) bool { return inner != nil && (inner.swap > 0 || inner.hasBigEndianInside()) }
	hasBigMember := slices.ContainsFunc(t.members, func(m member) bool { return isBig(m.datatype) })
	return t.known == "" && (isBig(t.base) || hasBigMember)
}

// isText reports whether the type is a string of variable length.
func (t *datatype) isText() bool { return t.class == variableClass && t.flags&0x0F == 1 }

func (r *reader) datatype(m *message) (*datatype, error) {
	f, err := r.open("datatype", m)
	if err != nil {
		return nil, err
	}
	return parseDatatype(f, 0)
}

func parseDatatype(f *field.Reader, depth uint64) (t *datatype, err error) {
	if err := limit.Nesting.Check(depth); err != nil {
		return nil, err
	}
	first := f.Uint(1)
	t = &datatype{class: class(first & 0x0F), flags: f.Uint(3), size: int64(f.Uint(4))}
	version := first >> 4
	switch {
	case f.Overrun:
		return nil, f.Err()
	case version < 1 || version > 5 || t.class > complexClass:
		return nil, fault.Unsupported("its datatype has the unknown class %d or version %d", t.class, version)
	case t.size == 0:
		return nil, fault.Malformed("its datatype has a size of 0")
	}
	switch t.class {
	case integerClass, bitfieldClass:
		t.parseInteger(f)
	case floatClass:
		t.parseFloat(f)
	case timeClass:
		f.Take(2)
	case opaqueClass:
		f.Bytes(t.flags & 0xFF)
	case referenceClass:
		t.hasPointers = true
	case compoundClass:
		err = t.parseCompound(f, version, depth)
	case enumClass, variableClass, arrayClass, complexClass:
		err = t.parseDerived(f, version, depth)
	}
	if err != nil {
		return nil, err
	}
	return t, f.Err()
}

func (t *datatype) setNumber(known tensor.DType) {
	t.known = known
	if known != "" && t.flags&bigEndianFlag != 0 && t.size > 1 {
		t.swap = t.size
	}
}

func (t *datatype) parseInteger(f *field.Reader) {
	if offset, precision := f.Uint(2), f.Uint(2); offset != 0 || int64(precision) != 8*t.size {
		return
	}
	if t.class == integerClass && t.flags&signedFlag != 0 {
		t.setNumber(signed[t.size])
	} else {
		t.setNumber(unsigned[t.size])
	}
}

func (t *datatype) parseFloat(f *field.Reader) {
	const formMask, impliedBit = 0x70, 0x20 // the mask covers the mantissa's normalisation and the VAX byte order
	offset, precision := f.Uint(2), f.Uint(2)
	exponentAt := f.Uint(1)
	exponent := f.Uint(1)
	mantissaAt := f.Uint(1)
	mantissa := f.Uint(1)
	bias := f.Uint(4)
	signAt := t.flags >> 8 & 0xFF
	if t.flags&formMask == impliedBit && offset == 0 && int64(precision) == 8*t.size &&
		mantissaAt == 0 && exponentAt == mantissa && signAt == precision-1 {
		t.setNumber(floats[floatLayout{uint64(t.size), exponent, mantissa, bias}])
	}
}

func (t *datatype) setComplex(half *datatype) {
	if known := complexes[half.known]; known != "" && t.size == 2*half.size {
		t.known, t.swap = known, half.swap
	}
}

func (t *datatype) parseCompound(f *field.Reader, version, depth uint64) (err error) {
	offsetSize := 4
	if version >= 3 {
		offsetSize = field.SizeFor(uint64(t.size))
	}
	for range t.flags & 0xFFFF {
		m := member{name: f.Name(version < 3), offset: int64(f.Uint(offsetSize))}
		f.SkipIf(version == 1, 28) // dimensions, from before there was a class for arrays
		if m.datatype, err = parseDatatype(f, depth+1); err != nil {
			return err
		}
		if m.offset+m.size > t.size {
			return fault.Malformed("the member %.100q lies outside its compound type", m.name)
		}
		t.hasPointers = t.hasPointers || m.hasPointers
		t.members = append(t.members, m)
	}
	if len(t.members) == 2 { // h5py's form of a complex number
		re, im := t.members[0], t.members[1]
		if re.name == "r" && im.name == "i" && re.offset == 0 && im.offset == re.size &&
			re.known == im.known && re.swap == im.swap {
			t.setComplex(re.datatype)
		}
	}
	return nil
}

// parseDerived reads the classes that are built on one other type.
func (t *datatype) parseDerived(f *field.Reader, version, depth uint64) (err error) {
	if t.class == arrayClass {
		t.shape = make(tensor.Shape, f.Uint(1))
		f.SkipIf(version < 3, 3)
		for i := range t.shape {
			t.shape[i] = int64(f.Uint(4))
		}
		f.SkipIf(version < 3, 4*len(t.shape)) // a permutation that was never used
	}
	if t.base, err = parseDatatype(f, depth+1); err != nil {
		return err
	}
	t.hasPointers = t.base.hasPointers || t.class == variableClass
	const complexForm = 0x06 // 0 is rectangular
	switch {
	case t.class == enumClass:
		return t.parseEnum(f, version)
	case t.class == complexClass && t.flags&complexForm == 0:
		t.setComplex(t.base)
	case t.class == arrayClass && t.base.class != arrayClass:
		if size, fits := t.base.known.Size(t.shape); fits && size == t.size {
			t.known, t.swap = t.base.known, t.base.swap
		}
	}
	return nil
}

// parseEnum treats an enum as its integer type, or as bool if its members are FALSE and TRUE, as h5py does.
func (t *datatype) parseEnum(f *field.Reader, version uint64) error {
	if t.base.size != t.size {
		return fault.Malformed("an enum of %d bytes has values of %d", t.size, t.base.size)
	}
	var names []string
	for count := int(t.flags & 0xFFFF); len(names) < count && !f.Overrun; {
		names = append(names, f.Name(version < 3))
	}
	values := f.Bytes(uint64(len(names)) * uint64(t.size))
	t.known, t.swap = t.base.known, t.base.swap
	if slices.Equal(names, []string{"FALSE", "TRUE"}) && string(values) == "\x00\x01" {
		t.known = tensor.Bool
	}
	return nil
}
