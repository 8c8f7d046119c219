// Package onnx describes the tensors of an ONNX model.
//
// It walks the protobuf by offset and skips over payloads. The time therefore depends on the number of nodes and
// tensors, and a file may be larger than protobuf's usual limit of 2 GiB.
package onnx

import (
	"strconv"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

// ModelProto and TrainingInfoProto.
const (
	modelIRVersion       = 1<<3 | varint
	modelProducerName    = 2<<3 | delimited
	modelProducerVersion = 3<<3 | delimited
	modelDomain          = 4<<3 | delimited
	modelVersion         = 5<<3 | varint
	modelDocString       = 6<<3 | delimited
	modelGraph           = 7<<3 | delimited
	modelOpset           = 8<<3 | delimited
	modelProperty        = 14<<3 | delimited
	modelTraining        = 20<<3 | delimited
	modelFunction        = 25<<3 | delimited

	trainingInitialization = 1<<3 | delimited
	trainingAlgorithm      = 2<<3 | delimited
)

// Parse describes the initializers and Constant nodes of a model, in all its graphs and functions. It opens external
// data through folder. The caller must check the parts' ranges against the sizes of those files.
func Parse(file tensor.File, folder tensor.Folder) (*tensor.Model, error) {
	p := &parser{reader: reader{src: file, size: file.Size()}, file: file, folder: folder}
	model := &tensor.Model{Format: "onnx"}
	about, main, hasGraph := newMetadata(), newScope(), false
	for f := range p.walk(message{span: span{0, p.size}, outermost: true}) {
		switch f.key {
		case modelIRVersion:
			model.Version = strconv.FormatInt(int64(f.number), 10)
		case modelGraph:
			hasGraph = true
			p.graph(f.span, main, about)
		case modelTraining:
			p.training(f.span, main)
		case modelFunction:
			p.function(f.span)
		default:
			p.describe(f, about)
		}
	}
	if !hasGraph {
		p.fail(fault.Truncated("it ends at %d bytes, without a graph", p.size))
	}
	p.resolve(main, nil)
	if p.err != nil {
		return nil, p.err
	}
	model.Metadata = about.flatten()
	model.Tensors = p.tensors
	model.Rules = checkSparse
	return model, nil
}

type parser struct {
	reader
	file    tensor.File
	folder  tensor.Folder
	tensors []tensor.Tensor
	depth   uint64
	charged uint64 // the estimated memory of everything parsed so far
}

// training reads a TrainingInfoProto, whose algorithm continues the main graph.
func (p *parser) training(s span, main *scope) {
	initialization, algorithm := newScope(), newScope()
	for f := range p.fields(s) {
		switch f.key {
		case trainingInitialization:
			p.graph(f.span, initialization, nil)
		case trainingAlgorithm:
			p.graph(f.span, algorithm, nil)
		}
	}
	p.resolve(initialization, nil)
	p.resolve(algorithm, main)
}

// Two bytes of protobuf can stand for a string or a map, which cost about this much memory.
const (
	stringCost = 64
	mapCost    = 384
)

// charge counts bytes against the limit on a header's size.
func (p *parser) charge(bytes int64) {
	p.charged += uint64(bytes)
	p.fail(limit.HeaderBytes.Check(p.charged))
}

// descend counts a level of nesting, until the returned function is called.
func (p *parser) descend() (ascend func()) {
	p.depth++
	p.fail(limit.Nesting.Check(p.depth))
	return func() { p.depth-- }
}

func (p *parser) text(f field) string {
	p.charge(stringCost + f.size())
	data := p.peek(f.start, f.size())
	if p.err != nil {
		return ""
	}
	return string(data[:f.size()])
}

func (p *parser) name(f field) string {
	p.fail(limit.NameBytes.Check(uint64(f.size())))
	return p.text(f)
}

// StringStringEntryProto.
const (
	pairKey   = 1<<3 | delimited
	pairValue = 2<<3 | delimited
)

func (p *parser) stringPair(s span) (key, value string) {
	for f := range p.fields(s) {
		switch f.key {
		case pairKey:
			key = p.text(f)
		case pairValue:
			value = p.text(f)
		}
	}
	return key, value
}
