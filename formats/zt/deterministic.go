package zt

import (
	"bytes"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/fxamacker/cbor/v2"
)

const maxDepthV2 = 32 // the root is at depth 0

var shortestFloats = must(cbor.CoreDetEncOptions().EncMode())

// smallestArgument gives, for each length of a CBOR head, the smallest argument that needs that length.
var smallestArgument = [...]uint64{2: 24, 3: 1 << 8, 5: 1 << 16, 9: 1 << 32}

// checkDeterministic checks that data is one item in the only encoding that version 2 allows.
func checkDeterministic(data []byte) error {
	if err := decoding.Wellformed(data); err != nil {
		return err
	}
	rest, err := item(data).deterministic(0)
	if err != nil {
		return fmt.Errorf("%w, at its byte %d", err, len(data)-len(rest))
	}
	return nil
}

// deterministic checks the item and returns what follows it. With an error, it returns the offending item.
func (it item) deterministic(depth int) (item, error) {
	argument, indefinite, rest := it.head()
	head := it[:len(it)-len(rest)]
	switch {
	case depth > maxDepthV2:
		return it, fmt.Errorf("more than %d levels of nesting", maxDepthV2)
	case indefinite:
		return it, errors.New("an indefinite length")
	case it.major() == majorTag:
		return it, errors.New("a tag")
	case it.major() == majorSimple:
		if err := checkSimple(head); err != nil {
			return it, err
		}
	case argument < smallestArgument[len(head)]:
		return it, errors.New("a number in more bytes than it needs")
	case it.major() == majorText && !utf8.Valid(rest[:argument]):
		return it, errors.New("text that is not UTF-8")
	case it.major() == majorText || it.major() == majorBytes:
		return rest[argument:], nil
	case it.major() == majorArray:
		var err error
		for i := uint64(0); i < argument && err == nil; i++ {
			rest, err = rest.deterministic(depth + 1)
		}
		return rest, err
	case it.major() == majorMap:
		return rest.deterministicPairs(argument, depth+1)
	}
	return rest, nil
}

func (it item) deterministicPairs(count uint64, depth int) (item, error) {
	var previous item
	for range count {
		value, err := it.deterministic(depth)
		if err != nil {
			return value, err
		}
		key := it[:len(it)-len(value)]
		switch bytes.Compare(key, previous) {
		case 0:
			return it, errors.New("a duplicate key")
		case -1:
			return it, errors.New("a key out of order")
		}
		if it, err = value.deterministic(depth); err != nil {
			return it, err
		}
		previous = key
	}
	return it, nil
}

func checkSimple(encoded item) error {
	const shortestFloat = 3
	if len(encoded) < shortestFloat {
		if encoded[0] < falseByte || encoded[0] > nullByte {
			return errors.New("a simple value other than false, true and null")
		}
		return nil
	}
	var value float64
	if _, err := encoded.decode(&value); err != nil {
		return err
	}
	if !bytes.Equal(must(shortestFloats.Marshal(value)), encoded) {
		return errors.New("a float that is not in its shortest form")
	}
	return nil
}
