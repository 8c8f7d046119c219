package model

import (
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/tree"
)

const sparseSidecar = `{"dtype": "uint8", "shape": [4], "layout": "x", "parts": {"i": {}, "v": {}}}`

// toEdit has plain names, one with both separators, one that is not its path, and a tensor in parts.
func toEdit(t *testing.T) *Model {
	return mustOpen(t, textFiles(map[string]string{
		treeMetadata: "{}", "l.a.bin": "aa", "l.a.json": `{"dtype": "uint8", "shape": [2], "attributes": {"k": 1}}`,
		"l.b.bin": "b", "l.b.json": oneByte, "g/h.w.bin": "w", "g/h.w.json": oneByte,
		"odd.bin": "o", "odd.json": `{"name": "/odd", "dtype": "uint8", "shape": [1]}`,
		"s.json": sparseSidecar, "s/i.bin": "i", "s/i.json": oneByte, "s/v.bin": "v", "s/v.json": oneByte,
	}).write(t))
}

// describe gives "name=part:dtype[shape]bytes" for each tensor, and leaves out uint8[1].
func describe(t *testing.T, m *Model, header *tensor.Model) (lines []string) {
	for _, each := range header.Tensors {
		line := each.Name + "="
		for _, part := range each.Parts {
			data, err := readPart(m, &part)
			if err != nil {
				t.Fatal(err)
			}
			line += strings.TrimPrefix(part.Name+":", ":") + strings.TrimPrefix(fmt.Sprintf("%s %d", part.DType, []int64(part.Shape)), "uint8 [1]") + string(data)
		}
		lines = append(lines, line)
	}
	return lines
}

