package hdf5_test

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"reflect"
	"strings"
	"testing"

	"tensorfs/formats/hdf5"
	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
)

var le = binary.LittleEndian

func load(t testing.TB, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(fixture.Path("hdf5/" + name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func parse(t *testing.T, data []byte) (*tensor.Model, map[string]*tensor.Tensor) {
	t.Helper()
	model, err := hdf5.Parse(fixture.File("model.h5", data))
	if err != nil {
		t.Fatal(err)
	}
	byName := map[string]*tensor.Tensor{}
	for i := range model.Tensors {
		byName[model.Tensors[i].Name] = &model.Tensors[i]
	}
	return model, byName
}

func wantError(t *testing.T, err, kind error, words string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want %v with %q", err, kind, words)
	}
}

func wantRefusal(t *testing.T, data []byte, kind error, words string) {
	t.Helper()
	_, err := hdf5.Parse(fixture.File("model.h5", data))
	wantError(t, err, kind, words)
}

// from returns data from the first occurrence of mark.
func from(data []byte, mark string) []byte {
	before, _, _ := bytes.Cut(data, []byte(mark))
	return data[len(before):]
}

func TestAttributes(t *testing.T) {
	want := map[string]any{
		"note_39": "text 39", "unicode": "größe\n模型", "empty": "", "fixed": "ascii", "null": nil,
		"long": strings.Repeat("0123456789", 500), "large": strings.Repeat("abcde", 1000),
		"epoch": int64(3), "lr": 0.5, "best": true, "names": []any{"a", "bc"},
		"sizes": []any{[]any{int64(1), int64(2)}, []any{int64(3), int64(4)}},
	}
	for _, name := range []string{"attributes.h5", "attributes-latest.h5", "attributes-ordered.h5"} {
		model, tensors := parse(t, load(t, name))
		for _, got := range []map[string]any{model.Metadata, tensors["weight"].Attributes} {
			for key, value := range want {
				if found, has := got[key]; !has || !reflect.DeepEqual(found, value) {
					t.Errorf("%s: %s is %.100v", name, key, found)
				}
			}
		}
	}
}

func TestAttributesOfAnArrayTypeKeepEveryElement(t *testing.T) {
	model, _ := parse(t, load(t, "array-types.h5"))
	want := map[string]any{
		"floats": []any{1.5, 2.5, 3.5},
		"pairs":  []any{[]any{int64(1), int64(-2)}, []any{int64(3), int64(4)}},
	}
	if !reflect.DeepEqual(model.Metadata, want) {
		t.Errorf("got %v, want %v", model.Metadata, want)
	}
}

func TestBrokenAttributeCostsOnlyItself(t *testing.T) {
	data := bytes.ReplaceAll(load(t, "attributes.h5"), []byte("GCOL"), []byte("XXXX"))
	_, tensors := parse(t, data)
	weight := tensors["weight"]
	note, _ := weight.Attributes["note_0"].(map[string]any)
	if note["error"] == nil || weight.Attributes["lr"] != 0.5 || weight.Err() != nil {
		t.Errorf("got %v, %v", weight.Attributes["note_0"], weight.Err())
	}
}

func TestUnreadableDatasets(t *testing.T) {
	_, tensors := parse(t, load(t, "unservable.h5"))
	for name, words := range map[string]string{
		"strings": "variable length", "dangling": `"/nowhere"`, "outside": `"absent.h5"`,
	} {
		wantError(t, tensors[name].Err(), tensor.ErrUnsupported, words)
	}
	wantError(t, tensors["null"].Err(), tensor.ErrUnsupported, "dataspace is null")
}

func TestTruncated(t *testing.T) {
	for _, name := range []string{"storage.h5", "storage-latest.h5", "user-block.h5", "keras-archive.keras"} {
		data := load(t, name)
		start := len(data) - len(from(data, "\x89HDF"))
		for _, size := range []int{start + 8, start + 30, start + 200, len(data) - 1} {
			wantRefusal(t, data[:size], tensor.ErrTruncated, "truncated")
		}
	}
}

func TestAPieceOfAFamilyIsNotCalledTruncated(t *testing.T) {
	for _, name := range []string{"family-earliest-0.piece", "family-v110-0.piece"} {
		wantRefusal(t, load(t, name), tensor.ErrUnsupported, "h5repack 'NAME%d.h5' OUT.h5")
	}
}

func TestUserBlockAddedLater(t *testing.T) {
	data := load(t, "storage.h5")
	_, before := parse(t, data)
	_, after := parse(t, append(make([]byte, 1024), data...))
	for name := range before {
		want, _ := fixture.Bytes(&before[name].Parts[0])
		if got, err := fixture.Bytes(&after[name].Parts[0]); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s differs: %v", name, err)
		}
	}
}

func TestChecksums(t *testing.T) {
	for _, mark := range []string{"\x89HDF", "OHDR", "FRHP", "FHIB", "FHDB"} {
		data := load(t, "many-links-latest.h5")
		from(data, mark)[28] ^= 1
		wantRefusal(t, data, tensor.ErrMalformed, "checksum")
	}
}

func TestBrokenStructures(t *testing.T) {
	for words, patch := range map[string]func(data []byte){
		"no HDF5 signature": func(data []byte) { data[1] = 0 },
		"no symbol node":    func(data []byte) { from(data, "SNOD")[0] = 0 },
		"local heap, of":    func(data []byte) { le.PutUint64(from(data, "HEAP")[8:], 1<<60) },
		"symbol node, of":   func(data []byte) { le.PutUint16(from(data, "SNOD")[6:], 0xFFFF) },
		"has a cycle": func(data []byte) {
			node := from(data, "TREE")
			node[5] = 1
			le.PutUint64(node[32:], uint64(len(data)-len(node)))
		},
		"continues in a cycle": func(data []byte) {
			first := le.Uint64(data[64:]) + 16
			le.PutUint16(data[first:], 0x10)
			le.PutUint64(data[first+8:], first)
		},
	} {
		data := load(t, "hard-links.h5")
		patch(data)
		wantRefusal(t, data, tensor.ErrMalformed, words)
	}
}

func TestDataOutsideTheFileCostsOneTensor(t *testing.T) {
	data := load(t, "storage.h5")
	_, tensors := parse(t, data)
	part := tensors["rank5"].Parts[0]
	layout := le.AppendUint64(le.AppendUint64(nil, uint64(part.Offset)), uint64(part.Length))
	le.PutUint64(from(data, string(layout)), 1<<63)
	_, tensors = parse(t, data)
	wantError(t, tensors["rank5"].Err(), tensor.ErrMalformed, "outside the file")
	if err := tensors["scalar"].Err(); err != nil {
		t.Error(err)
	}
}

func TestKerasArchive(t *testing.T) {
	model, _ := parse(t, load(t, "keras-archive.keras"))
	config, _ := model.Metadata["config.json"].(map[string]any)
	if config["class_name"] != "Sequential" || len(model.Guarded) != 3 {
		t.Errorf("got %v and %d guarded members", config["class_name"], len(model.Guarded))
	}
	if group, _ := model.Metadata["vars"].(map[string]any); group["name"] != "sequential" {
		t.Errorf("the group vars has %v", group)
	}
	for name, words := range map[string]string{"model.weights.h5": "unzip", "other.h5": "no member"} {
		var packed bytes.Buffer
		archive := zip.NewWriter(&packed)
		member, err := archive.Create(name)
		if err == nil {
			_, err = member.Write(load(t, "keras.weights.h5"))
		}
		if err := errors.Join(err, archive.Close()); err != nil {
			t.Fatal(err)
		}
		wantRefusal(t, packed.Bytes(), tensor.ErrUnsupported, words)
	}
}
