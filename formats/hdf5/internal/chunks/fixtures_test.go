package chunks_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/hdf5"
	"tensorfs/formats/hdf5/internal/chunks"
	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
)

// sample is a dataset that h5py wrote.
type sample struct {
	chunks.Dataset
	file   []byte
	steps  []tensor.Step
	sha256 string
}

// samples returns the chunked datasets of the fixtures, by "case/name".
func samples(t testing.TB) map[string]sample {
	found := map[string]sample{}
	for _, c := range fixture.Cases(t) {
		_, name, ours := strings.Cut(c.Name, "chunks-")
		if !ours {
			continue
		}
		file, err := os.ReadFile(fixture.Path("hdf5/chunks-" + name + ".h5"))
		if err != nil {
			t.Fatal(err)
		}
		model, err := hdf5.Parse(fixture.File(name, file))
		if err != nil {
			t.Fatal(err)
		}
		for _, each := range model.Tensors {
			part := each.Parts[0]
			if part.Err != nil {
				t.Fatalf("%s/%s: %v", name, each.Name, part.Err)
			}
			if len(part.Steps) == 0 {
				continue
			}
			answer := c.Tensors[slices.IndexFunc(c.Tensors, func(a fixture.Answer) bool { return a.Name == each.Name })]
			if d, chunked := chunks.Described(part.Steps[0]); chunked {
				found[name+"/"+each.Name] = sample{d, file[part.Offset:][:part.Length], part.Steps, answer.SHA256}
			}
		}
	}
	if len(found) < 100 {
		t.Fatalf("only %d chunked datasets", len(found))
	}
	return found
}

// once is an output that counts the writes, and fails the test if a byte is written twice.
type once struct {
	t       testing.TB
	data    []byte
	written []bool
	writes  int
}

func (o *once) WriteAt(p []byte, at int64) (int, error) {
	o.writes++
	for i := range int64(len(p)) {
		if o.written[at+i] {
			o.t.Fatalf("byte %d is written twice", at+i)
		}
		o.written[at+i] = true
	}
	return copy(o.data[at:], p), nil
}

func decode(t testing.TB, step tensor.Step, file []byte) (*once, error) {
	out := &once{t: t, data: make([]byte, step.Size()), written: make([]bool, step.Size())}
	err := step.Decode(out, io.NewSectionReader(bytes.NewReader(file), 0, int64(len(file))))
	if i := slices.Index(out.written, false); err == nil && i >= 0 {
		t.Fatalf("byte %d is never written", i)
	}
	return out, err
}

func explained(err error) bool {
	kinds := []error{tensor.ErrCorrupt, tensor.ErrMalformed, tensor.ErrTruncated, tensor.ErrUnsupported}
	return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}

func TestEveryBandSizeGivesWhatH5pyReads(t *testing.T) {
	keys := map[[2]string]string{}
	for name, s := range samples(t) {
		for _, band := range []int64{1, 50, 100, 200, 700, 1500, 1 << 20} {
			out, err := decode(t, chunks.WithBand(s.steps[0], band), s.file)
			if err != nil {
				t.Errorf("%s, band of %d: %v", name, band, err)
				break
			}
			if data, _ := fixture.Decode(out.data, s.steps[1:]...); fixture.SHA256(data) != s.sha256 {
				t.Errorf("%s, band of %d: wrong bytes", name, band)
			}
		}
		file, _, _ := strings.Cut(name, "/")
		key := [2]string{file, s.steps[0].Key()}
		if other, taken := keys[key]; taken {
			t.Errorf("%s and %s have one key", name, other)
		}
		keys[key] = name
	}
}

