package hdf5

import (
	"fmt"

	"tensorfs/formats/hdf5/internal/field"
)

// attributes returns an object's attributes, or nil.
// An attribute that cannot be read gets the value {"error": reason}, so that its tensor stays readable.
func (r *reader) attributes(h header) (map[string]any, error) {
	var attributes map[string]any
	add := func(m *message) error {
		a, err := r.parseAttribute(m)
		if err != nil {
			return err
		}
		value, err := r.attributeValue(a)
		if isContentFault(err) {
			value = map[string]any{"error": err.Error()}
			err = r.spend(valueCost)
		}
		if err != nil {
			return fmt.Errorf("attribute %.100q: %w", a.name, err)
		}
		if attributes == nil {
			attributes = map[string]any{}
		}
		attributes[a.name] = value
		return nil
	}
	for i := range h {
		if h[i].kind == attributeMessage {
			if err := add(&h[i]); err != nil {
				return nil, err
			}
		}
	}
	addDense := func(heap *fractalHeap, record *field.Reader) error {
		id, flags := record.Take(8), record.Uint(1)
		if flags&sharedFlag != 0 {
			return inSharedTable("attribute")
		}
		body, err := heap.object(id)
		if err != nil {
			return err
		}
		return add(&message{kind: attributeMessage, body: body})
	}
	err := r.denseStorage(h.find(attributeInfoMessage), 2, attributeNameTree, addDense)
	return attributes, err
}

type attribute struct {
	name           string
	element, space message
	data           []byte
}

func (r *reader) parseAttribute(m *message) (*attribute, error) {
	const sharedType, sharedSpace = 1, 2
	f, version, err := r.openVersioned("attribute", m, 3)
	if err != nil {
		return nil, err
	}
	flags, nameSize, typeSize, spaceSize := f.Uint(1), f.Uint(2), f.Uint(2), f.Uint(2)
	f.SkipIf(version == 3, 1) // the name's character set
	next := f.Bytes
	if version == 1 {
		next, flags = f.Padded, 0
	}
	a := &attribute{name: field.UntilZero(next(nameSize))}
	a.element = message{kind: datatypeMessage, isShared: flags&sharedType != 0, body: next(typeSize)}
	a.space = message{kind: dataspaceMessage, isShared: flags&sharedSpace != 0, body: next(spaceSize)}
	a.data = f.Take(f.Left())
	return a, f.Err()
}

func (r *reader) attributeValue(a *attribute) (any, error) {
	element, err := r.datatype(&a.element)
	if err != nil {
		return nil, err
	}
	space, err := r.dataspace(&a.space)
	if err != nil || space.isNull {
		return nil, err
	}
	return r.array(element, space.shape, a.data, 0)
}
