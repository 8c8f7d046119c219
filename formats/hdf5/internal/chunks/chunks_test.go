package chunks_test

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"io"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"

	"tensorfs/formats/hdf5/internal/chunks"
	"tensorfs/formats/tensor"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/test/fixture"
)

// tiled returns a square of 4-byte elements in shuffled and deflated tiles under one B-tree node.
func tiled(t testing.TB, side, tile int) (d chunks.Dataset, file, want []byte, tiles [][]byte) {
	want = fixture.Random(1, side*side*4)
	for i := 3; i < len(want); i += 4 {
		want[i] &= 3 // few distinct values, like the exponents of real weights
	}
	le, count := binary.LittleEndian, side/tile*side/tile
	node := append(le.AppendUint16([]byte("TREE\x01\x00"), uint16(count)), make([]byte, 16)...)
	for n := range count {
		row, column := n/(side/tile)*tile, n%(side/tile)*tile
		planes := make([]byte, 0, tile*tile*4)
		for plane := range 4 {
			for i := range tile * tile {
				planes = append(planes, want[((row+i/tile)*side+column+i%tile)*4+plane])
			}
		}
		var stored bytes.Buffer
		z, _ := zlib.NewWriterLevel(&stored, zlib.BestSpeed)
		if _, err := z.Write(planes); err != nil || z.Close() != nil {
			t.Fatal(err)
		}
		for _, field := range []int{stored.Len(), row, column, 0, len(file)} {
			node = le.AppendUint64(node, uint64(field))
		}
		file = append(file, stored.Bytes()...)
		tiles = append(tiles, stored.Bytes())
	}
	layout := le.AppendUint64([]byte{3, 2, 3}, uint64(len(file)))
	for _, dim := range []int{tile, tile, 4} {
		layout = le.AppendUint32(layout, uint32(dim))
	}
	return chunks.Dataset{
		Layout: layout, Filters: []chunks.Filter{{ID: 2, Values: []uint32{4}}, {ID: 1}},
		Shape: tensor.Shape{int64(side), int64(side)}, Width: 4, OffsetSize: 8, LengthSize: 8,
	}, append(file, node...), want, tiles
}

func mustNew(t testing.TB, d chunks.Dataset) tensor.Step {
	step, err := chunks.New(d)
	if err != nil {
		t.Fatal(err)
	}
	return step
}

func TestTilesAreWrittenInBands(t *testing.T) {
	d, file, want, _ := tiled(t, 512, 32)
	step := mustNew(t, d)
	out, err := decode(t, chunks.WithBand(step, 128<<10), file)
	if err != nil || !bytes.Equal(out.data, want) || out.writes != 8 || step.Name() != "chunked+shuffle+deflate" {
		t.Errorf("%s: %d writes, error %v", step.Name(), out.writes, err)
	}
}

func TestLargeChunkIsNotHeld(t *testing.T) {
	d, file, want, _ := tiled(t, 2048, 2048)
	out := make(codec.Buffer, len(want))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	err := mustNew(t, d).Decode(out, io.NewSectionReader(bytes.NewReader(file), 0, int64(len(file))))
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; err != nil || !bytes.Equal(out, want) || used > 6<<20 {
		t.Errorf("allocated %d bytes for %d, error %v", used, len(want), err)
	}
}

// failing is a file whose first bytes cannot be read.
type failing struct{ *bytes.Reader }

func (f failing) ReadAt(p []byte, at int64) (int, error) {
	if at == 0 {
		return 0, iotest.ErrTimeout
	}
	return f.Reader.ReadAt(p, at)
}

func TestFailedReadIsNotDamage(t *testing.T) {
	d, file, want, _ := tiled(t, 4, 2)
	src := io.NewSectionReader(failing{bytes.NewReader(file)}, 0, int64(len(file)))
	err := mustNew(t, d).Decode(make(codec.Buffer, len(want)), src)
	if !errors.Is(err, iotest.ErrTimeout) || explained(err) {
		t.Error(err)
	}
}

func TestRefusals(t *testing.T) {
	for want, edit := range map[string]func(*chunks.Dataset){
		`filter 32001 "blosc"`:   func(d *chunks.Dataset) { d.Filters[1] = chunks.Filter{ID: 32001} },
		`filter 305 "lzo"`:       func(d *chunks.Dataset) { d.Filters[1] = chunks.Filter{ID: 305, Name: "lzo"} },
		"both bzip2 and deflate": func(d *chunks.Dataset) { d.Filters[0].ID = 307 },
		"bytes in an lz4 chunk":  func(d *chunks.Dataset) { d.Filters[1].ID, d.Layout[14] = 32004, 4 },
		"more than once":         func(d *chunks.Dataset) { d.Filters[0].ID = 1 },
		"no element size":        func(d *chunks.Dataset) { d.Filters[0].Values = nil },
		"version 6":              func(d *chunks.Dataset) { d.Layout[0] = 6 },
		"damaged":                func(d *chunks.Dataset) { d.Layout = d.Layout[:12] },
		"chunks of [0, 2, 4]":    func(d *chunks.Dataset) { d.Layout[11] = 0 },
		"fit the shape [4]":      func(d *chunks.Dataset) { d.Shape = d.Shape[:1] },
		"impossible":             func(d *chunks.Dataset) { d.Shape[0] = 1 << 62 },
		"fill value":             func(d *chunks.Dataset) { d.Fill = []byte{1} },
	} {
		d, _, _, _ := tiled(t, 4, 2)
		edit(&d)
		if _, err := chunks.New(d); !explained(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestConstant(t *testing.T) {
	for _, c := range []struct{ fill, want []byte }{
		{nil, make([]byte, 5)}, {[]byte("abc"), bytes.Repeat([]byte("abc"), 1<<20)},
	} {
		out, err := decode(t, chunks.Constant(int64(len(c.want)), c.fill), nil)
		if err != nil || !bytes.Equal(out.data, c.want) {
			t.Errorf("%q: wrong bytes, or %v", c.fill, err)
		}
	}
}

// BenchmarkDecode compares decoding each shape of chunk with only inflating the same chunks by the standard library.
func BenchmarkDecode(b *testing.B) {
	for name, tile := range map[string]int{"tiles": 128, "one-chunk": 2048} {
		d, file, want, tiles := tiled(b, 2048, tile)
		b.Run(name+"/inflate-only", func(b *testing.B) {
			b.SetBytes(int64(len(want)))
			for b.Loop() {
				for _, stored := range tiles {
					z, _ := zlib.NewReader(bytes.NewReader(stored))
					if _, err := io.Copy(io.Discard, z); err != nil {
						b.Fatal(err)
					}
				}
			}
		})
		b.Run(name+"/decode", func(b *testing.B) {
			step := mustNew(b, d)
			b.SetBytes(step.Size())
			for b.Loop() {
				err := step.Decode(codec.Buffer(want), io.NewSectionReader(bytes.NewReader(file), 0, int64(len(file))))
				if err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