func TestDamageUnderChecksumsNeverGivesWrongBytes(t *testing.T) {
	fixture.Large(t)
	all := samples(t)
	for _, name := range []string{
		"fletcher32", "shuffle+deflate+fletcher32", "fletcher32+deflate+shuffle", "deflate+fletcher32+shuffle",
		"shuffle+lzf+fletcher32", "shuffle+zstd+fletcher32", "shuffle+lz4+fletcher32", "shuffle+bzip2+fletcher32",
	} {
		s, found := all["filters/"+name]
		if !found {
			s = all["plugins/"+name]
		}
		want, _ := decode(t, s.steps[0], s.file)
		refused := 0
		for i := 0; i < len(s.file); i += 13 {
			s.file[i] ^= 0x10
			got, err := decode(t, s.steps[0], s.file)
			s.file[i] ^= 0x10
			if explained(err) {
				refused++
			} else if err != nil || !bytes.Equal(got.data, want.data) {
				t.Fatalf("%s, byte %d: wrong bytes or kind of error: %v", name, i, err)
			}
		}
		if refused == 0 {
			t.Errorf("%s: no damage was noticed", name)
		}
	}
}

func TestSizesInACompressedChunkAreChecked(t *testing.T) {
	all := samples(t)
	const lz4Start, zstdStart = "\x00\x00\x00\x00\x00\x00\x02\x80\x00\x00\x02\x80", "\x28\xb5\x2f\xfd\x60"
	for _, c := range []struct{ name, old, edited, want string }{
		{"lz4", lz4Start, "\x00\x00\x01" + lz4Start[3:], "claims 1099511628416 bytes"},
		{"lz4", lz4Start, lz4Start[:10] + "\x00\x00", "blocks of 0"},
		{"lz4", lz4Start + "\x00", lz4Start + "\x7f", "cannot be stored in"},
		{"zstd", zstdStart + "\x80", zstdStart[:4] + "\x00\xa0", "zstd window over the limit"}, // 1 GiB
	} {
		s := all["plugins/"+c.name]
		_, err := decode(t, s.steps[0], bytes.ReplaceAll(s.file, []byte(c.old), []byte(c.edited)))
		if !explained(err) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestDamagedVersion1Tree(t *testing.T) {
	s := samples(t)["layout3/deep"]
	root := int(binary.LittleEndian.Uint64(s.Layout[3:]))
	const head, key, entry = 24, 32, 40
	leaf := int(binary.LittleEndian.Uint64(s.file[root+head+key:]))
	for _, c := range []struct {
		want      string
		at, value int
	}{
		{"no fitting B-tree node", root + head + key, root},
		{"twice", root + head + entry + key, leaf},
		{"twice", leaf + head + entry + 16, 0},
		{"past its end", leaf + head + key, len(s.file)},
		{"more data", leaf + head, 2},
		{"ends before", leaf + head, 0},
		{"larger than the file", leaf + 6, 0xffff},
	} {
		file := slices.Clone(s.file)
		binary.LittleEndian.PutUint64(file[c.at:], uint64(c.value))
		if _, err := decode(t, s.steps[0], file); !explained(err) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestBaseShiftsEveryAddress(t *testing.T) {
	all := samples(t)
	for _, name := range []string{"layout3/two", "layout4/two", "layout4/first", "layout4/implicit"} {
		s := all[name]
		s.Base += 512
		step, _ := chunks.New(s.Dataset)
		out, err := decode(t, step, append(make([]byte, 512), s.file...))
		if err != nil || fixture.SHA256(out.data) != s.sha256 {
			t.Errorf("%s: wrong bytes, or %v", name, err)
		}
	}
}

// FuzzDecode changes a sample's layout message and a range of its file.
func FuzzDecode(f *testing.F) {
	all := samples(f)
	for name, s := range all {
		f.Add(name, s.Layout, uint32(len(s.file)/2), []byte{0}, uint16(100))
	}
	f.Fuzz(func(t *testing.T, name string, layout []byte, at uint32, patch []byte, band uint16) {
		s, found := all[name]
		if !found {
			return
		}
		s.Layout, s.file = layout, slices.Clone(s.file)
		copy(s.file[int(at)%len(s.file):], patch)
		step, err := chunks.New(s.Dataset)
		if err == nil {
			_, err = decode(t, chunks.WithBand(step, int64(band)+1), s.file)
		}
		if err != nil && !explained(err) {
			t.Fatal(err)
		}
	})
}
