package zt

import (
	"cmp"
	"io"
	"math"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/fault"
)

// A component is one blob, as a 1.x manifest describes it.
type component struct {
	DType              string  `cbor:"dtype"`
	Type               string  `cbor:"type"`
	Offset             *uint64 `cbor:"offset"`
	Length             *uint64 `cbor:"length"`
	UncompressedLength *uint64 `cbor:"uncompressed_length"`
	Encoding           string  `cbor:"encoding"`
	Digest             string  `cbor:"digest"`
}

const (
	encodingRaw  = "raw"
	encodingZstd = "zstd"
)

// part describes a component that holds an array of the given shape. If shape is nil, the component is a vector that
// fills its size. A returned error is fatal for the whole file.
func (p *parser) part(c *component, shape tensor.Shape) (tensor.Part, error) {
	if c.Offset == nil || c.Length == nil {
		return tensor.Part{}, fault.Malformed("its data has no offset or no length")
	}
	offset, length, end := *c.Offset, *c.Length, uint64(p.dataEnd)
	if length == 0 {
		offset = min(offset, end)
	} else if offset < wordSize || offset > end || length > end-offset {
		return tensor.Part{}, fault.Malformed(
			"its %d bytes at offset %d lie outside the file's data, which runs from %d to %d",
			length, offset, wordSize, end)
	}
	part := tensor.Part{
		Shape: shape, File: p.file, Offset: int64(offset), Length: int64(length), Digest: parseDigest(c.Digest),
	}
	part.DType, part.Err = elementType(c.DType, c.Type)
	if part.Err == nil {
		part.Size, part.Err = p.decodedSize(c, &part)
	}
	reconcileSize(&part)
	if part.Err == nil && c.Encoding == encodingZstd {
		part.Steps = []tensor.Step{codec.Zstd(part.Size)}
	}
	return part, nil
}

func (p *parser) decodedSize(c *component, part *tensor.Part) (int64, error) {
	switch {
	case c.Encoding == "" || c.Encoding == encodingRaw:
		return part.Length, nil
	case c.Encoding != encodingZstd:
		return 0, fault.Unsupported("unknown encoding %.40q", c.Encoding)
	case c.UncompressedLength != nil:
		if *c.UncompressedLength > math.MaxInt64 {
			return 0, fault.Malformed("an uncompressed length of %d bytes is impossible", *c.UncompressedLength)
		}
		return int64(*c.UncompressedLength), nil
	}
	if size, known := part.DType.Size(part.Shape); known && part.Shape != nil {
		return size, nil
	}
	return p.measure(extent{part.Offset, part.Length})
}

// reconcileSize makes a part's shape and size agree, and sets the part's Err if the file's values did not.
func reconcileSize(part *tensor.Part) {
	if part.Shape == nil {
		part.Shape = vectorShape(part)
	}
	if _, known := part.DType.Block(); !known {
		return
	}
	size, possible := part.DType.Size(part.Shape)
	if !possible {
		part.Err = cmp.Or(part.Err, fault.Malformed("%s %s is too large for any file", part.DType, part.Shape))
	} else if size != part.Size {
		part.Err = cmp.Or(part.Err,
			fault.Malformed("it holds %d bytes, but %s %s takes %d", part.Size, part.DType, part.Shape, size))
	}
	part.Size = size
}

type extent struct{ offset, length int64 }

type measurement struct {
	size int64
	err  error
}

// measure decodes a zstd blob to learn its size. Results are cached and the total is limited, so that it decodes no
// more than the file holds, however many components point at the same bytes.
func (p *parser) measure(blob extent) (int64, error) {
	if m, done := p.measured[blob]; done {
		return m.size, m.err
	}
	if blob.length > p.dataEnd-p.measuredBytes {
		return 0, fault.Malformed("compressed parts of undeclared size overlap")
	}
	p.measuredBytes += blob.length
	size, err := codec.ZstdSize(io.NewSectionReader(p.file, blob.offset, blob.length))
	if err != nil {
		size = 0
	}
	if p.measured == nil {
		p.measured = map[extent]measurement{}
	}
	p.measured[blob] = measurement{size, err}
	return size, err
}

// parseDigest keeps even a garbled sum of a known algorithm, so that verifying it fails.
func parseDigest(text string) *tensor.Digest {
	if text == "" {
		return nil
	}
	algorithm, sum, _ := strings.Cut(text, ":")
	length := 0
	switch strings.ToLower(algorithm) {
	case "crc32c":
		length = 8
	case "sha256":
		length = 64
	default:
		return &tensor.Digest{Algorithm: algorithm, Sum: sum}
	}
	sum = strings.TrimPrefix(strings.ToLower(sum), "0x")
	return &tensor.Digest{
		Algorithm: strings.ToLower(algorithm), Sum: strings.Repeat("0", max(0, length-len(sum))) + sum,
	}
}
