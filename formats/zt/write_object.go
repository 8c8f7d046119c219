package zt

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/fxamacker/cbor/v2"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/write/payload"
)

// An objectToWrite is a checked object, in the form that the manifest records.
type objectToWrite struct {
	layout     string
	shape      tensor.Shape
	attributes cbor.RawMessage
	parts      []partToWrite // sorted by name
}

type partToWrite struct {
	name string
	encodedType
	blob *blobToWrite
}

func (w *Writer) plan(name string, o *Object) (*objectToWrite, error) {
	if _, valid := o.Shape.Elements(); !valid {
		return nil, fmt.Errorf("%w: the shape %v is negative or overflows", fs.ErrInvalid, o.Shape)
	}
	if len(o.Parts) == 0 {
		return nil, fmt.Errorf("%w: it has no parts", fs.ErrInvalid)
	}
	o.Layout = cmp.Or(o.Layout, tensor.Dense)
	if err := cmp.Or(limit.Rank.Check(uint64(len(o.Shape))), checkText(o.Layout)); err != nil {
		return nil, err
	}
	if w.v2 {
		setLayoutNameV2(o)
	}
	planned := &objectToWrite{layout: o.Layout, shape: append(tensor.Shape{}, o.Shape...)}
	asRead := tensor.Tensor{Layout: o.Layout, Shape: planned.shape}
	for _, partName := range slices.Sorted(maps.Keys(o.Parts)) {
		data := o.Parts[partName]
		encoded, err := w.encodePartType(o.Layout, partName, &data)
		if err != nil {
			if o.Layout != tensor.Dense {
				err = fmt.Errorf("part %.80q: %w", partName, err)
			}
			return nil, err
		}
		blob := &blobToWrite{owner: name, data: data}
		planned.parts = append(planned.parts, partToWrite{name: partName, encodedType: encoded, blob: blob})
		part := tensor.Part{Name: partName, DType: encoded.dtype, Size: data.Size}
		part.Shape = vectorShape(&part)
		asRead.Parts = append(asRead.Parts, part)
	}
	var err error
	if planned.attributes, err = w.encodeAttributes(o.Attributes); err != nil {
		return nil, err
	}
	if asRead.Attributes, err = new(attributeReader).read(item(planned.attributes)); err != nil {
		return nil, err
	}
	if err := w.checkLayout(&asRead); err != nil {
		return nil, fmt.Errorf("%w: layout %.80q: %s", fs.ErrInvalid, o.Layout, err.Error())
	}
	return planned, w.tie(planned, o.TiedTo)
}

// setLayoutNameV2 gives a layout its registered name. A dense tensor of GGUF blocks has a layout of its own.
func setLayoutNameV2(o *Object) {
	const elementsKey, bytesKey = "elems_per_block", "block_bytes"
	if o.Layout != tensor.Dense {
		if layouts[o.Layout] != nil {
			o.Layout = "zt." + o.Layout + "/1"
		}
		return
	}
	data, found := o.Parts[partData]
	block, known := data.DType.Block()
	elements, _ := o.Shape.Elements()
	switch {
	case isGGUFBlock(block) && elements%block.Elements == 0:
		attributes := map[string]any{elementsKey: block.Elements, bytesKey: block.Bytes}
		maps.Copy(attributes, o.Attributes)
		o.Attributes = attributes
	case !found || known || o.Attributes[elementsKey] == nil || o.Attributes[bytesKey] == nil:
		return
	}
	o.Layout = "gguf." + data.DType.String() + "/1"
}

func isGGUFBlock(block tensor.Block) bool { return block.Elements >= 32 }

func (w *Writer) encodePartType(layout, name string, data *tensor.Array) (encodedType, error) {
	if err := cmp.Or(payload.Check(data), w.checkName(name), checkText(layout+data.DType.String())); err != nil {
		return encodedType{}, err
	}
	if w.v2 && layout == "gguf."+data.DType.String()+"/1" {
		return encodeType(tensor.Uint8, w.v2)
	}
	return encodeType(data.DType, w.v2)
}

// checkLayout checks a tensor, whose parts are still vectors, against the parser's rules.
func (w *Writer) checkLayout(t *tensor.Tensor) (err error) {
	switch {
	case w.v2:
		err = applyLayout(t, t.Layout)
	case t.Layout == tensor.Dense:
		err = shapeDense(t)
	case t.Layout == tensor.SparseCSR || t.Layout == tensor.SparseCOO:
		err = shapeSparseV1(t)
	case t.Layout == "quantized_group" && (find(t, partPackedWeight) == nil || find(t, partScales) == nil):
		err = fmt.Errorf("it needs the parts %q and %q", partPackedWeight, partScales)
	}
	if err != nil {
		return err
	}
	for i := range t.Parts {
		reconcileSize(&t.Parts[i])
	}
	return t.Err()
}

// shapeSparseV1 applies version 2's rules for sparse tensors, except that indices may have any integer type.
func shapeSparseV1(t *tensor.Tensor) error {
	for i := range t.Parts {
		part := &t.Parts[i]
		if part.Name == partValues {
			continue
		}
		if !strings.HasPrefix(strings.TrimPrefix(string(part.DType), "u"), "int") || shortNames[part.DType] == "" {
			return errors.New("its indices must be integers")
		}
		part.DType, part.Size = tensor.Uint64, part.Shape[0]*indexWidth
	}
	if err := layouts[t.Layout](t); err != nil {
		return err
	}
	if values := find(t, partValues); countable(values) && values.Shape[0] != vectorShape(values)[0] {
		return errors.New("in version 1.2, packed values must fill their last byte")
	}
	return nil
}

func (w *Writer) tie(o *objectToWrite, name string) error {
	if name == "" {
		return nil
	}
	earlier := w.objects[name]
	if earlier == nil {
		return fmt.Errorf("%w: it is tied to %.100q, which has not been added", fs.ErrInvalid, name)
	}
	alike := func(a, b partToWrite) bool { return a.name == b.name && a.blob.data.Size == b.blob.data.Size }
	if !slices.EqualFunc(o.parts, earlier.parts, alike) {
		return fmt.Errorf("%w: it is tied to %.100q, whose parts have other names or sizes", fs.ErrInvalid, name)
	}
	for i := range o.parts {
		o.parts[i].blob = earlier.parts[i].blob
	}
	return nil
}

// checkName checks the name of an object, a part or an attribute.
func (w *Writer) checkName(name string) error {
	if w.v2 && !validNameV2(name) {
		return fault.Unsupported(".zt 2 does not allow a name that is empty, over %d bytes or holds NUL",
			maxNameBytesV2)
	}
	return cmp.Or(checkText(name), limit.NameBytes.Check(uint64(len(name))))
}
