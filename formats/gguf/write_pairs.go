package gguf

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"slices"
)

// A Pair is a key of a new file with its value: a string, a bool, a number of a fixed size, or a slice of one of
// these. The value's Go type gives its type in the file.
type Pair struct {
	Key   string
	Value any
}

// SetPair replaces the value of a key, or appends the key if it is new.
func SetPair(pairs []Pair, key string, value any) []Pair {
	i := slices.IndexFunc(pairs, func(pair Pair) bool { return pair.Key == key })
	if i < 0 {
		return append(pairs, Pair{Key: key, Value: value})
	}
	pairs[i].Value = value
	return pairs
}

// EncodePairs returns a file of version 3 that has these keys and no tensors. It can be the [Source] of a header.
func EncodePairs(pairs []Pair) ([]byte, error) {
	kinds := map[reflect.Type]Kind{}
	for kind, zero := range zeroValues {
		kinds[reflect.TypeOf(zero)] = kind
	}
	w := encoder{order: binary.LittleEndian}
	w.put([]byte(Magic), uint32(3), uint64(0), uint64(len(pairs)))
	for _, pair := range pairs {
		element := reflect.TypeOf(pair.Value)
		isArray := element != nil && element.Kind() == reflect.Slice
		if isArray {
			element = element.Elem()
		}
		kind, isKnown := kinds[element]
		if !isKnown {
			return nil, fmt.Errorf("metadata %.100q: GGUF has no type for a %T", pair.Key, pair.Value)
		}
		w.pair(pair.Key, Type{Kind: kind, IsArray: isArray}, pair.Value)
	}
	length := int64(len(w.data))
	return append(w.data, make([]byte, padded(length, defaultAlignment)-length)...), nil
}
