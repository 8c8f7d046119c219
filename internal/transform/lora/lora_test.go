package lora_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/safetensors"
	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/model/config"
	"tensorfs/internal/model/load"
	"tensorfs/internal/recipe"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/test/modeltest"
)

func open(t *testing.T, source string, flags ...string) (*model.Model, error) {
	m, err := must(recipe.Parse(flags)).Open(t.Context(), source, load.Options{CacheDir: t.TempDir()})
	if err == nil {
		t.Cleanup(func() { m.Close() })
	}
	return m, err
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func numbers(t *testing.T, m *model.Model, name string) []float64 {
	t.Helper()
	found, isThere := m.Find(name)
	if !isThere {
		t.Fatalf("no tensor %q", name)
	}
	r := must(m.Store().Open(t.Context(), array.Cast(values.Of(found), tensor.Float64)))
	defer r.Close()
	all := make([]float64, r.Elements())
	if err := array.Elements(t.Context(), r, all, 0); err != nil {
		t.Fatal(err)
	}
	return all
}

func wantNumbers(t *testing.T, m *model.Model, name string, want ...float64) {
	t.Helper()
	isClose := func(x, y float64) bool { return math.Abs(x-y) < 2e-6 }
	if got := numbers(t, m, name); !slices.EqualFunc(got, want, isClose) {
		t.Errorf("%s is %v, want %v", name, got, want)
	}
}

func shapes(m *model.Model) (all []string) {
	for _, each := range m.Header().Tensors {
		all = append(all, fmt.Sprint(each.Name, each.Shape))
	}
	return all
}

func wantModel(t *testing.T, got, want *model.Model) {
	t.Helper()
	if !slices.Equal(shapes(got), shapes(want)) {
		t.Fatalf("got %v, want %v", shapes(got), shapes(want))
	}
	for _, each := range want.Header().Tensors {
		wantNumbers(t, got, each.Name, numbers(t, want, each.Name)...)
	}
}

// merged fails the test if the adapter is refused.
func merged(t *testing.T, source, adapter string, flags ...string) *model.Model {
	t.Helper()
	m, err := open(t, source, append(flags, "--lora", adapter)...)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// wantRefusal returns the message, which must have these words.
func wantRefusal(t *testing.T, source, adapter, words string) string {
	t.Helper()
	_, err := open(t, source, "--lora", adapter)
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want an error with %q", err, words)
	}
	return fmt.Sprint(err)
}

func wantNote(t *testing.T, m *model.Model, words string) {
	t.Helper()
	if notes := fmt.Sprint(m.Notes()); !strings.Contains(notes, words) {
		t.Errorf("the notes are %s, and lack %q", notes, words)
	}
}

func TestAgainstPEFT(t *testing.T) {
	answers := must(filepath.Glob(fixture.Path("lora/*/expected.safetensors")))
	if len(answers) == 0 {
		t.Fatal("no cases")
	}
	for _, answer := range answers {
		adapter := filepath.Dir(answer)
		t.Run(filepath.Base(adapter), func(t *testing.T) {
			want := modeltest.MustOpen(t, answer)
			says := func(key string) string { return want.Header().Metadata[key].(string) }
			weights := must(filepath.Glob(adapter + "/adapter_model.*"))[0]
			got := merged(t, fixture.Path("lora/bases/"+says("base")), weights, "--lora-scale", says("scale"))
			wantModel(t, got, want)
			written := must(config.Read(t.Context(), got, config.Name))
			wanted := must(config.Parse([]byte(says("config"))))
			for _, key := range wanted.Keys() {
				if written.Text(key) != wanted.Text(key) {
					t.Errorf("%s is %s, want %s", key, written.Text(key), wanted.Text(key))
				}
			}
		})
	}
}

type (
	tensors map[string]tensor.Array
	texts   map[string]string
)

func matrix(rows int64, elements ...float32) tensor.Array {
	return tensor.FromSlice(tensor.Shape{rows, int64(len(elements)) / rows}, elements)
}

func vector(elements ...float32) tensor.Array {
	return tensor.FromSlice(tensor.Shape{int64(len(elements))}, elements)
}

func folder(t *testing.T, weights string, all tensors, files texts) string {
	var w safetensors.Writer
	for name, data := range all {
		if err := w.Add(name, data); err != nil {
			t.Fatal(err)
		}
	}
	dir := modeltest.TextFiles(files).Write(t)
	if err := w.WriteFile(filepath.Join(dir, weights)); err != nil {
		t.Fatal(err)
	}
	return dir
}

func base(t *testing.T, configText string, all tensors) string {
	return folder(t, "model.safetensors", all, texts{"config.json": configText})
}

// adapter has rank 1 and scale 1, unless options say otherwise.
func adapter(t *testing.T, options string, groups ...tensors) string {
	all := tensors{}
	for _, group := range groups {
		for name, data := range group {
			all["base_model.model."+name] = data
		}
	}
	return folder(t, "adapter_model.safetensors", all, settings(options))
}

func settings(options string) texts {
	members := strings.TrimSuffix(`"peft_type": "LORA", "r": 1, "lora_alpha": 1, `+options, ", ")
	return texts{"adapter_config.json": "{" + members + "}"}
}

// factors add 1 to the upper right of a 2 by 2 weight.
func factors(module string) tensors {
	return tensors{module + ".lora_A.weight": matrix(1, 0, 1), module + ".lora_B.weight": matrix(2, 1, 0)}
}

var zeros = matrix(2, 0, 0, 0, 0)

func TestRefusals(t *testing.T) {
	codes := tensor.FromSlice(tensor.Shape{2, 2}, []int8{1, 2, 3, 4})
	source := base(t, `{}`, tensors{"m.weight": zeros, "n.weight": vector(1, 2), "codes.weight": codes})
	oneToken := tensors{"m.token_adapter.trainable_tokens_delta": matrix(1, 1, 2)}
	for _, c := range []struct {
		options string
		more    tensors
		kind    error
		words   string
	}{
		{`"peft_type": "IA3"`, nil, tensor.ErrUnsupported, "IA3"},
		{`"init_lora_weights": "pissa_niter_4"`, nil, tensor.ErrUnsupported, "altered base"},
		{`"init_lora_weights": "OLoRA"`, nil, tensor.ErrUnsupported, "altered base"},
		{`"init_lora_weights": "new"`, nil, tensor.ErrUnsupported, "not known"},
		{`"alora_invocation_tokens": [1]`, nil, tensor.ErrUnsupported, "activated"},
		{`"layer_replication": [[0, 1]]`, nil, tensor.ErrUnsupported, "repeated layers"},
		{`"use_novelty": true`, nil, tensor.ErrUnsupported, "use_novelty"},
		{`"rank_pattern": {"(?!x)m": 1}`, nil, tensor.ErrUnsupported, "regular expression"},
		{`"alpha_pattern": {"m{,2}": 1}`, nil, tensor.ErrUnsupported, "regular expression"},
		{`"alpha_pattern": {"m": null}`, nil, tensor.ErrMalformed, "no number"},
		{`"lora_alpha": NaN`, nil, tensor.ErrMalformed, "lora_alpha"},
		{`"lora_alpha": 1e300`, nil, tensor.ErrMalformed, "float32"},
		{`"r": 2`, nil, tensor.ErrMalformed, "rank 1"},
		{`"use_dora": true`, nil, fault.ErrMisuse, "no lora_magnitude_vector"},
		{`"use_dora": true`, tensors{"m.lora_magnitude_vector": vector(1)}, fault.ErrMisuse, "does not fit"},
		{`"lora_bias": true`, nil, fault.ErrMisuse, "no lora_B.bias"},
		{`"lora_bias": true`, tensors{"m.lora_B.bias": vector(1, 2)}, fault.ErrMisuse, `lacks "m.bias"`},
		{`"trainable_token_indices": [2]`, oneToken, fault.ErrMisuse, "rows"},
		{``, tensors{"m.lora_magnitude_vector": vector(1, 2)}, fault.ErrMisuse, "unused"},
		{``, tensors{"n.lora_A.weight": matrix(1, 1, 2)}, fault.ErrMisuse, "no lora_B"},
		{``, tensors{"m.lora_A.default.weight": matrix(1, 1, 2)}, fault.ErrMisuse, "unused"},
		{``, tensors{"n.lora_A.a.weight": zeros, "n.lora_B.b.weight": zeros}, tensor.ErrUnsupported, "two adapters"},
		{``, factors("absent"), fault.ErrMisuse, "absent.lora_A.weight"},
		{``, factors("n"), fault.ErrMisuse, "do not fit"},
		{``, factors("codes"), tensor.ErrUnsupported, "int8"},
		{`"modules_to_save": ["extra"]`, tensors{"extra.weight": zeros}, fault.ErrMisuse, "unused"},
		{``, tensors{"n.weight": vector(1, 2, 3)}, fault.ErrMisuse, "does not fit"},
	} {
		path := adapter(t, c.options, factors("m"), c.more)
		_, err := open(t, source, "--lora", path)
		if !errors.Is(err, c.kind) || !strings.Contains(err.Error(), c.words) || !strings.Contains(err.Error(), path) {
			more := slices.Collect(maps.Keys(c.more))
			t.Errorf("%s %v: got %v, want %v with %q", c.options, more, err, c.kind, c.words)
		}
	}
	const harmless = `"merge_weights": true, "enable_lora": null, "loftq_config": {"loftq_bits": 4}, "later": false,
		"init_lora_weights": "eva", "unsloth_training_method": "qlora", "transformers_version": "5.0"`
	plain := adapter(t, harmless, factors("m"))
	wantNumbers(t, must(open(t, source, "--lora", plain)), "m.weight", 0, 1, 0, 0)
	for _, flags := range [][]string{
		{"--lora-scale=2"},
		{"--lora", plain, "--lora-scale=1", "--lora-scale=2"},
		{"--lora", plain, "--drop=m.weight"},
	} {
		if _, err := open(t, source, flags...); !errors.Is(err, fault.ErrMisuse) {
			t.Errorf("%v: got %v", flags, err)
		}
	}
}

func TestASquareWeightGoesByItsLayer(t *testing.T) {
	wide := matrix(1, 0, 0, 0)
	conv1D := tensors{"h.c_attn.weight": wide, "h.c_attn.bias": vector(0, 0, 0)}
	linear := tensors{"h.c_attn.weight": wide, "h.c_attn.bias": vector(0)}
	straight, transposed := []float64{0, 1, 0, 0}, []float64{0, 0, 1, 0}
	for i, c := range []struct {
		kind, module string
		beside       tensors
		flag         bool
		want         []float64
	}{
		{"gpt2", "h.c_proj", conv1D, false, transposed},
		{"gpt2", "h.c_proj", nil, false, transposed},
		{"gpt2", "h.c_proj", linear, true, straight}, // as bitsandbytes leaves it
		{"gpt_bigcode", "h.c_proj", linear, true, straight},
		{"llama", "h.q_proj", nil, true, straight},
		{"", "h.any", nil, true, transposed},
		{"", "h.any", nil, false, straight},
		{"", "h.any", linear, true, nil},
		{"clvp", "h.q_proj", conv1D, true, nil},
	} {
		all := tensors{c.module + ".weight": zeros}
		maps.Copy(all, c.beside)
		source := base(t, fmt.Sprintf(`{"model_type": %q}`, c.kind), all)
		m, err := open(t, source, "--lora", adapter(t, fmt.Sprint(`"fan_in_fan_out": `, c.flag), factors(c.module)))
		if (err != nil) != (c.want == nil) {
			t.Errorf("case %d: %v", i, err)
		} else if err == nil {
			wantNumbers(t, m, c.module+".weight", c.want...)
		}
	}
}

func TestAdaptersMergeInTurnAndRoundOnce(t *testing.T) {
	ones := tensor.FromSlice(tensor.Shape{2, 2}, []uint16{0x3f80, 0x3f80, 0x3f80, 0x3f80})
	ones.DType = tensor.BFloat16
	source, plain := base(t, `{}`, tensors{"model.m.weight": ones, "other": ones}), adapter(t, "", factors("m"))
	m := must(open(t, source, "--lora", plain, "--lora", plain, "--lora-scale=0.003")) // each alone would round away
	wantNumbers(t, m, "model.m.weight", 1, 1+1.0/128, 1, 1)
	wantFrom := []string{"model.m.weight", "base_model.model.m.lora_A.weight", "base_model.model.m.lora_B.weight"}
	if from := m.Facts().From; len(from) != 1 || !slices.Equal(from["model.m.weight"], wantFrom) {
		t.Errorf("from is %q", from)
	}
	if other, _ := m.Find("other"); other.Parts[0].Computed != nil {
		t.Error("a tensor that nothing changes is computed")
	}
	dora := adapter(t, `"use_dora": true`, factors("m"), tensors{"m.lora_magnitude_vector": vector(13, 0)})
	m = must(open(t, source, "--lora", plain, "--lora", dora, "--lora-scale=0.4", "--lora-scale=1", "--dtype=float32"))
	wantNumbers(t, m, "model.m.weight", 5, 12, 0, 0) // along (1, 2.4)
	wantNote(t, m, "order matters")
}

func TestFloat64StaysExact(t *testing.T) {
	source := base(t, `{}`, tensors{"m.weight": tensor.FromSlice(tensor.Shape{2, 2}, []float64{0, 0x1p-40, 0, 0})})
	if got := numbers(t, merged(t, source, adapter(t, "", factors("m"))), "m.weight"); got[1] != 1+0x1p-40 {
		t.Errorf("got %v", got)
	}
}

func TestAnyRangeHasTheSameBytes(t *testing.T) {
	const rows, columns, rank = 300, 333, 3
	noise := func(seed byte, rows, columns int) tensor.Array {
		var all []float32
		for _, x := range fixture.Random(seed, rows*columns) {
			all = append(all, float32(x)/77-1)
		}
		return matrix(int64(rows), all...)
	}
	source := base(t, `{}`, tensors{"m.weight": noise(1, rows, columns), "e.weight": noise(1, rows, columns)})
	path := adapter(t, `"r": 3, "use_dora": true`, tensors{
		"m.lora_A.weight": noise(2, rank, columns), "m.lora_B.weight": noise(3, rows, rank),
		"m.lora_magnitude_vector": noise(4, 1, rows),
		"e.lora_embedding_A":      noise(5, rank, rows), "e.lora_embedding_B": noise(6, columns, rank),
		"e.lora_magnitude_vector": noise(7, 1, columns),
	})
	m := must(open(t, source, "--lora", path))
	for _, each := range m.Header().Tensors {
		r := must(m.Store().Open(t.Context(), values.Of(&each)))
		defer r.Close()
		whole, pieces := make([]byte, r.Size), make([]byte, r.Size)
		err := r.Read(t.Context(), whole, 0)
		for at, n := 0, 1; at < len(pieces); at, n = at+n, n*7%5003 {
			err = errors.Join(err, r.Read(t.Context(), pieces[at:min(at+n, len(pieces))], int64(at)))
		}
		if err != nil || !bytes.Equal(whole, pieces) {
			t.Errorf("%s differs: %v", each.Name, err)
		}
	}
}

func TestSideFiles(t *testing.T) {
	path := adapter(t, "", factors("m"))
	source := folder(t, "model.safetensors", tensors{"m.weight": zeros}, texts{
		"config.json": "{}", "vocab.json": "old", "tokenizer.json": "old",
		"adapter_config.json": "{}", "adapter_model.bin": "old",
	})
	check := func(want string, flags ...string) {
		t.Helper()
		m := merged(t, source+"/model.safetensors", path, flags...)
		got := texts{}
		for _, file := range m.SideFiles() {
			got[file.Path] = string(must(modeltest.ReadPart(m, file.Part())))
		}
		if text := string(must(json.Marshal(got))); text != want {
			t.Errorf("got %s, want %s", text, want)
		}
	}
	const old = `{"config.json":"{}","tokenizer.json":"old","vocab.json":"old"}`
	check(old)
	if err := os.WriteFile(path+"/tokenizer.json", []byte("new"), 0o600); err != nil {
		t.Fatal(err)
	}
	check(`{"config.json":"{}","tokenizer.json":"new"}`)
	check(old, "--config", source)
}

func TestAnAdapterAloneSaysHowToMergeIt(t *testing.T) {
	for _, c := range []struct{ options, note string }{
		{`"base_model_name_or_path": "owner/name", "revision": "v1"`, "give hf://owner/name@v1 --lora "},
		{`"base_model_name_or_path": "a/$(b)\u001b"`, `for "a/$(b)\x1b"; to see the merged model, give BASE --lora `},
		{`"init_lora_weights": "pissa"`, "cannot merge: init_lora_weights"},
	} {
		wantNote(t, must(open(t, adapter(t, c.options, factors("m")))), c.note)
	}
}

func TestBIsDequantisedToo(t *testing.T) {
	source := filepath.Dir(must(filepath.Glob(fixture.Path("scaled/*/config.json")))[0]) + "/model.safetensors"
	b := must(must(recipe.Parse([]string{"--lora=unread"})).ForB().Open(t.Context(), source, load.Options{}))
	defer b.Close()
	if b.Facts().Scheme != "" || len(b.Facts().From) == 0 {
		t.Errorf("B still has codes: %+v", b.Facts())
	}
}
