package tensorflow

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"math"
	"math/bits"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/model"
	"tensorfs/internal/source"
	"tensorfs/internal/test/fixture"
)

// blockOf returns a block of alternating keys and values.
func blockOf(rows ...[]byte) (block []byte) {
	for row := range slices.Chunk(rows, 2) {
		block = binary.AppendUvarint(binary.AppendUvarint(append(block, 0), uint64(len(row[0]))), uint64(len(row[1])))
		block = slices.Concat(block, row[0], row[1])
	}
	return append(block, 0, 0, 0, 0)
}

// tableOf wraps one block, with right CRCs.
func tableOf(block []byte, compression byte) (file []byte) {
	add := func(block []byte, compression byte) []byte {
		handle := binary.AppendUvarint(binary.AppendUvarint(nil, uint64(len(file))), uint64(len(block)))
		block = append(slices.Clone(block), compression)
		maskedCRC := bits.RotateLeft32(crc32.Checksum(block, castagnoli), -15) + 0xa282ead8
		file = binary.LittleEndian.AppendUint32(append(file, block...), maskedCRC)
		return handle
	}
	data := add(block, compression)
	footer := slices.Concat(add(blockOf(), 0), add(blockOf([]byte("~"), data), 0), make([]byte, 40))
	return slices.Concat(file, footer[:40], []byte(tableMagic))
}

func rowsOf(t testing.TB, path string) (rows [][]byte) {
	data, err := os.ReadFile(path)
	if err = errors.Join(err, scanTable(data, func(key, value []byte) error {
		rows = append(rows, slices.Clone(key), value)
		return nil
	})); err != nil {
		t.Fatal(err)
	}
	return rows
}

var zeros, _ = source.InMemory(make([]byte, 1<<14)).File(source.MemoryName)

func describe(file []byte) (*tensor.Model, error) {
	x, err := parseIndex(file)
	if err != nil {
		return nil, err
	}
	b := bundle{x, map[uint64]tensor.File{}}
	for _, e := range x.records {
		b.files[e.shard] = zeros
	}
	header, err := b.model()
	if err != nil {
		return nil, err
	}
	return header, model.Validate(header, nil)
}

// with overrides a number in a message by appending it: protobuf uses the last value of a field.
func with(message []byte, field protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(slices.Clone(message), field, protowire.VarintType), value)
}

func TestAnIndexThatContradictsItselfIsRefused(t *testing.T) {
	rows := rowsOf(t, fixture.Path("tensorflow/slices/ckpt.index"))
	last := len(rows) - 1 // the value of "rows", which lists two slices
	const header, slice = 1, 3
	set := func(i int, value []byte) []byte {
		return blockOf(slices.Concat(rows[:i], [][]byte{value}, rows[i+1:])...)
	}
	list, start := rows[last], bytes.IndexByte(rows[last], 7<<3|2)
	first := list[start : start+2+int(list[start+1])]
	for says, block := range map[string][]byte{
		"no piece holds":          set(last, bytes.Replace(list, first, nil, 1)),
		"twice":                   set(last, slices.Concat(list, first)),
		"another rank":            set(last, slices.Concat(list, []byte{7<<3 | 2, 0})),
		"missing from the index":  blockOf(slices.Concat(rows[:2], rows[4:])...),
		"no tensor lists 2":       blockOf(rows[:last-1]...),
		"another type or shape":   set(slice, with(rows[slice], 1, 14)),
		"bytes are not those of":  set(slice, with(rows[slice], 5, 2)),
		"the header counts 2":     set(slice, with(rows[slice], 3, 2)),
		"overflows":               set(slice, with(rows[slice], 4, math.MaxInt64)),
		"broken protobuf":         set(slice, []byte{8}),
		"byte order 2":            set(header, with(rows[header], 2, 2)),
		"bundle version 2":        set(header, slices.Concat(rows[header], []byte{3<<3 | 2, 2, 2 << 3, 2})),
		"out of order":            blockOf(slices.Concat(rows, rows[last-1:])...),
		"lacks the header":        blockOf(),
		"entry that does not fit": {1, 0, 0, 0, 0, 0, 0},
	} {
		if _, err := describe(tableOf(block, 0)); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
	if _, err := describe(tableOf(binary.AppendUvarint(nil, 1<<30), 1)); !errors.Is(err, tensor.ErrUnsupported) {
		t.Errorf("a gigabyte of Snappy: %v", err)
	}
}

func TestTypesThatAreNotReadAreNamed(t *testing.T) {
	for number, name := range map[uint64]string{27: "float8_e4m3b11fnuz", 29: "int4", 33: "float4_e2m1fn", 99: "99"} {
		header, err := describe(tableOf(blockOf(nil, with(nil, 1, 1), []byte("w"), with(with(nil, 1, number), 5, 1)),
			0))
		if err != nil {
			t.Fatal(err)
		}
		if err := header.Tensors[0].Err(); !errors.Is(err, tensor.ErrUnsupported) ||
			!strings.Contains(err.Error(), name) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// The codes are worked out from the rule in TensorFlow's ordered_code.cc.
func TestOrderedCodes(t *testing.T) {
	for value, want := range map[int64]string{
		0: "80", -1: "7f", 63: "bf", 64: "c040", 8192: "e02000", 1 << 20: "f0100000", 1 << 34: "fc0400000000",
		1 << 55: "ff8080000000000000", math.MaxInt64: "ffc07fffffffffffffff",
	} {
		if got := hex.EncodeToString(appendOrdered(nil, value)); got != want {
			t.Errorf("%d: got %s, want %s", value, got, want)
		}
	}
}

func FuzzIndex(f *testing.F) {
	paths, _ := filepath.Glob(fixture.Path("tensorflow/*/*.index"))
	for _, path := range paths {
		file, _ := os.ReadFile(path)
		f.Add(file, byte(0))
		f.Add(blockOf(rowsOf(f, path)...), byte(0))
	}
	store := array.NewStore(fixture.Cache(f, 1<<20), true, false)
	f.Fuzz(func(t *testing.T, data []byte, compression byte) {
		for _, file := range [][]byte{data, tableOf(data, compression)} { // the second gets past the CRCs
			header, err := describe(file)
			for i := 0; err == nil && i < len(header.Tensors); i++ {
				if part := &header.Tensors[i].Parts[0]; part.Err == nil && part.Size < 1<<16 && part.Computed != nil {
					if err := store.Verify(t.Context(), part); err != nil && fits(header) {
						t.Errorf("%q was accepted, but: %v", header.Tensors[i].Name, err)
					}
				}
			}
		}
	})
}

func fits(header *tensor.Model) bool {
	return !slices.ContainsFunc(header.Guarded, func(part tensor.Part) bool {
		return part.Offset+part.Length > zeros.Size()
	})
}

func FuzzState(f *testing.F) {
	state, _ := os.ReadFile(fixture.Path("tensorflow/steps/checkpoint"))
	f.Add(state)
	f.Add([]byte(`model_checkpoint_path: 'C:\\a/\303\251\x41\u00e9\''`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if index, _ := LastSaved(fixture.File(State, data)); strings.ContainsAny(index, `/\`) {
			t.Errorf("%q leaves the folder", index)
		}
	})
}
