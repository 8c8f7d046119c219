package convert

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/formats/zt"
	"tensorfs/internal/array/values"
	"tensorfs/internal/model"
	"tensorfs/internal/names"
)

// ztLayouts are the layouts that zTensor knows, and so can restore the shapes of their parts.
var ztLayouts = []string{tensor.Dense, tensor.SparseCSR, tensor.SparseCOO, "quantized_group", "quant_group", "mx"}

var unsigned = map[tensor.DType]tensor.DType{tensor.Int32: tensor.Uint32, tensor.Int64: tensor.Uint64}

func (j *job) planZT() ([]output, error) {
	options := j.options.ZT
	writer, err := zt.NewWriter(options)
	if err != nil {
		return nil, err
	}
	for _, key := range slices.Sorted(maps.Keys(j.metadata)) {
		if err := writer.SetMetadata(key, j.metadata[key]); err != nil {
			j.notes.add(key, "metadata left out: "+err.Error())
		}
	}
	unique := j.ztNames(options.Version == "2")
	ties := model.FindTies(j.tensors)
	for i := range j.tensors {
		t := &j.tensors[i]
		if values.IsBlank(t) {
			j.notes.add(t.Name, "left out: "+t.Err().Error())
			continue
		}
		j.noteZTLimits(t)
		before := j.ztSize
		object := j.object(t)
		if first, tied := ties.TiedTo(i); tied && len(t.Parts) == 1 && j.tensors[first].Layout == t.Layout {
			object.TiedTo = unique[first]
			j.ztSize = before
		}
		if err := j.addObject(writer, unique[i], t, object); err != nil {
			return nil, err
		}
	}
	content := func(w io.Writer) error {
		_, err := writer.WriteTo(w)
		return err
	}
	return []output{{path: j.options.Out, size: j.ztSize, content: content}}, nil
}

// noteZTLimits notes a tensor that is written as it is, though readers of that version may refuse it.
func (j *job) noteZTLimits(t *tensor.Tensor) {
	if j.options.ZT.Version != "2" {
		block, _ := t.DType.Block()
		if t.Layout == tensor.Dense && (block.Elements != 1 || values.IsComplex(t)) {
			j.notes.add(t.Name,
				"kept whole, but ztensor 1.2 cannot load packed, complex or unknown types; --zt-version 2 suits them")
		}
		return
	}
	isSparse := t.Layout == tensor.SparseCOO || t.Layout == tensor.SparseCSR
	if isSparse && !zt.HasCanonicalIndices(j.model.Header()) {
		j.notes.add(t.Name, "indices copied as they are; "+
			"version 2 forbids repeated cells and unsorted columns, which `tensorfs verify` finds")
	}
}

// ztNames returns a name for each tensor that is unique, and that the version allows.
func (j *job) ztNames(version2 bool) []string {
	const maxLength = 1024
	unique := make([]string, len(j.tensors))
	for i := range j.tensors {
		unique[i] = j.tensors[i].Name
		if version2 {
			unique[i] = cmp.Or(strings.ReplaceAll(string([]rune(unique[i])), "\x00", "%00"), "_")
			if len(unique[i]) > maxLength {
				unique[i] = strings.ToValidUTF8(unique[i][:maxLength-len("~4194304")], "")
			}
		}
	}
	unique = names.Unique(unique)
	for i, name := range unique {
		if name != j.tensors[i].Name {
			j.notes.add(j.tensors[i].Name, renamed)
		}
	}
	return unique
}

func (j *job) object(t *tensor.Tensor) zt.Object {
	object := zt.Object{Layout: t.Layout, Shape: t.Shape, Attributes: t.Attributes, Parts: map[string]tensor.Array{}}
	for i := range t.Parts {
		part := &t.Parts[i]
		name := part.Name
		if t.Layout == tensor.Dense {
			name = "data"
		}
		object.Parts[name] = j.array(t.Name, part)
	}
	return object
}

// addObject tries a tensor in zTensor's own layout, and else keeps its parts under another layout's name.
func (j *job) addObject(writer *zt.Writer, name string, t *tensor.Tensor, object zt.Object) error {
	if slices.Contains(ztLayouts, t.Layout) {
		native, retyped := withUnsignedIndices(object)
		err := writer.AddObject(name, native)
		if err == nil && retyped {
			j.notes.add(t.Name, "indices written as unsigned, with the same bytes")
		}
		if !errors.Is(err, fs.ErrInvalid) || t.Layout == tensor.Dense {
			return err
		}
		object.Layout = "foreign." + t.Layout
		j.notes.add(t.Name, fmt.Sprintf(
			"written as the layout %q, since its parts are not those of zTensor's %s", object.Layout, t.Layout))
	}
	shapes := map[string]any{}
	for name, part := range object.Parts {
		if len(part.Shape) != 1 {
			shapes[name] = []int64(part.Shape)
		}
	}
	if len(shapes) > 0 {
		object.Attributes = map[string]any{"part_shapes": shapes}
		maps.Copy(object.Attributes, t.Attributes)
		j.notes.add(t.Name, `parts written as vectors, with their shapes in the attribute "part_shapes"`)
	}
	return writer.AddObject(name, object)
}

// withUnsignedIndices gives PyTorch's sparse indices the types that zTensor asks for.
func withUnsignedIndices(object zt.Object) (_ zt.Object, retyped bool) {
	if object.Layout != tensor.SparseCSR && object.Layout != tensor.SparseCOO {
		return object, false
	}
	object.Parts = maps.Clone(object.Parts)
	for name, part := range object.Parts {
		if dtype, signed := unsigned[part.DType]; signed && name != "values" {
			part.DType = dtype
			retyped = true
			object.Parts[name] = part
		}
	}
	return object, retyped
}
