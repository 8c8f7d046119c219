package flax_test

import (
	"bytes"
	"errors"
	"os"
	"reflect"
	"strings"
	"testing"

	. "tensorfs/internal/test/modeltest" //nolint:revive // its helpers fill most lines here

	"tensorfs/formats/flax"
	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
)

func saved(t testing.TB, name string) []byte {
	data, err := os.ReadFile(fixture.Path(name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func text(s string) string { return string([]byte{0xa0 + byte(len(s))}) + s }

// vector encodes an array that claims count elements, whatever data holds.
func vector(dtype string, count byte, data string) string {
	body := "\x93\x91" + string(count) + text(dtype) + "\xc4" + string(byte(len(data))) + data
	return "\xc7" + string(byte(len(body))) + "\x01" + body
}

func dict(pairs ...string) string {
	encoded := string([]byte{0x80 + byte(len(pairs)/2)})
	for i := 0; i < len(pairs); i += 2 {
		encoded += text(pairs[i]) + pairs[i+1]
	}
	return encoded
}

func holding(data string) string { return dict("w", vector("uint8", byte(len(data)), data)) }

func parse(data string) (*tensor.Model, error) { return flax.Parse(fixture.File("m", []byte(data))) }

func TestPlainValuesAreMetadata(t *testing.T) {
	m, err := parse(string(saved(t, "flax/tree.msgpack")))
	want := map[string]any{
		"layers": []any{map[string]any{"units": int64(3)}, nil}, "name": "tiny", "step": uint64(300),
		"root": []any{0.0, 1.0},
	}
	if err != nil || !reflect.DeepEqual(m.Metadata, want) {
		t.Errorf("got %#v, %v", m, err)
	}
}

func TestEveryCutIsRefused(t *testing.T) {
	for _, name := range []string{"flax/tree.msgpack", "flax/chunked.msgpack"} {
		data := string(saved(t, name))
		for length := range len(data) {
			if _, err := parse(data[:length]); !errors.Is(err, tensor.ErrTruncated) {
				t.Fatalf("%s cut at %d: %v", name, length, err)
			}
		}
	}
}

func chunked(count string, chunks ...string) string {
	return dict("w", dict("__msgpack_chunked_array__", "\xc3", "shape", dict("0", count), "chunks", dict(chunks...)))
}

func TestFaultsAreNamed(t *testing.T) {
	one := vector("uint8", 1, "a")
	for words, data := range map[string]string{
		"2 more bytes":         holding("a") + "\x00\x00",
		"extension type 9":     dict("a", "\xd4\x09\x00"),
		"levels of nesting":    strings.Repeat("\x91", 200) + one,
		"truncated":            "\xdd\xff\xff\xff\xff" + one,
		"give its folder":      dict("a", one, "b", text("PLACEHOLDER://b")),
		"T5X":                  dict("a", one, "b", dict("driver", text("zarr"), "kvstore", dict())),
		"or a chunk":           chunked("\x02", "0", one, "2", one),
		"chunks have 2 bytes":  chunked("\x03", "0", one, "1", one),
		"two types":            chunked("\x02", "0", one, "1", vector("int8", 1, "a")),
		"3 bytes are not int4": dict("a", vector("int4", 6, "abc")),
	} {
		m, err := parse(data)
		if err == nil {
			err = m.Tensors[0].Err()
		}
		if err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
}

func TestOnlyFilesWithArraysAreClaimed(t *testing.T) {
	for _, data := range []string{
		"", dict("a", "\x01"), dict("a", "\xd4\x01\x00"), `model_checkpoint_path: "ckpt-1"`, "\x93NUMPY", "\x80\x04}.",
	} {
		if flax.Resembles(nil, fixture.File("m", []byte(data))) {
			t.Errorf("claimed %q", data)
		}
	}
	late := dict("notes", "\xda\x20\x00"+strings.Repeat("x", 0x2000), "w", vector("uint8", 1, "a"))
	WantContents(t, MustOpen(t, fixture.Write(t, []byte(late), t.TempDir(), "state")), map[string]string{"w": "a"})
}

func TestFolders(t *testing.T) {
	arrays := string(saved(t, "flax/tree.msgpack"))
	for name, files := range map[string]map[string]string{
		"the usual name": {"flax_model.msgpack": holding("right"), "opt_state.msgpack": arrays},
		"the last step":  {"checkpoint_900": arrays, "checkpoint_1000": holding("right"), "checkpoint_tmp": arrays},
		"a subfolder":    {"unet/diffusion_flax_model.msgpack": holding("right")},
		"another format": {"flax_model.msgpack": arrays, "sub/a.safetensors": string(ShardOf("w", "right"))},
	} {
		t.Run(name, func(t *testing.T) {
			WantContents(t, MustOpen(t, TextFiles(files).Write(t)), map[string]string{"w": "right"})
		})
	}
	WantRefusal(t, TextFiles(map[string]string{"seed1_step_1": arrays, "seed2_step_1": arrays}).Write(t),
		tensor.ErrMalformed, "several models")
}

func TestAPickleInASubfolderComesFirst(t *testing.T) {
	for _, c := range fixture.Cases(t) {
		if data, err := os.ReadFile(c.Source); err == nil && strings.HasSuffix(c.Source, ".pkl") {
			dir := Files{"flax_model.msgpack": []byte(holding("a")), "sub/a.pkl": data}.Write(t)
			if format := MustOpen(t, dir).Header().Format; format != "pickle" {
				t.Errorf("opened as %s", format)
			}
			return
		}
	}
	t.Fatal("no pickle among the cases")
}

func TestAnIndexJoinsKeysWithSlashes(t *testing.T) {
	dir := TextFiles(map[string]string{
		"flax_model-00001-of-00002.msgpack": dict("a", holding("1")),
		"flax_model-00002-of-00002.msgpack": dict("b", holding("2")),
		"flax_model.msgpack.index.json": `{"weight_map": {"a/w": "flax_model-00001-of-00002.msgpack", ` +
			`"b/w": "flax_model-00002-of-00002.msgpack"}}`,
	}).Write(t)
	WantContents(t, MustOpen(t, dir), map[string]string{"a.w": "1", "b.w": "2"})
}

type counted struct {
	tensor.File
	bytes int
}

func (c *counted) ReadAt(p []byte, offset int64) (int, error) {
	c.bytes += len(p)
	return c.File.ReadAt(p, offset)
}

func TestPayloadsAreNotRead(t *testing.T) {
	mebibyte := "\xc9\x00\x10\x00\x12\x01\x93\x91\xce\x00\x10\x00\x00" + text("uint8") +
		"\xc6\x00\x10\x00\x00" + string(bytes.Repeat([]byte{7}, 1<<20))
	file := &counted{File: fixture.File("m", []byte(dict("a", mebibyte, "b", mebibyte)))}
	if m, err := flax.Parse(file); err != nil || len(m.Tensors) != 2 || file.bytes > 16<<10 {
		t.Errorf("read %d bytes, and got %v, %v", file.bytes, m, err)
	}
}

func FuzzParse(f *testing.F) {
	for _, name := range []string{"flax/tree.msgpack", "flax/chunked.msgpack", "orbax/aggregate/checkpoint"} {
		f.Add(saved(f, name))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		m, _, err := flax.ParseTree(fixture.File("m", data))
		if err != nil {
			return
		}
		for _, each := range m.Tensors {
			part := each.Parts[0]
			size, known := each.DType.Size(each.Shape)
			if part.Err == nil && (known && size != part.Size || part.Offset+part.Length > int64(len(data))) {
				t.Fatalf("%q is %+v", each.Name, part)
			}
		}
	})
}
