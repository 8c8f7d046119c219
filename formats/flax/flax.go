// Package flax reads what flax.serialization writes: one MessagePack value, with arrays as extensions.
package flax

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/parse/npy"
)

// Resembles reports whether a file decodes as far as its first array. The format has no magic number, and many other
// files are valid MessagePack.
func Resembles(_ []byte, file tensor.File) bool {
	const maxProbeBytes = 1 << 20
	d := newDecoder(file, min(file.Size(), maxProbeBytes))
	d.stopIfFlax = true
	_, _ = d.value(0) // Parse reports any error
	return d.isFlax
}

// Parse describes a file that holds all of its arrays.
func Parse(file tensor.File) (*tensor.Model, error) {
	model, elsewhere, err := ParseTree(file)
	if err == nil && len(elsewhere) > 0 {
		return nil, fault.Unsupported("this is only the tree of an Orbax checkpoint, "+
			"whose array %.100q lies beside it; give its folder", elsewhere[0].Name)
	}
	return model, err
}

// A Leaf is a path in a tree, and the name under which its value is stored.
type Leaf struct {
	Keys []string
	Name string
}

// ParseTree is Parse for a file that may have a [Placeholder] for some leaves. It returns those too.
func ParseTree(file tensor.File) (*tensor.Model, []Leaf, error) {
	root, err := newDecoder(file, file.Size()).all()
	if err != nil {
		return nil, nil, err
	}
	w := &walker{file: file}
	metadata := AsDict(w.walk(root, make([]string, 0, limit.Nesting.Max+1)))
	slices.SortStableFunc(w.tensors, func(a, b tensor.Tensor) int { return cmp.Compare(start(&a), start(&b)) })
	return &tensor.Model{Format: "flax", Metadata: metadata, Tensors: w.tensors}, w.elsewhere, w.err
}

// AsDict returns a dict as it is, a list's items under their positions, and for any other value an empty dict.
func AsDict(value any) map[string]any {
	if dict, isDict := value.(map[string]any); isDict {
		return dict
	}
	list, _ := value.([]any)
	dict := map[string]any{}
	for i, item := range list {
		if item != nil {
			dict[strconv.Itoa(i)] = item
		}
	}
	return dict
}

// start returns the file offset of a tensor's first stored byte.
func start(t *tensor.Tensor) int64 {
	if first := t.Parts[0].FirstExtent(); first != nil {
		return first.Offset
	}
	return 0
}

// A key is repeated in the name of every array beneath it, so the names can be far larger than the file.
var maxNameBytes = limit.Limit{Max: 1 << 28, Unit: "bytes of names"}

type walker struct {
	file      tensor.File
	tensors   []tensor.Tensor
	elsewhere []Leaf
	nameBytes uint64
	err       error
}

// walk takes the arrays out of a value, and returns what is left of it, or omitted.
func (w *walker) walk(value any, keys []string) any {
	if w.err != nil {
		return omitted{}
	}
	switch value := value.(type) {
	case *storedArray:
		w.add(keys, value.shape, value)
		return omitted{}
	case string:
		if name, is := Placeholder(value); is {
			w.name(keys)
			w.elsewhere = append(w.elsewhere, Leaf{slices.Clone(keys), name})
			return omitted{}
		}
	case []any:
		hasMetadata := len(value) == 0
		for i := range value {
			value[i] = w.walk(value[i], append(keys, strconv.Itoa(i)))
			if isOmitted(value[i]) {
				value[i] = nil
			} else {
				hasMetadata = true
			}
		}
		if !hasMetadata {
			return omitted{}
		}
	case map[string]any:
		return w.walkDict(value, keys)
	}
	return value
}

func isOmitted(value any) bool {
	_, is := value.(omitted)
	return is
}