// wantChanges compares the lines that went, marked "-", and those that came.
func wantChanges(t *testing.T, before, after []string, want string) {
	t.Helper()
	var got []string
	for _, line := range before {
		if !slices.Contains(after, line) {
			got = append(got, "-"+strings.Split(line, "=")[0])
		}
	}
	got = append(got, slices.DeleteFunc(after, func(line string) bool { return slices.Contains(before, line) })...)
	if strings.Join(got, ", ") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func copyOfMount(t *testing.T, m *Model, nest bool) files {
	layout, copied := tree.New(m.Header(), nest), files{}
	var walk func(tree.Node)
	walk = func(folder tree.Node) {
		for _, node := range layout.List(folder, 0) {
			var err error
			switch layout.Kind(node) {
			case tree.Folder:
				walk(node)
			case tree.Data:
				copied[layout.Path(node)], err = readPart(m, layout.Part(node))
			default:
				copied[layout.Path(node)], err = io.ReadAll(layout.Text(node))
			}
			if err != nil {
				t.Fatal(err)
			}
		}
	}
	walk(tree.Root)
	return copied
}

func TestMovedFilesAreNamedByTheirPaths(t *testing.T) {
	m := toEdit(t)
	for _, c := range []struct {
		nest        bool
		moves, want string // FROM>TO moves, and FROM+TO copies, a stem or a folder
	}{
		{false, "", ""},
		{true, "", ""},
		{false, "l.b>l.c", "-l.b, l.c=b"},
		{false, "l.b>l/b", "-l.b, l/b=b"},
		{false, "l.b+c", "c=b"},
		{false, "g>k", "-g/h.w, k/h.w=w"},
		{false, "s>t", "-s, t=i:iv:v"},
		{false, "s+t", "t=i:iv:v"},
		{false, "l.b>t odd>l.b t>odd", "-/odd, -l.b, /odd=b, l.b=o"},
		{false, "s/i>t s/v>s/i t>s/v", "-s, s=i:vv:i"},
		{false, "l.b+s/v", "-s, s=i:iv:b"},
		{false, "s/v+s/copy s/v+u", "s/copy=v, u=v"},
		{false, "s/v>s/renamed", ""},
		{true, "l>m/n", "-l.a, -l.b, m.n.a=uint8 [2]aa, m.n.b=b"},
		{true, "g/h/w>g/h/x", "-g/h.w, g/h.x=w"},
		{true, "g>k", "-g/h.w, k/h.w=w"},
		{true, "s>l/s", "-s, l.s=i:iv:v"},
	} {
		t.Run(c.moves, func(t *testing.T) {
			copied := copyOfMount(t, m, c.nest)
			for move := range strings.FieldsSeq(c.moves) {
				from, to, _ := strings.Cut(strings.ReplaceAll(move, "+", ">"), ">")
				for name, data := range maps.Clone(copied) {
					if rest, found := strings.CutPrefix(name, from); found && (rest == ".bin" || rest == ".json" || rest[0] == '/') {
						if copied[to+rest] = data; strings.Contains(move, ">") {
							delete(copied, name)
						}
					}
				}
			}
			edited := mustOpen(t, copied.write(t))
			wantChanges(t, describe(t, m, m.Header()), describe(t, edited, edited.Header()), c.want)
		})
	}
}

func TestASidecarsNameCountsUnlessTheIndexHasIt(t *testing.T) {
	m := toEdit(t)
	copied := copyOfMount(t, m, false)
	copied["l.b.json"] = []byte(`{"name": "v", "dtype": "uint8", "shape": [1]}`)
	edited := mustOpen(t, copied.write(t))
	wantChanges(t, describe(t, m, m.Header()), describe(t, edited, edited.Header()), "-l.b, v=b")
}

func applyOverlay(t *testing.T, header *tensor.Model, dir string) (*tensor.Model, string, error) {
	overlay, err := OpenOverlay(dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { overlay.Close() })
	edited, err := overlay.Apply(header)
	return edited, strings.Join(overlay.Notes(), "\n"), err
}

type texts = map[string]string

func TestOverlays(t *testing.T) {
	m := toEdit(t)
	before := describe(t, m, m.Header())
	for _, c := range []struct {
		files      texts
		want, note string
	}{
		{texts{"l.b.bin": "B", "x.txt": "", "x.json": "{", "._l.b.bin": "", treeIndex: "stale"}, "-l.b, l.b=B", ""},
		{texts{"l/b.bin": "B", "s/v.bin": "V"}, "-l.b, -s, l.b=B, s=i:iv:V", ""},
		{texts{"l.a.json": `{"dtype": "int16", "shape": [], "nbytes": 7}`}, "-l.a, l.a=int16 []aa", ""},
		{texts{"l.a.json": `{"shape": [2, 1]}`}, "-l.a, l.a=uint8 [2 1]aa", ""},
		{texts{"l.b.json": `{"dtype": "float32"}`, "l.b.bin": "1234"}, "-l.b, l.b=float32 [1]1234", ""},
		{texts{"s/v.json": `{"dtype": "int8"}`, "s.json": `{"dtype": "int8"}`}, "-s, s=i:iv:int8 [1]v", ""},
		{texts{"s.json": oneByte, "s.bin": "S"}, "-s, s=S", ""},
		{texts{"a/n.json": oneByte, "a/n.bin": "n"}, "a/n=n", ""},
		{texts{"l/n.json": oneByte, "l/n.bin": "n"}, "l.n=n", ""},
		{texts{"a/n.json": `{"name": "a.n", "dtype": "uint8", "shape": [1]}`, "a/n.bin": "n"}, "a.n=n", ""},
		{texts{"n.json": `{"name": "l.b", "dtype": "uint8", "shape": [1]}`, "n.bin": "n"}, "n=n", ""},
		{texts{"t.json": sparseSidecar, "t/i.bin": "I", "t/i.json": oneByte, "t/v.bin": "V", "t/v.json": oneByte}, "t=i:Iv:V", ""},
		{texts{"l.b.json": `{"name": "z", "dtype": "uint8", "shape": [1]}`}, "", `"name" is ignored`},
		{texts{"gone.json": oneByte, "t.json": sparseSidecar}, "", "gone.json: ignored"},
		{texts{}, "", "no edit"},
	} {
		edited, notes, err := applyOverlay(t, m.Header(), textFiles(c.files).write(t))
		if err != nil || !strings.Contains(notes, c.note) || c.note == "" && notes != "" {
			t.Fatalf("%v: got %v, and the notes %q", c.files, err, notes)
		}
		wantChanges(t, before, describe(t, m, edited), c.want)
		wantChanges(t, before, describe(t, m, m.Header()), "")
	}
}

func TestABrokenOverlayIsRefused(t *testing.T) {
	header := toEdit(t).Header()
	for words, files := range map[string]texts{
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
		`its part "v" has no sidecar`:                     {"t.json": sparseSidecar, "t/i.bin": "I", "t/i.json": oneByte},
		"a view cannot be edited":                         {".tensorfs/float32/l.b.bin": "1234"},
		"__metadata__.json: ":                             {treeMetadata: "[]"},
	} {
		if _, _, err := applyOverlay(t, header, textFiles(files).write(t)); !strings.Contains(fmt.Sprint(err), words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
}

func TestAnOverlayKeepsTheTypesOfValuesThatItRepeats(t *testing.T) {
	m := toEdit(t)
	m.Header().Metadata = map[string]any{"bytes": []byte("x"), "in": map[string]any{"inf": math.Inf(1), "n": 1}, "gone": true}
	copied := copyOfMount(t, m, true)
	copied[treeMetadata] = []byte(`{"bytes": "eA==", "in": {"inf": "Infinity", "n": 2}}`)
	edited, notes, err := applyOverlay(t, m.Header(), copied.write(t))
	want := map[string]any{"bytes": []byte("x"), "in": map[string]any{"inf": math.Inf(1), "n": uint64(2)}}
	if err != nil || notes != "" || !reflect.DeepEqual(edited.Metadata, want) {
		t.Fatalf("got %v, %q, %v", edited, notes, err)
	}
	wantChanges(t, describe(t, m, m.Header()), describe(t, m, edited), "")
}

func TestAnOverlayFollowsLinksOnlyToTheSourcesFolders(t *testing.T) {
	m, dir := toEdit(t), t.TempDir()
	for _, name := range []string{"/l", "/other"} {
		if err := os.Symlink(files{"b.bin": []byte("B")}.write(t), dir+name); err != nil {
			t.Fatal(err)
		}
	}
	edited, notes, err := applyOverlay(t, m.Header(), dir)
	if err != nil || !strings.Contains(notes, "other: not read") {
		t.Fatal(notes, err)
	}
	wantChanges(t, describe(t, m, m.Header()), describe(t, m, edited), "-l.b, l.b=B")
}

func TestAnOverlaysFileIsNotTiedToASourceFileOfItsName(t *testing.T) {
	m := mustOpen(t, textFiles(texts{"a.bin": "1", "a.json": `{"name": "b", "dtype": "uint8", "shape": [1]}`}).write(t))
	edited, _, err := applyOverlay(t, m.Header(), textFiles(texts{"a.bin": "2", "a.json": oneByte}).write(t))
	if err != nil {
		t.Fatal(err)
	}
	if _, tied := tree.New(edited, false).TiedTo(1); tied {
		t.Error("different bytes are tied")
	}
}
