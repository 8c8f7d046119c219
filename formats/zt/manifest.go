package zt

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/fxamacker/cbor/v2"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

// errNoManifest is the only sign of a truncated file, because the manifest comes last.
var errNoManifest = fault.Truncated("it does not end with a zTensor manifest")

// readManifest returns the manifest whose length is stored just before end, and
// its offset. The manifest is well-formed CBOR of the given major type.
// A missing manifest means truncation, unless the file is sealed, which means that it ends with the closing magic.
func readManifest(file tensor.File, end int64, major byte, sealed bool) (item, int64, error) {
	missing := func(format string, args ...any) (item, int64, error) {
		if sealed {
			return nil, 0, fault.Malformed(format, args...)
		}
		return nil, 0, errNoManifest
	}
	end -= wordSize
	if end < wordSize {
		return nil, 0, errNoManifest
	}
	word, err := readAt(file, end, wordSize)
	if err != nil {
		return nil, 0, err
	}
	length := binary.LittleEndian.Uint64(word)
	if length == 0 || length > uint64(end-wordSize) {
		return missing("a manifest of %d bytes cannot be in a file of %d", length, file.Size())
	}
	start := end - int64(length)
	// In a truncated file this length is really tensor data, so check the first byte before reading that much.
	first, err := readAt(file, start, 1)
	if err != nil {
		return nil, 0, err
	}
	if item(first).major() != major {
		return missing("the manifest at offset %d is not a CBOR %s", start, containerNames[major])
	}
	if err := limit.HeaderBytes.Check(length); err != nil {
		return nil, 0, err
	}
	manifest, err := readAt(file, start, int64(length))
	if err != nil {
		return nil, 0, err
	}
	if err := decoding.Wellformed(manifest); err != nil {
		if _, deep := errors.AsType[*cbor.MaxNestedLevelError](err); deep {
			return nil, 0, limit.Nesting.Check(uint64(limit.Nesting.Max) + 1)
		}
		return missing("the manifest at offset %d is not valid CBOR: %w", start, err)
	}
	return manifest, start, nil
}

// A parser holds what the tensors of one manifest share.
type parser struct {
	file    tensor.File
	dataEnd int64 // where the manifest starts
	tensors []tensor.Tensor

	component     component // reused, to save a heap allocation for each component
	attributes    attributeReader
	measured      map[extent]measurement
	measuredBytes int64
}

// add appends a tensor. The count is checked here so that memory stays bounded.
func (p *parser) add(t tensor.Tensor) error {
	p.tensors = append(p.tensors, t)
	return limit.Tensors.Check(uint64(len(p.tensors)))
}

// reserve allocates for the tensors that a CBOR array or map of them announces.
func (p *parser) reserve(container item) error {
	const smallestRecord = 8
	count, _, _ := container.head()
	if err := limit.Tensors.Check(count); err != nil {
		return err
	}
	p.tensors = make([]tensor.Tensor, 0, min(int(count), len(container)/smallestRecord))
	return nil
}

func inTensor(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("tensor %.200q: %w", name, err)
}

// parseShape reads a list of dimensions whose product fits an int64.
func parseShape(list item) (tensor.Shape, error) {
	if list.absent() {
		return nil, fault.Malformed("it has no shape")
	}
	var dims [8]int64
	shape := dims[:0]
	_, err := list.each(majorArray, func(at item) (item, error) {
		if at.major() != majorUnsigned {
			return nil, fault.Malformed("a dimension is not an unsigned integer")
		}
		dim, _, rest := at.head()
		shape = append(shape, int64(dim))
		return rest, limit.Rank.Check(uint64(len(shape)))
	})
	if err != nil {
		return nil, fmt.Errorf("shape: %w", err)
	}
	if _, valid := tensor.Shape(shape).Elements(); !valid {
		return nil, fault.Malformed("its shape is too large to count in 63 bits")
	}
	return append(tensor.Shape{}, shape...), nil
}