func (w *walker) walkDict(dict map[string]any, keys []string) any {
	if _, isChunked := dict[chunkedMark]; isChunked {
		w.addChunked(keys, dict)
		return omitted{}
	} else if dict["driver"] == "zarr" && dict["kvstore"] != nil {
		w.err = fault.Unsupported("%.100q is a TensorStore spec in place of an array, as T5X writes, which is not read",
			w.name(keys))
	} else if len(dict) == 0 {
		return dict
	}
	for _, key := range slices.Sorted(maps.Keys(dict)) {
		dict[key] = w.walk(dict[key], append(keys, key))
		if isOmitted(dict[key]) {
			delete(dict, key)
		}
	}
	if len(dict) == 0 {
		return omitted{}
	}
	return dict
}

func (w *walker) name(keys []string) string {
	name := strings.Join(keys, ".")
	if len(keys) == 0 {
		name = strings.TrimSuffix(path.Base(w.file.Name()), path.Ext(w.file.Name()))
	}
	w.nameBytes += uint64(len(name))
	w.err = cmp.Or(w.err, maxNameBytes.Check(w.nameBytes))
	return name
}

// An array of over a GiB is saved flat, in chunks, in a dict with this key.
const chunkedMark = "__msgpack_chunked_array__"

func (w *walker) addChunked(keys []string, dict map[string]any) {
	sides, hasShape := inOrder[any](dict["shape"])
	chunks, hasChunks := inOrder[*storedArray](dict["chunks"])
	shape := make(tensor.Shape, len(sides))
	for axis, side := range sides {
		switch side := side.(type) {
		case int64:
			shape[axis] = side
		case uint64:
			shape[axis] = int64(side)
		default:
			hasShape = false
		}
	}
	if _, valid := shape.Elements(); !valid || !hasShape || !hasChunks || len(chunks) == 0 {
		w.err = fault.Malformed("the chunked array %.100q lacks its shape or a chunk", w.name(keys))
		return
	}
	w.add(keys, shape, chunks...)
}

// inOrder returns the values of a dict whose keys count from "0".
func inOrder[T any](value any) (items []T, ok bool) {
	dict, ok := value.(map[string]any)
	items = make([]T, len(dict))
	for i := 0; ok && i < len(items); i++ {
		items[i], ok = dict[strconv.Itoa(i)].(T)
	}
	return items, ok
}

// add adds the array whose bytes are the concatenation of the chunks.
func (w *walker) add(keys []string, shape tensor.Shape, chunks ...*storedArray) {
	kind, hasWidth := npy.ParseName(chunks[0].dtype)
	parts, ends := make([]tensor.Part, len(chunks)), make([]int64, len(chunks))
	var length int64
	var err error
	for i, chunk := range chunks {
		length += chunk.length
		parts[i] = tensor.Part{
			DType: tensor.Uint8, Size: chunk.length,
			File: w.file, Offset: chunk.offset, Length: chunk.length,
		}
		ends[i] = length
		if size, fits := kind.Size(chunk.shape); chunk.dtype != chunks[0].dtype {
			err = fault.Malformed("its chunks are of two types, %.40q and %.40q", chunks[0].dtype, chunk.dtype)
		} else if hasWidth && (!fits || size != chunk.length) {
			err = fault.Malformed("%d bytes are not %s %v", chunk.length, kind.DType, chunk.shape)
		}
	}
	if size, fits := kind.Size(shape); err == nil && hasWidth && (!fits || size != length) {
		err = fault.Malformed("its chunks have %d bytes, which are not %s %v", length, kind.DType, shape)
	}
	part, pack := parts[0], kind.Pack(length)
	switch {
	case err != nil:
		part.Err = err
	case len(parts) > 1:
		whole := array.Concat(ends, func(i int) *array.Array { return array.Of(&parts[i]) })
		if pack != nil {
			whole = array.Decoded(whole, pack)
		}
		part = array.Retyped(whole, kind.DType, shape).Part()
	case pack != nil:
		part.Steps, part.Size = []tensor.Step{pack}, pack.Size()
	}
	part.DType, part.Shape = kind.DType, shape
	w.tensors = append(w.tensors, tensor.Tensor{
		Name: w.name(keys), DType: kind.DType, Shape: shape, Layout: tensor.Dense, Parts: []tensor.Part{part},
	})
}
