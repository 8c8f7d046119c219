package zt

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/names"
)

type root struct {
	Version    string `cbor:"version"`
	Attributes item   `cbor:"attributes"`
	Tensors    item   `cbor:"tensors"` // 1.0
	Objects    item   `cbor:"objects"` // 1.1 and later
}

type object struct {
	DType      string `cbor:"dtype"` // 1.0
	Shape      item   `cbor:"shape"`
	Format     string `cbor:"format"`
	Attributes item   `cbor:"attributes"`
	Components item   `cbor:"components"`
}

// The components that have a meaning.
const (
	partData         = "data"
	partValues       = "values"
	partPackedWeight = "packed_weight"
	partIndices      = "indices"
	partIndptr       = "indptr"
	partCoords       = "coords"
)

// parseV1 reads versions 1.0 to 1.2. It decides between them by the manifest's keys, because appending to a file keeps
// its old version string.
func parseV1(file tensor.File) (*tensor.Model, error) {
	end := file.Size()
	last, err := readAt(file, end-wordSize, wordSize)
	if err != nil {
		return nil, err
	}
	sealed := string(last) == magic1
	if sealed {
		end -= wordSize
	}
	manifest, start, err := readManifest(file, end, majorMap, sealed)
	if err != nil {
		return nil, err
	}
	var top root
	_, err = manifest.decode(&top)
	if !sealed && top.Tensors.absent() {
		return nil, fault.Truncated("it ends with neither the closing %q nor a zTensor 1.0 manifest", magic1)
	}
	if err != nil {
		return nil, fmt.Errorf("manifest: %w", err)
	}
	objects := top.Objects
	if objects.absent() {
		objects = top.Tensors
	}
	if objects.absent() || objects.major() != majorMap {
		return nil, fault.Malformed("the manifest has no map of objects")
	}

	p := parser{file: file, dataEnd: start}
	metadata, err := p.attributes.read(top.Attributes)
	if err != nil {
		return nil, err
	}
	if err := p.reserve(objects); err != nil {
		return nil, err
	}
	var o object
	err = objects.eachNamed(func(name string, value item) (item, error) {
		o = object{}
		rest, err := value.decode(&o)
		if err == nil {
			err = p.addObject(name, &o)
		}
		return rest, inTensor(name, err)
	})
	if err != nil {
		return nil, err
	}
	return &tensor.Model{
		Format: "zt", Version: top.Version, Metadata: metadata, Tensors: p.tensors, Rules: dataRules{}.check,
	}, nil
}

func (p *parser) addObject(name string, o *object) (err error) {
	t := tensor.Tensor{Name: name, Layout: cmp.Or(o.Format, tensor.Dense)}
	if t.Shape, err = parseShape(o.Shape); err != nil {
		return err
	}
	if t.Attributes, err = p.attributes.read(o.Attributes); err != nil {
		return err
	}
	if t.Parts, err = p.components(o, &t); err != nil {
		return err
	}
	if t.Layout == tensor.Dense {
		return p.addDense(t, o)
	}
	if len(t.Parts) == 0 {
		t.Parts = []tensor.Part{missingData(o, tensor.Shape{0})}
	}
	t.DType = cmp.Or(find(&t, partValues), find(&t, partPackedWeight), find(&t, partData), &t.Parts[0]).DType
	relateSparseParts(&t)
	return p.add(t)
}

// components returns an object's parts, sorted by name.
func (p *parser) components(o *object, t *tensor.Tensor) ([]tensor.Part, error) {
	if o.Components.absent() {
		return nil, nil
	}
	var parts []tensor.Part
	err := o.Components.eachNamed(func(name string, value item) (item, error) {
		c := &p.component
		*c = component{}
		rest, err := value.decode(c)
		if err != nil {
			return nil, err
		}
		c.DType = cmp.Or(c.DType, impliedDType(o, name))
		part, err := p.part(c, impliedShape(t, name))
		part.Name = name
		parts = append(parts, part)
		return rest, err
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(parts, func(a, b tensor.Part) int { return strings.Compare(a.Name, b.Name) })
	for i := 1; i < len(parts); i++ {
		if parts[i].Name == parts[i-1].Name {
			return nil, fault.Malformed("it has two components named %.200q", parts[i].Name)
		}
	}
	return parts, nil
}

// impliedDType returns the dtype of a component in 1.0, where only the object has one.
func impliedDType(o *object, name string) string {
	switch {
	case o.DType == "" || name == partData || name == partValues:
		return o.DType
	case name == partIndices || name == partIndptr || name == partCoords:
		return "uint64"
	}
	return "uint8"
}

// impliedShape returns a component's shape where the tensor's own gives it, or else nil.
func impliedShape(t *tensor.Tensor, name string) tensor.Shape {
	switch {
	case t.Layout == tensor.Dense && name == partData:
		return t.Shape
	case t.Layout == tensor.SparseCSR && name == partIndptr && len(t.Shape) == 2 && t.Shape[0] < math.MaxInt64:
		return tensor.Shape{t.Shape[0] + 1}
	}
	return nil
}

// addDense adds a dense object. A dense tensor has one part, so any further
// component becomes a tensor of its own, named OBJECT/COMPONENT.
func (p *parser) addDense(t tensor.Tensor, o *object) error {
	if find(&t, partData) == nil {
		t.Parts = append(t.Parts, missingData(o, t.Shape))
	}
	for i := range t.Parts {
		part, single := &t.Parts[i], t
		if part.Name != partData {
			if err := limit.NameBytes.Check(uint64(len(t.Name))); err != nil {
				return err
			}
			single.Name, single.Attributes = t.Name+"/"+part.Name, nil
		}
		part.Name = ""
		single.DType = part.DType
		single.Shape = part.Shape
		single.Parts = t.Parts[i : i+1 : i+1]
		if err := p.add(single); err != nil {
			return err
		}
	}
	return nil
}

func missingData(o *object, shape tensor.Shape) tensor.Part {
	dtype, _ := elementType(o.DType, "")
	part := tensor.Part{
		Name: partData, DType: dtype, Shape: shape, Err: fault.Malformed("it has no %q component", partData),
	}
	reconcileSize(&part)
	return part
}

func find(t *tensor.Tensor, name string) *tensor.Part {
	if i := names.Part(t, name); i >= 0 {
		return &t.Parts[i]
	}
	return nil
}
