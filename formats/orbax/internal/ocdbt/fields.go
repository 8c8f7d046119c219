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
var maxNodeBytes = limit.Limit{Max: 1 << 28, Unit: "bytes in an OCDBT node"}

// A budget limits the total decoded size of all nodes, which compression and shared prefixes could make huge.
type budget struct{ stored, spent atomic.Int64 }

func (b *budget) spend(bytes int64) error {
	const allowance, ratio = 1 << 27, 1 << 10
	stored, spent := b.stored.Load(), b.spent.Add(bytes)
	if spent <= allowance+ratio*stored {
		return nil
	}
	bound := limit.Limit{
		Max: allowance + ratio*stored, Unit: fmt.Sprintf("bytes decoded from %d of OCDBT nodes", stored),
	}
	return bound.Check(uint64(spent))
}

// fields reads the body of a manifest or a node. It keeps the first error in err, and after that returns zeros and
// empty columns.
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
	length := binary.LittleEndian.Uint64(data[len(magic):])
	guarded := data[:len(data)-crcBytes]
	got := crc32.Checksum(guarded, crc32.MakeTable(crc32.Castagnoli))
	want := binary.LittleEndian.Uint32(data[len(guarded):])
	switch {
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

// decompress decodes twice, first to learn the size: a zstd frame need not state it, and a growing buffer would take
// double the memory.
func (f *fields) decompress() {
	frame := func() *io.SectionReader { return io.NewSectionReader(bytes.NewReader(f.rest), 0, int64(len(f.rest))) }
	decoder, err := codec.NewZstdDecoder(limit.ZstdWindow.Max)
	var size int64
	if err == nil {
		if err = decoder.Reset(frame()); err == nil {
			size, err = io.Copy(io.Discard, io.LimitReader(decoder, maxNodeBytes.Max+1))
		}
	}
	if err != nil {
		f.fail(fault.Malformed("broken zstd data: %w", err))
		return
	}
	f.fail(cmp.Or(maxNodeBytes.Check(uint64(size)), f.budget.spend(size)))
	if f.err == nil {
		body := make(codec.Buffer, size)
		f.err = codec.Zstd(size).Decode(body, frame())
		f.rest = body
	}
}

func (f *fields) fail(err error) {
	f.err = cmp.Or(f.err, err)
	if f.err != nil {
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

// count reads the number of rows in a table, and checks it: each row takes at least one byte.
func (f *fields) count() int {
	const rowBytes = 128 // in memory
	count := f.number()
	if count > uint64(len(f.rest)) {
		f.fail(errEndsEarly)
		return 0
	}
	f.fail(f.budget.spend(int64(count) * rowBytes))
	if f.err != nil {
		return 0
	}
	return int(count)
}

func (f *fields) column(rows int) []uint64 {
	values := make([]uint64, rows)
	for i := range values {
		values[i] = f.number()
	}
	return values
}

// names reads a prefix-compressed column of keys or paths, and prepends prefix to each. If hasBases, each row also has
// the length of a base, which is the start of its name: a data file's base path, or the common prefix of a subtree's
// keys. Those bases are returned too.
func (f *fields) names(prefix string, hasBases bool) (names, bases []string) {
	rows := f.count()
	shared := append([]uint64{0}, f.column(max(rows-1, 0))...)
	lengths := f.column(rows)
	var baseLengths []uint64
	names = make([]string, rows)
	if hasBases {
		baseLengths, bases = f.column(rows), make([]string, rows)
	}
	previous := prefix
	for i := 0; i < rows && f.err == nil; i++ {
		suffix := f.bytes(lengths[i])
		sharesTooMuch := shared[i] > uint64(len(previous)-len(prefix))
		if sharesTooMuch || hasBases && baseLengths[i] > shared[i]+uint64(len(suffix)) {
			f.fail(fault.Malformed("a name shares more bytes than it has"))
			break
		}
		names[i] = previous[:len(prefix)+int(shared[i])] + string(suffix)
		previous = names[i]
		if hasBases {
			bases[i] = previous[:len(prefix)+int(baseLengths[i])]
		}
		f.fail(cmp.Or(limit.NameBytes.Check(uint64(len(previous))), f.budget.spend(int64(len(previous)))))
	}
	return names, bases
}
