package ocdbt

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"sync/atomic"

	"tensorfs/internal/array/codec"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

const manifestMagic, nodeMagic = "\x0c\xdb\x3a\x2a", "\x0c\xdb\x20\xde"

const crcBytes = 4

// Orbax's nodes take up to 100 MB.
var mostNodeBytes = limit.Limit{Max: 1 << 28, Unit: "bytes in an OCDBT node"}

// A budget bounds the memory that all nodes decode to, which compression and shared prefixes could make vast.
type budget struct{ stored, spent atomic.Int64 }

func (b *budget) spend(bytes int64) error {
	const allowance, ratio = 1 << 27, 1 << 10
	stored, spent := b.stored.Load(), b.spent.Add(bytes)
	if spent <= allowance+ratio*stored {
		return nil
	}
	return limit.Limit{Max: allowance + ratio*stored, Unit: fmt.Sprintf("bytes decoded from %d of OCDBT nodes", stored)}.Check(uint64(spent))
}

// fields reads the body of a manifest or a node. After a fault it gives zeros and empty columns, and keeps the first in err.
type fields struct {
	rest   []byte
	budget *budget
	err    error
}

// unwrap checks the envelope of a manifest or a node, and returns its body.
func unwrap(data []byte, magic string, b *budget) (*fields, error) {
	const headerBytes = 12
	if len(data) < headerBytes+crcBytes {
		return nil, fault.Truncated("it has only %d bytes", len(data))
	}
	length, guarded := binary.LittleEndian.Uint64(data[len(magic):]), data[:len(data)-crcBytes]
	switch got, want := crc32.Checksum(guarded, crc32.MakeTable(crc32.Castagnoli)), binary.LittleEndian.Uint32(data[len(guarded):]); {
	case string(data[:len(magic)]) != magic:
		return nil, fault.Malformed("it starts with %x, not with OCDBT's %x", data[:len(magic)], magic)
	case length > uint64(len(data)):
		return nil, fault.TooShort(int64(len(data)), int64(min(length, math.MaxInt64)))
	case length < uint64(len(data)):
		return nil, fault.Malformed("it has %d bytes, and says that it has %d", len(data), length)
	case got != want:
		return nil, fault.Malformed("it is damaged: its CRC-32C is %08x, and should be %08x", got, want)
	}
	f := &fields{rest: guarded[headerBytes:], budget: b}
	switch version, compression := f.number(), f.number(); {
	case version != 0:
		return nil, fault.Unsupported("version %d of OCDBT is not read", version)
	case compression > 1:
		return nil, fault.Unsupported("OCDBT's compression method %d is not read", compression)
	case compression == 1:
		f.decompress()
	}
	return f, f.err
}

// decompress decodes twice, as a frame need not tell its size and a growing buffer would take double the memory.
func (f *fields) decompress() {
	frame := func() *io.SectionReader { return io.NewSectionReader(bytes.NewReader(f.rest), 0, int64(len(f.rest))) }
	decoder, err := codec.NewZstdDecoder(limit.ZstdWindow.Max)
	var size int64
	if err == nil {
		if err = decoder.Reset(frame()); err == nil {
			size, err = io.Copy(io.Discard, io.LimitReader(decoder, mostNodeBytes.Max+1))
		}
	}
	if err != nil {
		f.fail(fault.Malformed("broken zstd data: %w", err))
	} else if f.fail(cmp.Or(mostNodeBytes.Check(uint64(size)), f.budget.spend(size))); f.err == nil {
		body := make(codec.Buffer, size)
		f.rest, f.err = body, codec.Zstd(size).Decode(body, frame())
	}
}

func (f *fields) fail(err error) {
	if f.err = cmp.Or(f.err, err); f.err != nil {
		f.rest = nil
	}
}

var errEndsEarly = fault.Malformed("it ends before its fields do")

func (f *fields) number() uint64 {
	value, length := binary.Uvarint(f.rest)
	if length <= 0 {
		f.fail(errEndsEarly)
		return 0
	}
	f.rest = f.rest[length:]
	return value
}

func (f *fields) bytes(length uint64) []byte {
	if length > uint64(len(f.rest)) {
		f.fail(errEndsEarly)
		return nil
	}
	data := f.rest[:length:length]
	f.rest = f.rest[length:]
	return data
}

// count reads the number of a table's rows, each of which takes a byte at least.
func (f *fields) count() int {
	const rowBytes = 128 // in memory
	count := f.number()
	if count > uint64(len(f.rest)) {
		f.fail(errEndsEarly)
	} else if f.fail(f.budget.spend(int64(count) * rowBytes)); f.err == nil {
		return int(count)
	}
	return 0
}

func (f *fields) column(rows int) []uint64 {
	values := make([]uint64, rows)
	for i := range values {
		values[i] = f.number()
	}
	return values
}

// names reads a column of keys or paths, each of which shares a start with the one before, and
// puts prefix before each. If hasLeads, each comes with the length of a lead, which is then returned too.
func (f *fields) names(prefix string, hasLeads bool) (names, leads []string) {
	rows := f.count()
	shared, lengths := append([]uint64{0}, f.column(max(rows-1, 0))...), f.column(rows)
	var leadLengths []uint64
	if names = make([]string, rows); hasLeads {
		leadLengths, leads = f.column(rows), make([]string, rows)
	}
	previous := prefix
	for i := 0; i < rows && f.err == nil; i++ {
		suffix := f.bytes(lengths[i])
		if shared[i] > uint64(len(previous)-len(prefix)) || hasLeads && leadLengths[i] > shared[i]+uint64(len(suffix)) {
			f.fail(fault.Malformed("a name shares more bytes than it has"))
			break
		}
		names[i] = previous[:len(prefix)+int(shared[i])] + string(suffix)
		if previous = names[i]; hasLeads {
			leads[i] = previous[:len(prefix)+int(leadLengths[i])]
		}
		f.fail(cmp.Or(limit.NameBytes.Check(uint64(len(previous))), f.budget.spend(int64(len(previous)))))
	}
	return names, leads
}
