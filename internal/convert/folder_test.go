package convert

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/test/modeltest"
)

// kinds returns a model of each loader, in which every file bears the mark.
func kinds(t *testing.T, mark string) map[string]*model.Model {
	weights := modeltest.ShardOf("a", mark+"1", "b", mark+"2", "c", mark+"3")
	settings := []byte(`{"of": "` + mark + `"}`)
	modules := func(home string) []byte {
		return fmt.Appendf(nil, `[{"path": %q, "name": %q}, {"path": "2_Dense"}, {"path": "3_Normalize"}]`, home, mark)
	}
	models := map[string]*model.Model{}
	for kind, files := range map[string]modeltest.Files{
		"plain": {"model.safetensors": weights, "config.json": settings, "tokenizer.json": settings},
		"quantised": {"model.safetensors": weights, "config.json": settings, "quantize_config.json": settings,
			"additional_chat_templates/a.jinja": settings},
		"diffusers": {"diffusion_pytorch_model.safetensors": weights, "config.json": settings},
		"adapter":   {"adapter_model.safetensors": weights, "adapter_config.json": settings},
		"adapted": {"model.safetensors": weights, "config.json": settings,
			"adapter_model.safetensors": weights, "adapter_config.json": settings},
		"sentences": {"model.safetensors": weights, "config.json": settings, "modules.json": modules(""),
			"2_Dense/model.safetensors": weights},
		"nested": {"0_T/model.safetensors": weights, "0_T/config.json": settings, "modules.json": modules("0_T")},
	} {
		models[kind] = open(t, files.Write(t))
	}
	return models
}

// contents returns each file below dir. A link that leads nowhere is left out.
func contents(dir string) map[string]string {
	files := map[string]string{}
	_ = fs.WalkDir(os.DirFS(dir), ".", func(path string, _ fs.DirEntry, _ error) error {
		if data, err := os.ReadFile(filepath.Join(dir, path)); err == nil {
			files[path] = string(data)
		}
		return nil
	})
	return files
}

// loadedBy returns, for each loader that takes the folder, its weights and the configs that it reads.
func loadedBy(dir string) map[string]string {
	files, loaded := contents(dir), map[string]string{}
	take := func(loader, weights string, configs ...string) {
		if weights != "" && weights != "pytorch_model.bin" && files[configs[0]] != "" {
			for _, name := range configs {
				weights += " " + files[name]
			}
			loaded[loader] = weights
		}
	}
	adapter := lettersIn(dir + "adapter_model.safetensors")
	take("PEFT", adapter, "adapter_config.json")
	if files["adapter_config.json"] == "" || adapter != "" {
		take("transformers", loadAsTransformers(dir+"model.safetensors"), "config.json",
			"tokenizer.json", "quantize_config.json",
			"additional_chat_templates/a.jinja", "adapter_config.json", "modules.json")
	}
	take("sentence-transformers", loadAsTransformers(dir+"0_T/model.safetensors"), "modules.json", "0_T/config.json")
	diffusers := dir + "diffusion_pytorch_model.safetensors"
	if _, err := os.Stat(diffusers + ".index.json"); err == nil { // it prefers the index
		take("diffusers", loadByIndex(diffusers), "config.json")
	} else {
		take("diffusers", lettersIn(diffusers), "config.json")
	}
	return loaded
}

func TestAKillLeavesAFolderOldOrNewOrRefused(t *testing.T) {
	fixture.Large(t)
	olds, news := kinds(t, "o"), kinds(t, "N")
	for i, pair := range []string{
		"plain plain", "plain plain", "quantised plain", "plain quantised", "diffusers diffusers",
		"diffusers diffusers", "diffusers plain", "plain diffusers",
		"adapter adapter", "adapted plain", "plain adapter", "adapter adapted", "sentences plain",
		"sentences sentences", "nested nested", "nested nested",
	} {
		from, to, _ := strings.Cut(pair, " ")
		oldSize, newSize := []int64{4, 0, 4}[i%3], []int64{4, 0}[i%2]
		fresh := t.TempDir() + "/"
		must(Run(t.Context(), news[to], Options{Out: fresh, MaxShardSize: newSize}))
		after := loadedBy(fresh)
		for changes, done := 0, false; !done; changes++ {
			options := Options{Out: t.TempDir() + "/", MaxShardSize: newSize, Force: true}
			must(Run(t.Context(), olds[from], Options{Out: options.Out, MaxShardSize: oldSize}))
			before := loadedBy(options.Out)
			if len(before) == 0 || len(after) == 0 {
				t.Fatalf("%s: no loader takes a whole folder", pair)
			}
			done = stopAfter(t, changes, news[to], options)
			for loader, got := range loadedBy(options.Out) {
				if got != before[loader] && got != after[loader] {
					t.Errorf("%s, after %d changes: %s loads %q", pair, changes, loader, got)
				}
			}
			if !done {
				must(Run(t.Context(), news[to], options))
			}
			got := contents(options.Out)
			if pair == "sentences plain" {
				delete(got, "2_Dense/model.safetensors") // nothing names it any more
			}
			if !maps.Equal(got, contents(fresh)) {
				t.Errorf("%s, after %d changes: in the end the folder holds %q",
					pair, changes, slices.Sorted(maps.Keys(got)))
			}
		}
	}
}

