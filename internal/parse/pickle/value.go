// Package pickle reads a Python pickle, of protocols 0 to 5, as inert data.
//
// Nothing is imported or called: where Python would create an object, the result has an [Object] that records the call.
// Values may be shared and may contain themselves, so code that walks them must limit the walk.
package pickle

// Value is nil, a bool, an int64, a *big.Int, a float64, a pointer to one of
// this package's types, or what [Options.Persistent] returned.
type Value = any

// MaxString is the length of the longest string that is read into memory.
const MaxString = 1 << 16

// String is text or bytes, with its byte range in the pickle.
type String struct {
	Value          string // empty if Length is over MaxString
	Offset, Length int64
	Kind           StringKind
	Escaped        bool // the stored bytes have backslash escapes; see [ReadEscaped]
}

// StringKind tells Python's string types apart.
type StringKind uint8

// The kinds of string.
const (
	Text    StringKind = iota // stored as UTF-8
	Bytes                     // bytes or a bytearray
	Python2                   // a str of Python 2, which may be either
)

// Tuple never changes once made, so no cycle runs through tuples alone.
type Tuple struct{ Items []Value }

// List is a list or a set.
type List struct{ Items []Value }

// Dict holds alternating keys and values, in the order in which they were set.
type Dict struct{ Pairs []Value }

// Global is the dotted name of a class, a function or a constant.
type Global struct{ Name string }

// Object stands for the result of calling Class.
type Object struct {
	Class Value
	Args  []Value // keyword arguments are a last *Dict
	State Value
	// Items and Pairs were added to it, as to a list and to a dict.
	Items, Pairs []Value
	// Seen is for the caller to mark visited objects, and so find those of [Decoder.Objects] that its walk missed.
	Seen bool
}

// Name returns the name of a [Global], or "" for any other value.
func Name(v Value) string {
	if global, ok := v.(*Global); ok {
		return global.Name
	}
	return ""
}

// Str returns what a [String] holds, or "" for any other value.
func Str(v Value) string {
	if s, ok := v.(*String); ok {
		return s.Value
	}
	return ""
}

// Items returns the items of a [Tuple] or a [List], and reports whether v is one.
func Items(v Value) ([]Value, bool) {
	switch v := v.(type) {
	case *Tuple:
		return v.Items, true
	case *List:
		return v.Items, true
	}
	return nil, false
}
