package overlay_test

import (
	"fmt"
	"math"
	"os"
	"reflect"
	"strings"
	"testing"

	. "tensorfs/internal/test/modeltest" //nolint:revive // its helpers fill most lines here

	"tensorfs/internal/model"
	"tensorfs/internal/model/sidecar"
	"tensorfs/internal/vfs/overlay"
)

func applyOverlay(t *testing.T, m *model.Model, dir string) (*model.Model, string, error) {
	edits, err := overlay.Read(dir)
	if err != nil {
		t.Fatal(err)
	}
	edited, err := edits.Apply(t.Context(), m)
	if err != nil {
		return nil, "", err
	}
	return edited, strings.Join(edited.Notes(), "\n"), nil
}

type texts = map[string]string

func TestOverlays(t *testing.T) {
	m := ToEdit(t)
	before := Describe(t, m)
	withIgnoredFiles := texts{"l.b.bin": "B", "x.txt": "", "x.json": "{", "._l.b.bin": "", sidecar.IndexName: "stale"}
	addedInParts := texts{
		"t.json": SparseSidecar, "t/i.bin": "I", "t/i.json": OneByte, "t/v.bin": "V", "t/v.json": OneByte,
	}
	for _, c := range []struct {
		edits      texts
		want, note string
	}{
		{withIgnoredFiles, "-l.b, l.b=B", ""},
		{texts{"l/b.bin": "B", "s/v.bin": "V"}, "-l.b, -s, l.b=B, s=i:iv:V", ""},
		{texts{"l.a.json": `{"dtype": "int16", "shape": [], "nbytes": 7}`}, "-l.a, l.a=int16 []aa", ""},
		{texts{"l.a.json": `{"shape": [2, 1]}`}, "-l.a, l.a=uint8 [2 1]aa", ""},
		{texts{"l.b.json": `{"dtype": "float32"}`, "l.b.bin": "1234"}, "-l.b, l.b=float32 [1]1234", ""},
		{texts{"s/v.json": `{"dtype": "int8"}`, "s.json": `{"dtype": "int8"}`}, "-s, s=i:iv:int8 [1]v", ""},
		{texts{"s.json": OneByte, "s.bin": "S"}, "-s, s=S", ""},
		{texts{"a/n.json": OneByte, "a/n.bin": "n"}, "a/n=n", ""},
		{texts{"l/n.json": OneByte, "l/n.bin": "n"}, "l.n=n", ""},
		{texts{"a/n.json": `{"name": "a.n", "dtype": "uint8", "shape": [1]}`, "a/n.bin": "n"}, "a.n=n", ""},
		{texts{"n.json": `{"name": "l.b", "dtype": "uint8", "shape": [1]}`, "n.bin": "n"}, "n=n", ""},
		{addedInParts, "t=i:Iv:V", ""},
		{texts{"l.b.json": `{"name": "z", "dtype": "uint8", "shape": [1]}`}, "", `"name" is ignored`},
		{texts{"gone.json": OneByte, "t.json": SparseSidecar}, "", "gone.json: ignored"},
		{texts{}, "", "no edit"},
	} {
		edited, notes, err := applyOverlay(t, m, TextFiles(c.edits).Write(t))
		if err != nil || !strings.Contains(notes, c.note) || c.note == "" && notes != "" {
			t.Fatalf("%v: got %v, and the notes %q", c.edits, err, notes)
		}
		WantChanges(t, before, Describe(t, edited), c.want)
		WantChanges(t, before, Describe(t, m), "")
	}
}

func TestABrokenOverlayIsRefused(t *testing.T) {
	m := ToEdit(t)
	lacksAPart := texts{"t.json": SparseSidecar, "t/i.bin": "I", "t/i.json": OneByte}
	for words, edits := range map[string]texts{
		"l.b.bin: it has 2 bytes, but its sidecar says 1": {"l.b.bin": "12"},
		"l.b.bin: it has 1 bytes, but its sidecar says 2": {"l.b.bin": "1", "l.b.json": `{"dtype": "float16"}`},
		"takes 2 bytes, but the source has 1":             {"l.b.json": `{"dtype": "float16"}`},
		`the dtype "f17" is unknown`:                      {"l.b.json": `{"dtype": "f17"}`},
		"negative or overflows":                           {"l.b.json": `{"shape": [-1]}`},
		"l.b.json: its JSON is not valid":                 {"l.b.json": "{"},
		"n.bin: the source has no tensor":                 {"n.bin": "1"},
		"n.json: a sidecar needs":                         {"n.bin": "1", "n.json": "{}"},
		"are the same tensor":                             {"l.b.bin": "1", "l/b.bin": "2"},
		"has that tensor in parts":                        {"s.bin": "1"},
		"no part has its dtype":                           {"s.json": `{"dtype": "int8"}`},
		`gives the part "v" another`:                      {"s.json": `{"parts": {"i": {}, "v": {"dtype": "int8"}}}`},
		`its part "v" has no sidecar`:                     lacksAPart,
		"a view cannot be edited":                         {".tensorfs/float32/l.b.bin": "1234"},
		"__metadata__.json: ":                             {sidecar.MetadataName: "[]"},
	} {
		if _, _, err := applyOverlay(t, m, TextFiles(edits).Write(t)); !strings.Contains(fmt.Sprint(err), words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
}

func TestAnOverlayKeepsTheTypesOfValuesThatItRepeats(t *testing.T) {
	m := ToEdit(t)
	m.Header().Metadata = map[string]any{
		"bytes": []byte("x"), "in": map[string]any{"inf": math.Inf(1), "n": 1}, "gone": true,
	}
	copied := CopyOfMount(t, m, true)
	copied[sidecar.MetadataName] = []byte(`{"bytes": "eA==", "in": {"inf": "Infinity", "n": 2}}`)
	edited, notes, err := applyOverlay(t, m, copied.Write(t))
	want := map[string]any{"bytes": []byte("x"), "in": map[string]any{"inf": math.Inf(1), "n": uint64(2)}}
	if err != nil || notes != "" || !reflect.DeepEqual(edited.Header().Metadata, want) {
		t.Fatalf("got %v, %q, %v", edited, notes, err)
	}
	WantChanges(t, Describe(t, m), Describe(t, edited), "")
}

func TestAnOverlayFollowsLinksOnlyToTheSourcesFolders(t *testing.T) {
	m, dir := ToEdit(t), t.TempDir()
	for _, name := range []string{"/l", "/other"} {
		if err := os.Symlink(Files{"b.bin": []byte("B")}.Write(t), dir+name); err != nil {
			t.Fatal(err)
		}
	}
	edited, notes, err := applyOverlay(t, m, dir)
	if err != nil || !strings.Contains(notes, "other: not read") {
		t.Fatal(notes, err)
	}
	WantChanges(t, Describe(t, m), Describe(t, edited), "-l.b, l.b=B")
}

func TestAnOverlaysFileIsNotTiedToASourceFileOfItsName(t *testing.T) {
	m := MustOpen(t, TextFiles(texts{"a.bin": "1", "a.json": `{"name": "b", "dtype": "uint8", "shape": [1]}`}).Write(t))
	edited, _, err := applyOverlay(t, m, TextFiles(texts{"a.bin": "2", "a.json": OneByte}).Write(t))
	if err != nil {
		t.Fatal(err)
	}
	if _, tied := model.FindTies(edited.Header().Tensors).TiedTo(1); tied {
		t.Error("different bytes are tied")
	}
}
