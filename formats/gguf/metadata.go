package gguf

import (
	"bytes"
	"fmt"
	"math"
	"reflect"

	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/write/jsontext"
)

const (
	// The fewest bytes that each takes in a file.
	minStringBytes = 8
	minArrayBytes  = 4 + 8
	minPairBytes   = minStringBytes + 4 + 1

	// An array of up to this many strings is allocated at once. A larger one grows as they are read.
	maxPreallocated = 1 << 19
)

// valueLimit bounds the values that take more space in memory than in the file.
var valueLimit = limit.Limit{Max: 1 << 23, Unit: "keys, strings and arrays of metadata"}

// numberKind reads one type of number, alone or as an array.
type numberKind struct {
	one  func(r *reader) any
	many func(r *reader, count uint64) any
}

var numberKinds = map[Kind]numberKind{
	Uint8:   number(1, integer[uint16]), // a []uint8 would stand for a byte string
	Int8:    number(1, integer[int8]),
	Uint16:  number(2, integer[uint16]),
	Int16:   number(2, integer[int16]),
	Uint32:  number(4, integer[uint32]),
	Int32:   number(4, integer[int32]),
	Float32: number(4, func(bits uint64) float32 { return math.Float32frombits(uint32(bits)) }),
	Bool:    number(1, func(bits uint64) bool { return bits != 0 }),
	Uint64:  number(8, integer[uint64]),
	Int64:   number(8, integer[int64]),
	Float64: number(8, math.Float64frombits),
}

func integer[T int8 | int16 | int32 | int64 | uint16 | uint32 | uint64](bits uint64) T {
	return T(bits)
}

func number[T any](width int64, fromBits func(uint64) T) numberKind {
	return numberKind{
		one: func(r *reader) any { return fromBits(r.unsigned(width)) },
		many: func(r *reader, count uint64) any {
			numbers := make([]T, r.claim(count, width, "numbers"))
			for i := range numbers {
				numbers[i] = fromBits(r.unsigned(width))
			}
			return numbers
		},
	}
}

// claimValues is [reader.claim] for the values that count against [valueLimit].
func (r *reader) claimValues(count uint64, width int64, things string) int {
	n := r.claim(count, width, things)
	r.values += uint64(n)
	r.fail(valueLimit.Check(r.values))
	if r.err != nil {
		return 0
	}
	return n
}

func (r *reader) metadata(count uint64) (map[string]any, error) {
	metadata := map[string]any{}
	for range r.claimValues(count, minPairBytes, "metadata keys") {
		start := r.offset
		key := r.text(limit.NameBytes)
		if r.err != nil {
			break
		}
		value, typed := r.value(Kind(r.uint32()))
		if r.err != nil {
			return nil, fmt.Errorf("metadata %.100q: %w", key, r.err)
		}
		if earlier, isRepeated := metadata[key]; isRepeated {
			// As text, NaN equals itself, and so do integers of different widths.
			if !bytes.Equal(jsontext.Append(nil, earlier), jsontext.Append(nil, value)) {
				return nil, fault.Malformed("the metadata has the key %.100q twice, with different values", key)
			}
			continue
		}
		metadata[key] = value
		if r.keys != nil {
			r.keys = append(r.keys, Key{Name: key, Type: typed, Start: start, End: r.offset})
		}
	}
	return metadata, r.err
}

func (r *reader) value(kind Kind) (any, Type) {
	switch kind {
	case String:
		return r.text(limit.HeaderBytes), Type{Kind: kind}
	case Array:
		elements := Kind(r.uint32())
		return r.array(elements, 1), Type{Kind: elements, IsArray: true}
	}
	if numbers, known := r.numberKind(kind); known {
		return numbers.one(r), Type{Kind: kind}
	}
	return nil, Type{}
}

func (r *reader) array(kind Kind, depth uint64) any {
	r.fail(limit.Nesting.Check(depth))
	count := r.uint64()
	switch kind {
	case String:
		n := r.claimValues(count, minStringBytes, "strings")
		texts := make([]string, 0, min(n, maxPreallocated))
		for len(texts) < n && r.err == nil {
			texts = append(texts, r.text(limit.HeaderBytes))
		}
		return texts
	case Array:
		arrays := []any{}
		n := r.claimValues(count, minArrayBytes, "arrays")
		for len(arrays) < n && r.err == nil {
			arrays = append(arrays, r.array(Kind(r.uint32()), depth+1))
		}
		return arrays
	}
	if numbers, known := r.numberKind(kind); known {
		return numbers.many(r, count)
	}
	return nil
}

func (r *reader) numberKind(kind Kind) (numberKind, bool) {
	numbers, known := numberKinds[kind]
	if !known {
		r.fail(fault.Malformed("unknown value type %d before byte %d", kind, r.offset))
	}
	return numbers, known
}

// setting returns the whole number under key, of any width, or fallback if the key is absent.
func setting(metadata map[string]any, key string, fallback int64) (int64, error) {
	switch value := reflect.ValueOf(metadata[key]); {
	case !value.IsValid():
		return fallback, nil
	case value.CanUint() && value.Uint() <= math.MaxUint32:
		return int64(value.Uint()), nil
	case value.CanInt() && uint64(value.Int()) <= math.MaxUint32:
		return value.Int(), nil
	}
	return 0, fault.Malformed("%s is not a whole number from 0 to %d", key, uint32(math.MaxUint32))
}
