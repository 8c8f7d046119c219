package zt

import (
	"cmp"
	"strings"

	"tensorfs/internal/fault"
)

var majorNames = [...]string{
	majorUnsigned: "an unsigned integer", majorText: "text", majorArray: "an array", majorMap: "a map",
}

// A record reads the known keys of a map in a version 2 manifest. It keeps the first error, and returns zero values for
// keys that are missing or wrong.
type record struct {
	pairs item
	count uint64
	err   error
}

func newRecord(it item) record {
	if it.major() != majorMap {
		return record{err: fault.Malformed("expected a CBOR map")}
	}
	count, _, pairs := it.head()
	return record{pairs: pairs, count: count}
}

func (r *record) fail(format string, args ...any) {
	r.err = cmp.Or(r.err, fault.Malformed(format, args...))
}

// optional returns the value of a key, or nil. Null is a value like any other.
func (r *record) optional(key string, major byte) item {
	at := r.pairs
	for range r.count {
		value := at.skip()
		if at.major() == majorText && string(at.content()) == key {
			if value.major() == major {
				return value
			}
			r.fail("key %q is not %s", key, majorNames[major])
			return nil
		}
		at = value.skip()
	}
	return nil
}

func (r *record) required(key string, major byte) item {
	value := r.optional(key, major)
	if value == nil {
		r.fail("key %q is missing", key)
	}
	return value
}

// skip returns what follows an item of deterministic CBOR.
func (it item) skip() item {
	for pending := uint64(1); pending > 0; pending-- {
		argument, _, rest := it.head()
		switch it.major() {
		case majorBytes, majorText:
			rest = rest[argument:]
		case majorArray:
			pending += argument
		case majorMap:
			pending += 2 * argument
		}
		it = rest
	}
	return it
}

// content returns the bytes of a string of definite length.
func (it item) content() []byte {
	if it == nil {
		return nil
	}
	length, _, rest := it.head()
	return rest[:length]
}

func (it item) text() string { return intern(it.content()) }

func (it item) unsigned() uint64 {
	if it == nil {
		return 0
	}
	value, _, _ := it.head()
	return value
}

const maxNameBytesV2 = 1024

func validNameV2(name string) bool {
	return name != "" && len(name) <= maxNameBytesV2 && !strings.ContainsRune(name, 0)
}

// eachMember visits a map of objects, parts, shards or attributes, and checks that each key is a valid name.
func (it item) eachMember(what string, visit func(name string, value item) error) error {
	if it == nil {
		return nil
	}
	return it.eachNamed(func(name string, value item) (item, error) {
		if !validNameV2(name) {
			return nil, fault.Malformed("the %s name %.80q is empty, over %d bytes or holds NUL",
				what, name, maxNameBytesV2)
		}
		return value.skip(), visit(name, value)
	})
}
