package onnx

import (
	"cmp"
	"maps"
)

// OperatorSetIdProto, ValueInfoProto, and TypeProto with the messages inside it.
const (
	opsetDomain  = 1<<3 | delimited
	opsetVersion = 2<<3 | varint

	valueName = 1<<3 | delimited
	valueType = 2<<3 | delimited

	kindTensor   = 1<<3 | delimited
	kindSequence = 4<<3 | delimited
	kindMap      = 5<<3 | delimited
	kindSparse   = 8<<3 | delimited
	kindOptional = 9<<3 | delimited

	arrayElement   = 1<<3 | varint
	arrayShape     = 2<<3 | delimited
	wrapperElement = 1<<3 | delimited
	mapKey         = 1<<3 | varint
	mapValue       = 2<<3 | delimited
	shapeDim       = 1<<3 | delimited
	dimValue       = 1<<3 | varint
	dimParam       = 2<<3 | delimited
)

var textKeys = map[uint64]string{
	modelProducerName: "producer_name", modelProducerVersion: "producer_version",
	modelDomain: "domain", modelDocString: "doc_string",
}

type metadata struct {
	own, opsets, properties map[string]any
	inputs, outputs         []any
}

func newMetadata() *metadata {
	return &metadata{
		own: map[string]any{}, opsets: map[string]any{}, properties: map[string]any{},
		inputs: []any{}, outputs: []any{},
	}
}

func (m *metadata) set(key, text string) {
	if text != "" {
		m.own[key] = text
	}
}

// flatten returns all metadata in one map. The model's metadata_props keep their keys. If one of the model's own fields
// has the same name, the field gets the prefix "onnx.".
func (m *metadata) flatten() map[string]any {
	m.own["opsets"], m.own["inputs"], m.own["outputs"] = m.opsets, m.inputs, m.outputs
	all := maps.Clone(m.properties)
	for key, value := range m.own {
		for all[key] != nil {
			key = "onnx." + key
		}
		all[key] = value
	}
	return all
}

// describe records a field of ModelProto in about, if it is metadata.
func (p *parser) describe(f field, about *metadata) {
	switch f.key {
	case modelProducerName, modelProducerVersion, modelDomain, modelDocString:
		about.set(textKeys[f.key], p.text(f))
	case modelVersion:
		about.own["model_version"] = int64(f.number)
	case modelProperty:
		key, value := p.stringPair(f.span)
		about.properties[key] = value
	case modelOpset:
		domain, version := "", int64(0)
		for f := range p.fields(f.span) {
			switch f.key {
			case opsetDomain:
				domain = p.name(f)
			case opsetVersion:
				version = int64(f.number)
			}
		}
		about.opsets[cmp.Or(domain, defaultDomain)] = version
	}
}

func (p *parser) object() map[string]any {
	p.charge(mapCost)
	return map[string]any{}
}

func (p *parser) valueInfo(s span) (name string, info map[string]any) {
	info = p.object()
	for f := range p.fields(s) {
		switch f.key {
		case valueName:
			name = p.name(f)
		case valueType:
			info = p.typeProto(f.span)
		}
	}
	info["name"] = name
	return name, info
}

func (p *parser) typeProto(s span) map[string]any {
	defer p.descend()()
	info := p.object()
	for f := range p.fields(s) {
		switch f.key {
		case kindTensor:
			info = p.arrayType(f.span)
		case kindSparse:
			info["sparse"] = p.arrayType(f.span)
		case kindSequence:
			info["sequence"] = p.wrappedType(f.span)
		case kindOptional:
			info["optional"] = p.wrappedType(f.span)
		case kindMap:
			info["map"] = p.mapType(f.span)
		}
	}
	return info
}

func (p *parser) arrayType(s span) map[string]any {
	info := p.object()
	for f := range p.fields(s) {
		switch f.key {
		case arrayElement:
			info["dtype"] = typeOf(int32(f.number)).dtype.String()
		case arrayShape:
			shape := []any{}
			for f := range p.fields(f.span) {
				if f.key == shapeDim {
					shape = append(shape, p.dimension(f.span))
				}
			}
			info["shape"] = shape
		}
	}
	return info
}

// dimension returns a number, a name, or nil for a size that is left open.
func (p *parser) dimension(s span) (size any) {
	p.charge(stringCost)
	for f := range p.fields(s) {
		switch f.key {
		case dimValue:
			size = int64(f.number)
		case dimParam:
			size = p.name(f)
		}
	}
	return size
}

func (p *parser) wrappedType(s span) (element any) {
	for f := range p.fields(s) {
		if f.key == wrapperElement {
			element = p.typeProto(f.span)
		}
	}
	return element
}

func (p *parser) mapType(s span) map[string]any {
	info := p.object()
	for f := range p.fields(s) {
		switch f.key {
		case mapKey:
			info["key"] = typeOf(int32(f.number)).dtype.String()
		case mapValue:
			info["value"] = p.typeProto(f.span)
		}
	}
	return info
}
