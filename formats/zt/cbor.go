package zt

import (
	"errors"
	"math"
	"strings"

	"github.com/fxamacker/cbor/v2"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

// CBOR's major types, and the bytes that stand alone (RFC 8949, section 3).
const (
	majorUnsigned = 0
	majorBytes    = 2
	majorText     = 3
	majorArray    = 4
	majorMap      = 5
	majorTag      = 6
	majorSimple   = 7

	indefiniteMapByte = 0xbf
	falseByte         = 0xf4
	nullByte          = 0xf6
	undefinedByte     = 0xf7
	breakByte         = 0xff
)

var containerNames = map[byte]string{majorArray: "array", majorMap: "map"}

var decoding = must(cbor.DecOptions{
	DupMapKey:         cbor.DupMapKeyEnforcedAPF,
	FieldNameMatching: cbor.FieldNameMatchingCaseSensitive,
	MaxNestedLevels:   int(limit.Nesting.Max),
	MaxArrayElements:  math.MaxInt32,
	MaxMapPairs:       math.MaxInt32,
	UTF8:              cbor.UTF8DecodeInvalid,
	BigIntDec:         cbor.BigIntDecodePointer,
}.DecMode())

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// An item is a slice of a well-formed manifest that starts at a CBOR data item. Walking containers this way preserves
// the order and the repeated keys that a Go map would lose, and allocates nothing on the strength of an unchecked
// count.
type item []byte

// UnmarshalCBOR makes no copy: nothing changes the manifest once it is read.
func (it *item) UnmarshalCBOR(data []byte) error {
	*it = data
	return nil
}

func (it item) major() byte { return it[0] >> 5 }

func (it item) absent() bool { return len(it) == 0 || it[0] == nullByte || it[0] == undefinedByte }

// head returns the item's argument (a value, a count or a tag number) and what follows it.
func (it item) head() (argument uint64, indefinite bool, rest item) {
	info := it[0] & 0x1f
	switch {
	case info < 24:
		return uint64(info), false, it[1:]
	case info == 31:
		return 0, true, it[1:]
	}
	end := 1 + 1<<(info-24)
	for _, b := range it[1:end] {
		argument = argument<<8 | uint64(b)
	}
	return argument, false, it[end:]
}

// decode stores the item in value and returns what follows it.
func (it item) decode(value any) (item, error) {
	rest, err := decoding.UnmarshalFirst(it, value)
	if err == nil {
		return rest, nil
	}
	if wrong, ok := errors.AsType[*cbor.UnmarshalTypeError](err); ok {
		if wrong.StructFieldName != "" {
			return nil, fault.Malformed("key %q cannot hold this CBOR %s",
				fieldKey(wrong.StructFieldName), wrong.CBORType)
		}
		return nil, fault.Malformed("unexpected CBOR %s", wrong.CBORType)
	}
	return nil, fault.Malformed("%w", err)
}

// fieldKey drops the Go type from the library's "zt.component.offset".
func fieldKey(field string) string { return field[strings.LastIndexByte(field, '.')+1:] }

// each visits the elements of an array or the pairs of a map, and returns what
// follows it. visit returns what follows its element or pair.
func (it item) each(major byte, visit func(at item) (item, error)) (item, error) {
	if it.major() != major {
		return nil, fault.Malformed("expected a CBOR %s", containerNames[major])
	}
	count, indefinite, rest := it.head()
	for i := uint64(0); i < count || indefinite && rest[0] != breakByte; i++ {
		var err error
		if rest, err = visit(rest); err != nil {
			return nil, err
		}
	}
	if indefinite {
		rest = rest[1:]
	}
	return rest, nil
}

// intern avoids allocating the strings that nearly every tensor has.
func intern(text []byte) string {
	switch string(text) {
	case partData:
		return partData
	case tensor.Dense:
		return tensor.Dense
	}
	return string(text)
}

// eachNamed is each for a map whose keys must be text.
func (it item) eachNamed(visit func(name string, value item) (item, error)) error {
	_, err := it.each(majorMap, func(key item) (item, error) {
		if key.major() != majorText {
			return nil, fault.Malformed("a name in the manifest is not text")
		}
		if length, indefinite, rest := key.head(); !indefinite {
			return visit(intern(rest[:length]), rest[length:])
		}
		var name string
		value, err := key.decode(&name)
		if err != nil {
			return nil, err
		}
		return visit(name, value)
	})
	return err
}
