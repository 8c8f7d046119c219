package onnx

import (
	"tensorfs/formats/tensor"
	"tensorfs/internal/fault/limit"
)

// GraphProto, FunctionProto and NodeProto.
const (
	graphNode        = 1<<3 | delimited
	graphName        = 2<<3 | delimited
	graphInitializer = 5<<3 | delimited
	graphInput       = 11<<3 | delimited
	graphOutput      = 12<<3 | delimited
	graphSparse      = 15<<3 | delimited

	functionNode    = 7<<3 | delimited
	functionDefault = 11<<3 | delimited

	nodeInput     = 1<<3 | delimited
	nodeOutput    = 2<<3 | delimited
	nodeName      = 3<<3 | delimited
	nodeOp        = 4<<3 | delimited
	nodeAttribute = 5<<3 | delimited
	nodeDomain    = 7<<3 | delimited
)

const defaultDomain = "ai.onnx"

// scope holds the names that one graph defines. A file stores nodes before initializers, so the nodes' inputs are
// collected in uses, and resolved once the whole graph has been read.
type scope struct {
	tensors map[string]int  // positions in parser.tensors
	values  map[string]bool // inputs and nodes' outputs, which hide an outer tensor
	uses    []use
}

func newScope() *scope { return &scope{tensors: map[string]int{}, values: map[string]bool{}} }

type node struct{ name, op, output string }

// use is one input of a node.
type use struct {
	name     string
	node     *node
	position int
}

// graph reads a GraphProto into the scope in. about is nil except for the main graph.
func (p *parser) graph(s span, in *scope, about *metadata) {
	defer p.descend()()
	for f := range p.fields(s) {
		switch {
		case f.key == graphNode:
			p.node(f.span, in)
		case f.key == graphInitializer:
			var stored tensorProto
			p.tensorProto(f.span, &stored)
			p.add(p.dense(stored.name, &stored), in)
		case f.key == graphSparse:
			var stored sparseProto
			p.sparseProto(f.span, &stored)
			p.add(p.sparse(stored.values.name, &stored), in)
		case f.key == graphInput:
			name, info := p.valueInfo(f.span)
			in.values[name] = true
			if about != nil {
				about.inputs = append(about.inputs, info)
			}
		case f.key == graphOutput && about != nil:
			_, info := p.valueInfo(f.span)
			about.outputs = append(about.outputs, info)
		case f.key == graphName && about != nil:
			about.set("graph_name", p.text(f))
		}
	}
}

// function reads a FunctionProto, whose body sees no name from outside.
func (p *parser) function(s span) {
	body := newScope()
	for f := range p.fields(s) {
		switch f.key {
		case functionNode:
			p.node(f.span, body)
		case functionDefault:
			p.attribute(f.span, body)
		}
	}
	p.resolve(body, nil)
}

func (p *parser) node(s span, in *scope) {
	var (
		n               node
		domain          string
		value           *attribute
		inputs, outputs int
	)
	for f := range p.fields(s) {
		switch f.key {
		case nodeInput:
			// An empty name stands for an optional input that is left out.
			if name := p.name(f); name != "" {
				in.uses = append(in.uses, use{name: name, node: &n, position: inputs})
			}
			inputs++
		case nodeOutput:
			name := p.name(f)
			in.values[name] = true
			outputs++
			if outputs == 1 {
				n.output = name
			}
		case nodeName:
			n.name = p.name(f)
		case nodeOp:
			n.op = p.name(f)
		case nodeDomain:
			domain = p.name(f)
		case nodeAttribute:
			if a := p.attribute(f.span, in); constantForms[a.name] != nil && !a.isReference {
				value = a
			}
		}
	}
	if n.op == "Constant" && (domain == "" || domain == defaultDomain) && value != nil {
		p.add(constantForms[value.name](p, n.output, value), in)
	}
}

func (p *parser) add(t tensor.Tensor, in *scope) {
	in.tensors[t.Name] = len(p.tensors)
	p.tensors = append(p.tensors, t)
	p.fail(limit.Tensors.Check(uint64(len(p.tensors))))
}

// resolve records the consumers of each tensor in a finished graph. Uses of names that the graph does not define are
// passed to the enclosing graph, if there is one.
func (p *parser) resolve(in, outer *scope) {
	for _, u := range in.uses {
		if p.err != nil {
			return
		}
		if i, found := in.tensors[u.name]; found {
			p.addConsumer(&p.tensors[i], u)
		} else if outer != nil && !in.values[u.name] {
			outer.uses = append(outer.uses, u)
		}
	}
}

func (p *parser) addConsumer(t *tensor.Tensor, u use) {
	p.charge(int64(mapCost + len(u.node.name) + len(u.node.op)))
	consumer := map[string]any{"node": u.node.name, "op": u.node.op, "input": u.position}
	if u.node.name == "" {
		p.charge(int64(len(u.node.output)))
		consumer["output"] = u.node.output
	}
	if t.Attributes == nil {
		t.Attributes = map[string]any{}
	}
	consumers, _ := t.Attributes["consumers"].([]any)
	t.Attributes["consumers"] = append(consumers, consumer)
}
