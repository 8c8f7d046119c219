package onnx

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

// fieldStep is the step that concatenates the values of one repeated field, keeping the low bits of each varint.
// Its input is a range of whole fields, which may include fields with other keys.
type fieldStep struct {
	key                    uint64
	bits, valueCount, size int64
}

func (s fieldStep) Name() string {
	if s.key&wireMask == varint {
		return "varint"
	}
	return "protobuf"
}

func (s fieldStep) Key() string {
	return fmt.Sprintf("protobuf(%d,%d,%d)", s.key, s.bits, s.valueCount)
}

func (s fieldStep) Size() int64 { return s.size }

func (s fieldStep) Decode(dst io.WriterAt, src *io.SectionReader) error {
	d := decoder{fieldStep: s, in: reader{src: src, size: src.Size()}, dst: io.NewOffsetWriter(dst, 0)}
	for f := range d.in.fields(span{0, src.Size()}) {
		switch {
		case !f.holds(s.key):
		case s.key&wireMask == varint:
			d.narrow(f.span)
		default:
			d.copy(f.span)
		}
	}
	if d.seen != s.valueCount {
		d.in.fail(fault.Corrupt("it has %d values, and its shape takes %d", d.seen, s.valueCount))
	}
	if d.pendingBits > 0 {
		d.out = append(d.out, byte(d.pending))
	}
	d.flush(1)
	if errors.Is(d.in.err, tensor.ErrMalformed) {
		return fault.Corrupt("broken %s data: %s", s.Name(), d.in.err.Error())
	}
	return d.in.err
}

const flushSize = 256 << 10

type decoder struct {
	fieldStep
	in          reader
	dst         io.Writer
	out         []byte
	seen        int64  // values
	pending     uint64 // bits that do not fill a byte yet
	pendingBits int64
}

// count adds n values, and reports false if that is more than the shape needs.
func (d *decoder) count(n int64) bool {
	d.seen += n
	if d.seen > d.valueCount {
		d.in.fail(fault.Corrupt("it has more than the %d values that its shape takes", d.valueCount))
	}
	return d.in.err == nil
}

func (d *decoder) narrow(run span) {
	for value := range d.in.varints(run) {
		if !d.count(1) {
			return
		}
		d.pending |= value & (1<<d.bits - 1) << d.pendingBits
		d.pendingBits += d.bits
		filled := d.pendingBits / 8
		d.out = binary.LittleEndian.AppendUint64(d.out, d.pending)[:int64(len(d.out))+filled]
		d.pending >>= filled * 8
		d.pendingBits %= 8
		d.flush(flushSize)
	}
}

func (d *decoder) copy(run span) {
	width := d.bits / 8
	if run.size()%width != 0 {
		d.in.fail(fault.Corrupt("a run of %d bytes holds no whole number of %d-byte values", run.size(), width))
	}
	d.count(run.size() / width)
	for run.size() > 0 && d.in.err == nil {
		data := d.in.peek(run.start, 1)
		data = data[:min(int64(len(data)), run.size())]
		d.out = append(d.out, data...)
		run.start += int64(len(data))
		d.flush(flushSize)
	}
}

// flush writes the output if there are at least minBytes of it.
func (d *decoder) flush(minBytes int) {
	if len(d.out) >= minBytes && d.in.err == nil {
		_, d.in.err = d.dst.Write(d.out)
		d.out = d.out[:0]
	}
}

// defaultStep gives the scalar 0, which proto3 writers store by leaving the field out.
type defaultStep struct{ size int64 }

func (s defaultStep) Name() string { return "default" }
func (s defaultStep) Key() string  { return fmt.Sprintf("default(%d)", s.size) }
func (s defaultStep) Size() int64  { return s.size }

func (s defaultStep) Decode(dst io.WriterAt, _ *io.SectionReader) error {
	_, err := dst.WriteAt(make([]byte, s.size), 0)
	return err
}