func TestPartsWriteTheFilesOfOneRunInAnyOrder(t *testing.T) {
	for kind, m := range kinds(t, "m") {
		whole := t.TempDir() + "/"
		must(Run(t.Context(), m, Options{Out: whole, MaxShardSize: 2}))
		for _, order := range [][]int{{1, 2}, {2, 1}, {5, 3, 2, 4, 1}} {
			dir, written := t.TempDir()+"/", 0
			for _, number := range order {
				loaded := loadedBy(dir)
				if kind == "adapted" {
					delete(loaded, "PEFT") // the adapter beside the weights is whole by itself
				}
				if written < 3 && (len(loaded) > 0 || lettersIn(dir) != "") {
					t.Errorf("%s, %v: the folder loads before part %d", kind, order, number)
				}
				options := Options{Out: dir, MaxShardSize: 2, Part: Part{number, len(order)}}
				written += must(Run(t.Context(), m, options)).Tensors
			}
			if got := contents(dir); written != 3 || !maps.Equal(got, contents(whole)) {
				t.Errorf("%s, %v: %d tensors in %q", kind, order, written, slices.Sorted(maps.Keys(got)))
			}
		}
	}
}

func TestAPartThatWasKilledCanRunAgain(t *testing.T) {
	m, whole := kinds(t, "m")["diffusers"], t.TempDir()+"/"
	must(Run(t.Context(), m, Options{Out: whole, MaxShardSize: 2}))
	for changes, done := 0, false; !done; changes++ {
		options := Options{Out: t.TempDir() + "/", MaxShardSize: 2, Part: Part{2, 2}}
		must(Run(t.Context(), m, options))
		options.Part.Number = 1
		done = stopAfter(t, changes, m, options)
		if done != (len(loadedBy(options.Out)) > 0) ||
			done != (lettersIn(options.Out) != "") {
			t.Errorf("after %d changes, loaders take %q", changes, loadedBy(options.Out))
		}
		must(Run(t.Context(), m, options))
		if !maps.Equal(contents(options.Out), contents(whole)) {
			t.Errorf("after %d changes, the part leaves other files", changes)
		}
	}
}

func TestAPartRefusesAnotherModelsFiles(t *testing.T) {
	old, m := letters(t, "abc"), letters(t, "XYZ")
	for _, oldSize := range []int64{0, 1, 2, -1} {
		dir := t.TempDir() + "/"
		if oldSize < 0 {
			fixture.Write(t, nil, dir, "pytorch_model.bin")
		} else {
			must(Run(t.Context(), old, Options{Out: dir, MaxShardSize: oldSize}))
		}
		before := contents(dir)
		_, err := Run(t.Context(), m, Options{Out: dir, MaxShardSize: 1, Part: Part{2, 3}, Force: true})
		if !errors.Is(err, fault.ErrMisuse) || !maps.Equal(contents(dir), before) {
			t.Errorf("over shards of %d: got %v", oldSize, err)
		}
	}
}

func TestPartsAreBalancedByBytes(t *testing.T) {
	for number := 1; number <= 2; number++ {
		shards := []output{{size: 10}, {size: 10}, {size: 40}, {size: 10}, {size: 10}}
		own, _ := Part{number, 2}.deal(shards)
		if got := sizeOf(own); got != 40 {
			t.Errorf("part %d has %d bytes", number, got)
		}
	}
}

func TestASideFileThatCannotBeReadStopsAllWriting(t *testing.T) {
	reason, out := errors.New("no rope"), t.TempDir()+"/out/"
	m := letters(t, "a").Derive(model.Change{Put: []model.SideFile{{Path: "config.json", Err: reason}}})
	_, err := Run(t.Context(), m, Options{Out: out})
	if _, missing := os.Stat(out); !errors.Is(err, reason) || !isInSource(err) || missing == nil {
		t.Errorf("got %v, and %v for the folder", err, missing)
	}
}
