package gguf

// Kind is the number that a file gives a type of metadata.
type Kind uint32

// The kinds.
const (
	Uint8 Kind = iota
	Int8
	Uint16
	Int16
	Uint32
	Int32
	Float32
	Bool
	String
	Array
	Uint64
	Int64
	Float64
)

var kindNames = [...]string{
	"uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "bool", "string", "array",
	"uint64", "int64", "float64",
}

func (k Kind) String() string { return kindNames[k] }

// Type is the type of a key's value: a single value of Kind, or an array of them.
type Type struct {
	Kind    Kind
	IsArray bool
}

func (t Type) String() string {
	if t.IsArray {
		return "array of " + t.Kind.String()
	}
	return t.Kind.String()
}
