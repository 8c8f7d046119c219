package onnx

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"slices"
	"unicode"

	"google.golang.org/protobuf/encoding/protowire"

	"tensorfs/formats/tensor"
	"tensorfs/internal/parse/sniff"
)

// sniffedMessage lists the numbers of a message's fields, by what they hold.
type sniffedMessage struct {
	varints, labels, others []protowire.Number
	nested                  map[protowire.Number]*sniffedMessage
}

var (
	valueFields = &sniffedMessage{others: []protowire.Number{1, 2, 3, 4}}
	graphFields = &sniffedMessage{
		others: []protowire.Number{2, 10, 14, 15, 16},
		nested: map[protowire.Number]*sniffedMessage{
			1:  {others: []protowire.Number{1, 2, 3, 4, 5, 6, 7, 8, 9}},
			5:  {varints: []protowire.Number{2, 14}, others: []protowire.Number{8, 9, 12, 13}},
			11: valueFields, 12: valueFields, 13: valueFields,
		},
	}
	modelFields = &sniffedMessage{
		varints: []protowire.Number{1, 5},
		labels:  []protowire.Number{2, 3, 4},
		others:  []protowire.Number{6, 8, 14, 20, 25, 26},
		nested:  map[protowire.Number]*sniffedMessage{7: graphFields},
	}
)

const (
	versionKey       = 0x08    // field 1 as a varint, with which exporters start
	maxIRVersion     = 64      // leaves room for decades of versions
	versionScore     = 3       // a likely IR version; any other known field scores 1
	enoughScore      = 5       // the version and two more fields
	maxSniffedFields = 1 << 16 // ends the walk through a large file that merely fits
)

// Resembles reports whether a file that starts with head is a model in this format.
// There is no magic to go by, so it follows the first fields for as long as they
// fit ONNX's schema, until chance is ruled out. Lengths may pass the file's end,
// so that a cut file is reported as one.
func Resembles(head []byte, file tensor.File) bool {
	s := sniffer{head: head, file: file}
	s.walk(modelFields, 0, math.MaxInt64)
	cutEarly := s.ended && !s.unknown && (s.graph || s.label) && head[0] == versionKey
	return s.convinced() || cutEarly
}

type sniffer struct {
	head          []byte
	file          tensor.File
	fields, score int
	// What the walk has met.
	graph   bool
	label   bool // a producer or a domain
	binary  bool // a key that is no character of text
	unknown bool // a field that the schema lacks
	ended   bool // the file's end
}

func (s *sniffer) convinced() bool { return s.graph && s.binary && s.score >= enoughScore }

// read returns up to n bytes.
func (s *sniffer) read(at, n int64) []byte {
	if at <= int64(len(s.head))-n {
		return s.head[at : at+n]
	}
	data := make([]byte, n)
	got, _ := s.file.ReadAt(data, at) // a file that cannot be read matches no format
	return data[:got]
}

// walk reports whether there is reason to look further.
func (s *sniffer) walk(schema *sniffedMessage, at, end int64) bool {
	for at < end {
		s.fields++
		if s.convinced() || s.fields > maxSniffedFields {
			return false
		}
		data := s.read(at, 2*binary.MaxVarintLen64)
		number, wire, value, n := consumeFieldHead(data)
		if n < 0 {
			s.ended = errors.Is(protowire.ParseError(n), io.ErrUnexpectedEOF) && at+int64(len(data)) >= s.file.Size()
			return false
		}
		at += int64(n)
		length := value
		if wire != protowire.BytesType {
			length = 0
		}
		if at > end || length > uint64(end-at) || !s.fits(schema, number, wire, value, at) {
			return false
		}
		at += int64(length)
	}
	return true
}

// fits judges one field. value is its number, or the length of its bytes from at.
func (s *sniffer) fits(
	schema *sniffedMessage, number protowire.Number, wire protowire.Type, value uint64, at int64,
) bool {
	inner, isLabel := schema.nested[number], slices.Contains(schema.labels, number)
	expected := protowire.BytesType
	if slices.Contains(schema.varints, number) {
		expected = protowire.VarintType
	} else if inner == nil && !isLabel && !slices.Contains(schema.others, number) {
		s.unknown = s.unknown || schema == modelFields
		return true
	}
	if wire != expected {
		return false
	}
	s.score++
	key := protowire.EncodeTag(number, wire)
	s.binary = s.binary || key < ' ' && key != '\n'
	switch {
	case schema == modelFields && number == 1:
		s.score += versionScore - 1
		return value <= maxIRVersion
	case isLabel:
		s.label = true
		label := s.read(at, int64(min(value, sniff.HeadSize)))
		return !bytes.ContainsFunc(label, func(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) })
	case inner != nil:
		s.graph = true
		return s.walk(inner, at, at+int64(value))
	}
	return true
}

// consumeFieldHead reads a key and the number or length after it. A negative n is protowire's error.
func consumeFieldHead(data []byte) (number protowire.Number, wire protowire.Type, value uint64, n int) {
	number, wire, keySize := protowire.ConsumeTag(data)
	if keySize < 0 {
		return 0, 0, 0, keySize
	}
	if wire == protowire.VarintType || wire == protowire.BytesType {
		value, n = protowire.ConsumeVarint(data[keySize:])
	} else {
		n = protowire.ConsumeFieldValue(number, wire, data[keySize:])
	}
	if n < 0 {
		return 0, 0, 0, n
	}
	return number, wire, value, keySize + n
}
