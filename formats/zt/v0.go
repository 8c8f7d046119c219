package zt

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/fault"
)

// A recordV0 is one tensor of a 0.1 manifest.
type recordV0 struct {
	name               *string
	layout, endianness string
	shape              item
	blob               component
	custom             item // the other keys, as a CBOR map that lacks its final break
}

func parseV0(file tensor.File) (*tensor.Model, error) {
	model := &tensor.Model{Format: "zt", Version: "0.1", Rules: dataRules{}.check}
	if file.Size() == 2*wordSize {
		// A manifest of no bytes is 0.1's second way to hold no tensors.
		length, err := readAt(file, wordSize, wordSize)
		if err != nil {
			return nil, err
		}
		if binary.LittleEndian.Uint64(length) == 0 {
			return model, nil
		}
	}
	manifest, start, err := readManifest(file, file.Size(), majorArray, false)
	if err != nil {
		return nil, err
	}
	p := parser{file: file, dataEnd: start}
	if err := p.reserve(manifest); err != nil {
		return nil, err
	}
	var e recordV0
	_, err = manifest.each(majorArray, func(at item) (item, error) {
		rest, err := e.read(at)
		if err != nil {
			return nil, fmt.Errorf("entry %d of the manifest: %w", len(p.tensors), err)
		}
		return rest, inTensor(*e.name, p.addRecordV0(&e))
	})
	if err != nil {
		return nil, err
	}
	if len(p.tensors) == 0 && start > wordSize {
		// Tensor data can end in the nine bytes of an empty manifest.
		return nil, errNoManifest
	}
	model.Tensors = p.tensors
	return model, nil
}

// field returns where the value of a key belongs, or nil for a custom key.
func (e *recordV0) field(key string) any {
	switch key {
	case "name":
		return &e.name
	case "shape":
		return &e.shape
	case "layout":
		return &e.layout
	case "data_endianness":
		return &e.endianness
	case "dtype":
		return &e.blob.DType
	case "offset":
		return &e.blob.Offset
	case "size":
		return &e.blob.Length
	case "encoding":
		return &e.blob.Encoding
	case "checksum":
		return &e.blob.Digest
	}
	return nil
}

func (e *recordV0) read(it item) (item, error) {
	*e = recordV0{}
	seen := make([]string, 0, 9)
	var key string
	var skipped item
	rest, err := it.each(majorMap, func(at item) (item, error) {
		var target any = &skipped
		key = ""
		if at.major() == majorText {
			target = &key
		}
		value, err := at.decode(target)
		if err != nil {
			return nil, err
		}
		if field := e.field(key); field != nil {
			if slices.Contains(seen, key) {
				return nil, fault.Malformed("duplicate key %q", key)
			}
			seen = append(seen, key)
			rest, err := value.decode(field)
			if err != nil {
				return nil, fmt.Errorf("key %q: %w", key, err)
			}
			return rest, nil
		}
		rest, err := value.decode(&skipped)
		if e.custom == nil {
			e.custom = item{indefiniteMapByte}
		}
		e.custom = append(e.custom, at[:len(at)-len(rest)]...)
		return rest, err
	})
	if err == nil && e.name == nil {
		err = fault.Malformed("it has no name")
	}
	return rest, err
}

func (p *parser) addRecordV0(e *recordV0) (err error) {
	t := tensor.Tensor{Name: *e.name, Layout: cmp.Or(e.layout, tensor.Dense)}
	if t.Shape, err = parseShape(e.shape); err != nil {
		return err
	}
	if e.custom != nil {
		if t.Attributes, err = p.attributes.read(append(e.custom, breakByte)); err != nil {
			return err
		}
	}
	if t.Layout == tensor.Dense {
		part, err := p.part(&e.blob, t.Shape)
		if err != nil {
			return err
		}
		e.makeLittleEndian(&part)
		t.DType, t.Parts = part.DType, []tensor.Part{part}
		return p.add(t)
	}

	// The blob mixes indices and values, so on its own it is only bytes.
	t.DType, _ = elementType(e.blob.DType, "")
	e.blob.DType = "uint8"
	blob, err := p.part(&e.blob, nil)
	if err != nil {
		return err
	}
	_, known := t.DType.Block()
	if !e.littleEndian() {
		blob.Err = cmp.Or(blob.Err, fault.Unsupported("layout %.40q in byte order %.40q", t.Layout, e.endianness))
	}
	if !known || blob.Err != nil || !splitSparseBlob(&t, &blob) {
		blob.Name = partData
		t.Parts = []tensor.Part{blob}
	}
	return p.add(t)
}

// littleEndian reports whether the blob is little-endian. The key data_endianness applies only to raw data.
func (e *recordV0) littleEndian() bool {
	return e.endianness == "" || e.endianness == "little" || e.blob.Encoding == encodingZstd
}

func (e *recordV0) makeLittleEndian(part *tensor.Part) {
	if part.Err != nil || e.littleEndian() {
		return
	}
	unit := width(part.DType)
	if part.DType == tensor.Complex64 || part.DType == tensor.Complex128 {
		unit /= 2
	}
	if _, known := part.DType.Block(); !known || e.endianness != "big" {
		part.Err = fault.Unsupported("dtype %.40q in byte order %.40q", part.DType, e.endianness)
	} else if unit > 1 {
		part.Steps = []tensor.Step{codec.Swap(part.Size, unit)}
	}
}
