package onnx

import "tensorfs/formats/tensor"

// AttributeProto.
const (
	attributeName      = 1<<3 | delimited
	attributeFloat     = 2<<3 | fixed32
	attributeInt       = 3<<3 | varint
	attributeTensor    = 5<<3 | delimited
	attributeGraph     = 6<<3 | delimited
	attributeFloats    = 7<<3 | fixed32
	attributeInts      = 8<<3 | varint
	attributeStrings   = 9<<3 | delimited
	attributeGraphs    = 11<<3 | delimited
	attributeReference = 21<<3 | delimited
	attributeSparse    = 22<<3 | delimited
)

// attribute holds the value of a node's attribute, in case the node turns out to be a Constant.
type attribute struct {
	name                               string
	isReference                        bool // the caller of a function supplies the value
	oneFloat, oneInt, floats, integers runs
	strings                            int64
	dense, sparse                      []span // protobuf merges a message field that occurs more than once
}

// attribute reads an AttributeProto, and the subgraphs in it.
func (p *parser) attribute(s span, in *scope) *attribute {
	var a attribute
	var single *scope
	for f := range p.fields(s) {
		switch {
		case f.key == attributeName:
			a.name = p.name(f)
		case f.key == attributeReference:
			a.isReference = f.size() > 0
		case f.key == attributeFloat:
			a.oneFloat = runs{}
			a.oneFloat.add(f, s)
		case f.key == attributeInt:
			a.oneInt = runs{}
			a.oneInt.add(f, s)
		case f.holds(attributeFloats):
			a.floats.add(f, s)
		case f.holds(attributeInts):
			a.integers.add(f, s)
		case f.key == attributeStrings:
			a.strings++
		case f.key == attributeTensor:
			p.charge(stringCost)
			a.dense = append(a.dense, f.span)
		case f.key == attributeSparse:
			p.charge(stringCost)
			a.sparse = append(a.sparse, f.span)
		case f.key == attributeGraph:
			if single == nil {
				single = newScope()
			}
			p.graph(f.span, single, nil)
		case f.key == attributeGraphs:
			inner := newScope()
			p.graph(f.span, inner, nil)
			p.resolve(inner, in)
		}
	}
	if single != nil {
		p.resolve(single, in)
	}
	return &a
}

// constantForms makes a Constant's tensor, by the name of its attribute.
var constantForms = map[string]func(p *parser, name string, a *attribute) tensor.Tensor{
	"value": func(p *parser, name string, a *attribute) tensor.Tensor {
		var stored tensorProto
		for _, s := range a.dense {
			p.tensorProto(s, &stored)
		}
		return p.dense(name, &stored)
	},
	"sparse_value": func(p *parser, name string, a *attribute) tensor.Tensor {
		var stored sparseProto
		for _, s := range a.sparse {
			p.sparseProto(s, &stored)
		}
		return p.sparse(name, &stored)
	},
	"value_float": func(p *parser, name string, a *attribute) tensor.Tensor {
		return denseTensor(name, p.scalar(dataType{tensor.Float32, attributeFloat, 32}, a.oneFloat))
	},
	"value_int": func(p *parser, name string, a *attribute) tensor.Tensor {
		return denseTensor(name, p.scalar(dataType{tensor.Int64, attributeInt, 64}, a.oneInt))
	},
	"value_floats": func(p *parser, name string, a *attribute) tensor.Tensor {
		shape := tensor.Shape{a.floats.bytes / 4}
		return denseTensor(name, p.typed(dataType{tensor.Float32, attributeFloats, 32}, shape, a.floats))
	},
	"value_ints": func(p *parser, name string, a *attribute) tensor.Tensor {
		shape := tensor.Shape{p.countVarints(a.integers.extent, attributeInts)}
		return denseTensor(name, p.typed(dataType{tensor.Int64, attributeInts, 64}, shape, a.integers))
	},
	"value_string": func(_ *parser, name string, _ *attribute) tensor.Tensor {
		return denseTensor(name, stringPart(nil))
	},
	"value_strings": func(_ *parser, name string, a *attribute) tensor.Tensor {
		return denseTensor(name, stringPart(tensor.Shape{a.strings}))
	},
}

func (p *parser) scalar(kind dataType, stored runs) tensor.Part {
	if stored.count > 0 {
		return p.typed(kind, nil, stored)
	}
	size := kind.bits / 8
	return tensor.Part{DType: kind.dtype, Size: size, File: p.file, Steps: []tensor.Step{defaultStep{size}}}
}

// countVarints returns the length of a list of varints, which only reading them all can reveal.
func (p *parser) countVarints(s span, key uint64) (count int64) {
	for f := range p.fields(s) {
		if f.holds(key) {
			for range p.varints(f.span) {
				count++
			}
		}
	}
	return count
}
