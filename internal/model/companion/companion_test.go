package companion_test

import (
	"context"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tensorfs/internal/model"
	"tensorfs/internal/model/load"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/vfs/tree"
)

// files maps paths to contents. These stand for contents too.
type files map[string]string

const (
	weights = "<the model>"
	adapter = "<an adapter>"
	broken  = "<cannot be read>"
	empty   = "<an empty folder>"
)

func (f files) with(more files) files {
	all := maps.Clone(f)
	maps.Copy(all, more)
	return all
}

// write lays files out as the Hugging Face cache does, each behind a symlink.
func (f files) write(t *testing.T) string {
	dir, blobs := t.TempDir(), t.TempDir()
	for name, text := range f {
		data, blob := []byte(text), filepath.Join(blobs, name)
		switch text {
		case weights:
			data = fixture.Safetensors(map[string][]byte{"w": []byte("mounted")})
		case adapter:
			data = fixture.Safetensors(map[string][]byte{"base_model.model.q.lora_A.weight": []byte("mounted")})
		}
		if text != broken {
			fixture.Write(t, data, blob)
		}
		link := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(link), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.Symlink(blob, link); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// viewOf reads all of a source's safetensors view, and checks that the ways to reach each node agree.
func viewOf(t *testing.T, source string) files {
	t.Helper()
	m, err := load.Open(t.Context(), source, load.Options{CacheDir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	layout, found := tree.New(m.Header(), false, m.SideFiles()...), files{}
	var walk func(folder tree.Node, dir string)
	walk = func(folder tree.Node, dir string) {
		found[dir] = empty
		subfolders := 0
		for name, node := range layout.List(folder, 0) {
			delete(found, dir)
			at := path.Join(dir, name)
			if again, _ := layout.Lookup(folder, name); again != node ||
				layout.Path(node) != ".tensorfs/safetensors/"+at {
				t.Errorf("%s is node %d at %s, and %d by lookup", at, node, layout.Path(node), again)
			}
			if layout.Kind(node) == tree.Folder {
				subfolders++
				walk(node, at)
			} else {
				found[at] = read(t, m, layout, node)
			}
		}
		if layout.Subfolders(folder) != subfolders {
			t.Errorf("%q lists %d folders and counts %d", dir, subfolders, layout.Subfolders(folder))
		}
	}
	hidden, _ := layout.Lookup(tree.Root, ".tensorfs")
	top, _ := layout.Lookup(hidden, "safetensors")
	walk(top, "")
	hasErr := func(file model.SideFile) bool { return file.Err != nil }
	if slices.ContainsFunc(m.SideFiles(), hasErr) != slices.Contains(slices.Collect(maps.Values(found)), broken) {
		t.Errorf("the side files are %v", m.SideFiles())
	}
	return found
}

func read(t *testing.T, m *model.Model, layout *tree.Tree, node tree.Node) string {
	reader, err := m.Store().Open(context.Background(), layout.Array(node))
	if err != nil {
		return broken
	}
	defer reader.Close()
	data, err := io.ReadAll(reader.Section(context.Background()))
	if err != nil || int64(len(data)) != layout.Size(node) {
		t.Fatalf("%s: read %d of %d bytes: %v", layout.Path(node), len(data), layout.Size(node), err)
	}
	if layout.IsCostlyToSize(node) && strings.HasSuffix(string(data), "mounted") {
		return weights
	}
	return string(data)
}

func wantView(t *testing.T, source string, want files) {
	t.Helper()
	got := viewOf(t, source)
	for name := range got.with(want) {
		if got[name] != want[name] {
			t.Errorf("%s: %.80s is %.80q, want %.80q", source, name, got[name], want[name])
		}
	}
}

// serve cannot be listed. It answers with missing for what is not there, and with 403 for a broken link.
func serve(t *testing.T, dir string, missing int) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		at := filepath.Join(dir, filepath.Clean(r.URL.Path))
		if _, err := os.Lstat(at); err != nil {
			w.WriteHeader(missing)
		} else if _, err := os.Stat(at); err != nil {
			w.WriteHeader(http.StatusForbidden)
		} else {
			http.ServeFile(w, r, at)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL + "/"
}

func TestModulesComeAlongAndPrivateFilesDoNot(t *testing.T) {
	needed := files{
		"model.safetensors": weights, "config.json": "{}", "config_sentence_transformers.json": "prompts",
		"modules.json": `[{"path": ""}, {"path": "./1_Pooling/"}, {"path": "2_Dense"},
			{"path": "a/3_Router", "type": "m.Router"}, {"path": "4_Normalize"}]`,

		"additional_chat_templates/tool_use.jinja": "tools",
		"qformer_tokenizer/tokenizer_config.json":  "second",
		"qformer_tokenizer/vocab.txt":              "words",

		"1_Pooling/config.json": "cls", "2_Dense/config.json": "tanh", "2_Dense/pytorch_model.bin": "dense",

		"a/3_Router/router_config.json":        `{"types": {"query": "m.Asym"}}`,
		"a/3_Router/query/config.json":         `{"types": {"deep": "m.Transformer"}}`,
		"a/3_Router/query/deep/tokenizer.json": "tokens",

		"a/3_Router/query/deep/model.safetensors.index.json": `{"weight_map":
			{"w": "model-00001-of-00001.safetensors"}}`,
		"a/3_Router/query/deep/model-00001-of-00001.safetensors": "shard",
	}
	dir := needed.with(files{
		"secrets.json": "x", "2_Dense/notes.txt": "x", "2_Dense/old/config.json": "x",
		"other/config.json": "x", "a/config.json": "x",
		"additional_chat_templates/keys.txt": "x", "additional_chat_templates/.draft.jinja": "x",
	}).write(t)
	want := needed.with(files{"4_Normalize": empty})
	wantView(t, serve(t, dir, http.StatusNotFound), want)
	wantView(t, serve(t, dir, http.StatusForbidden), want)
	fixture.Write(t, []byte("own"), dir, "additional_chat_templates/own.jinja")
	wantView(t, dir, want.with(files{"additional_chat_templates/own.jinja": "own"}))
}

func TestAModuleThatCannotBeGivenStopsTheLoader(t *testing.T) {
	want := files{"model.safetensors": weights, "modules.json": broken}
	for _, named := range []string{"..", "../m", "m/../m", "/etc", "/", ".docker", "model.safetensors",
		"m/config.json/x", `a\u0000`, strings.Repeat("a", 256), strings.Repeat("a/", 600)} {
		wantView(t, files{"model.safetensors": weights, "modules.json": `[{"path": "` + named + `"}]`,
			"m/config.json": "x", ".docker/config.json": "x"}.write(t), want)
	}
	for _, text := range []string{"", "[", `{"path": "m"}`, `[{"path": 1}]`, broken} {
		wantView(t, files{"model.safetensors": weights, "modules.json": text}.write(t), want)
	}
	base := files{"model.safetensors": weights, "modules.json": `[{"path": "m"}]`}
	for _, module := range []files{
		{"m/config.json": broken},
		{"m/model.safetensors.index.json": `{"weight_map": {"w": "../secrets.json"}}`, "secrets.json": "x"},
	} {
		dir := base.with(module).write(t)
		wantView(t, dir, want.with(files{"m": empty}))
		wantView(t, serve(t, dir, http.StatusNotFound), want.with(files{"m": empty}))
	}
	for _, route := range []string{"..", "."} {
		router := files{"m/router_config.json": `{"types": {"` + route + `": "m.Router"}}`}
		wantView(t, base.with(router).write(t), want.with(router))
	}
}

func TestAFileThatCannotBeReadIsNotMissing(t *testing.T) {
	all := files{"model.safetensors": weights, "sentence_bert_config.json": broken, "vocab.txt": "words"}
	wantView(t, all.write(t), all)
}

func TestWeightsThatWereFoundInASubfolder(t *testing.T) {
	all := files{
		"modules.json": `[{"path": "0_BERT"}, {"path": "1_Pooling"}]`, "1_Pooling/config.json": "cls",
		"0_BERT/config.json": "{}", "0_BERT/model.safetensors": weights,
	}
	top := files{"config.json": "{}", "model.safetensors": weights}
	wantView(t, all.write(t), all.with(top))
	wantView(t, filepath.Join(all.write(t), "0_BERT"), top)

	whole := files{"model.safetensors": weights, "modules.json": `[{"path": ""}, {"path": "p"}]`,
		"p/config.json": "cls"}
	nested := files{}
	for name, text := range whole {
		nested["final/"+name] = text
	}
	wantView(t, nested.write(t), whole)

	// The first module's weights are missing, and those of the second must not pass for them.
	wantView(t, files{"modules.json": `[{"path": ""}, {"path": "d"}]`, "d/model.safetensors": weights}.write(t),
		files{"modules.json": broken, "model.safetensors": weights, "d/model.safetensors": weights})
}

func TestTheWeightsHaveTheirLoadersName(t *testing.T) {
	const unet = `{"_class_name": "UNet2DModel"}`
	asAdapter := files{"adapter_config.json": "{}", "adapter_model.safetensors": weights}
	for _, c := range []struct {
		main         string
		source, want files
	}{
		{"adapter_model.bin", files{"adapter_model.bin": weights, "adapter_config.json": "{}", "config.json": "{}"},
			asAdapter},
		{"tuned.zt", files{"tuned.zt": weights, "adapter_config.json": "{}"}, asAdapter},
		{"tuned.zt", files{"tuned.zt": adapter, "adapter_config.json": "{}",
			"adapter_model.safetensors": "older", "adapter_model.bin": "oldest"}, asAdapter},
		{
			"base.zt", files{"base.zt": weights, "config.json": "{}", "adapter_config.json": "{}",
				"adapter_model.safetensors": "stored"},
			files{"config.json": "{}", "adapter_config.json": "{}", "adapter_model.safetensors": "stored"},
		},
		{"merged.zt", files{"merged.zt": weights, "config.json": "{}", "adapter_config.json": "{}"},
			files{"config.json": "{}", "adapter_config.json": "{}"}},
		{"unet.zt", files{"unet.zt": weights, "config.json": unet},
			files{"config.json": unet, "diffusion_pytorch_model.safetensors": weights}},
		{"", files{"diffusion_pytorch_model.fp16.safetensors": weights},
			files{"diffusion_pytorch_model.safetensors": weights}},
	} {
		wantView(t, filepath.Join(c.source.write(t), c.main), c.want.with(files{"model.safetensors": weights}))
	}
	for _, name := range []string{"adapter_model.safetensors", "diffusion_pytorch_model.safetensors"} {
		source := files{name: weights}
		wantView(t, serve(t, source.write(t), http.StatusNotFound), source.with(files{"model.safetensors": weights}))
	}
}
