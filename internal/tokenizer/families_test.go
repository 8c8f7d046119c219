package tokenizer_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"tensorfs/internal/model"
	"tensorfs/internal/test/modeltest"
	"tensorfs/internal/tokenizer"
)

// The types of token, as a GGUF numbers them.
const (
	normal int32 = iota + 1
	unknown
	control
	userDefined
	unused
	byteValue
)

// rows is more than any tokenizer in testdata has tokens.
const rows = 700

// answers are what a tokenizer's own library says of it.
type answers struct {
	Tokens   []string
	Scores   []float32
	Special  []int
	BOS, EOS *uint32
	IDs      [][]uint32
}

func family(t testing.TB, name string) modeltest.Files {
	t.Helper()
	return modeltest.FolderOf(t, "tokenizers/"+name)
}

func answersOf(t *testing.T, name string) (a answers) {
	t.Helper()
	if err := json.Unmarshal(family(t, name)["answers.json"], &a); err != nil {
		t.Fatal(err)
	}
	return a
}

// A result has the keys by name, without "tokenizer." or "tokenizer.ggml." in front.
type result struct {
	keys  map[string]any
	notes model.Notes
}

func convert(t *testing.T, files modeltest.Files, options tokenizer.Options) (result, error) {
	t.Helper()
	folder := files.With(modeltest.Files{"model.safetensors": modeltest.ShardOf("weight", "x")}).Write(t)
	keys, notes, err := tokenizer.GGUFKeys(t.Context(), modeltest.MustOpen(t, folder), options)
	r := result{keys: map[string]any{}, notes: notes}
	for _, key := range keys {
		name := strings.TrimPrefix(strings.TrimPrefix(key.Name, "tokenizer."), "ggml.")
		if _, isRepeated := r.keys[name]; isRepeated {
			t.Errorf("%s comes twice", key.Name)
		}
		r.keys[name] = key.Value
	}
	return r, err
}

func mustConvert(t *testing.T, files modeltest.Files) result {
	t.Helper()
	r, err := convert(t, files, tokenizer.Options{VocabularySize: rows})
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func (r result) want(t *testing.T, key string, value any) {
	t.Helper()
	if got := r.keys[key]; !reflect.DeepEqual(got, value) {
		t.Errorf("%s is %.200s, want %.200s", key, fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", value))
	}
}

func (r result) wantNote(t *testing.T, words string) {
	t.Helper()
	if len(r.notes) != 1 || !strings.Contains(r.notes[0], words) {
		t.Errorf("the notes are %q, want one with %q", r.notes, words)
	}
}

func (r result) id(t *testing.T, text string) uint32 {
	t.Helper()
	id := slices.Index(r.keys["tokens"].([]string), text)
	if id < 0 {
		t.Fatalf("there is no token %q", text)
	}
	return uint32(id)
}

func (r result) wantType(t *testing.T, text string, kind int32) {
	t.Helper()
	if got := r.keys["token_type"].([]int32)[r.id(t, text)]; got != kind {
		t.Errorf("%q has the type %d, want %d", text, got, kind)
	}
}

// scripts/real-models.sh has llama.cpp split text with each of these.
func TestFamilies(t *testing.T) {
	for _, c := range []struct {
		name, model, pre string
		spacePrefix      any
	}{
		{"gpt2", "gpt2", "gpt-2", nil},
		{"smollm", "gpt2", "smollm", nil},
		{"llama3", "gpt2", "llama-bpe", nil},
		{"phi4", "gpt2", "dbrx", nil},
		{"qwen2", "gpt2", "qwen2", nil},
		{"qwen3.5", "gpt2", "qwen35", nil},
		{"mistral3", "gpt2", "tekken", nil},
		{"gpt-oss", "gpt2", "gpt-4o", nil},
		{"llama2", "llama", "default", true},
		{"llama2-model", "llama", "default", true},
		{"phi3", "llama", "default", true},
		{"gemma-model", "llama", "default", false},
		{"gemma3", "llama", "default", false},
		{"gemma4", "gemma4", "gemma4", false},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := mustConvert(t, family(t, c.name))
			a := answersOf(t, c.name)
			r.want(t, "model", c.model)
			r.want(t, "pre", c.pre)
			r.want(t, "add_space_prefix", c.spacePrefix)
			r.want(t, "eos_token_id", *a.EOS)
			if a.BOS != nil {
				r.want(t, "bos_token_id", *a.BOS)
			}
			r.want(t, "add_bos_token", a.BOS != nil && a.IDs[0][0] == *a.BOS)
			r.want(t, "add_eos_token", false)
			wantTokens(t, r, a)
			if len(r.notes) > 0 && c.name != "phi3" {
				t.Errorf("notes: %q", r.notes)
			}
		})
	}
}

func wantTokens(t *testing.T, r result, a answers) {
	t.Helper()
	texts := r.keys["tokens"].([]string)
	kinds := r.keys["token_type"].([]int32)
	if len(texts) != rows || len(kinds) != rows {
		t.Fatalf("%d tokens and %d types for %d rows", len(texts), len(kinds), rows)
	}
	for id, want := range a.Tokens {
		if kinds[id] == userDefined {
			want = strings.ReplaceAll(want, "▁", " ")
		}
		isHidden := kinds[id] == control || kinds[id] == unknown
		wantHidden := slices.Contains(a.Special, id) && strings.TrimSpace(want) != ""
		if texts[id] != want || isHidden != wantHidden {
			t.Errorf("token %d is %q of type %d, want %q, hidden: %t", id, texts[id], kinds[id], want, wantHidden)
		}
	}
	for id := len(a.Tokens); id < rows; id++ {
		if texts[id] != fmt.Sprintf("[PAD%d]", id) || kinds[id] != unused {
			t.Errorf("token %d is %q of type %d, want padding", id, texts[id], kinds[id])
		}
	}
	if a.Scores != nil && !slices.Equal(r.keys["scores"].([]float32)[:len(a.Scores)], a.Scores) {
		t.Error("the scores are not SentencePiece's")
	}
}

func TestScoresFromMergesKeepSentencePiecesOrder(t *testing.T) {
	r := mustConvert(t, family(t, "llama2"))
	r.wantType(t, "<0x0A>", byteValue)
	r.wantType(t, "<think>", userDefined)
	got := r.keys["scores"].([]float32)
	original := answersOf(t, "llama2-model")
	var joined []int
	for id, text := range original.Tokens {
		if r.keys["token_type"].([]int32)[id] == normal && len([]rune(text)) > 1 {
			joined = append(joined, id)
		}
	}
	if len(joined) < 100 {
		t.Fatalf("only %d tokens come from merges", len(joined))
	}
	for i, id := range joined[1:] {
		if before := joined[i]; original.Scores[before] <= original.Scores[id] || got[before] <= got[id] {
			t.Errorf("%q does not form before %q", original.Tokens[before], original.Tokens[id])
		}
	}
}

func TestModelBesideJSONGivesScoresOnlyIfItAgrees(t *testing.T) {
	alone := family(t, "llama2")
	both := alone.With(modeltest.Files{"tokenizer.model": family(t, "llama2-model")["tokenizer.model"]})
	want := answersOf(t, "llama2-model").Scores
	if got := mustConvert(t, both).keys["scores"].([]float32); !slices.Equal(got[:len(want)], want) {
		t.Error("the scores are not those of tokenizer.model")
	}

	for name, other := range map[string][]byte{
		"other tokens": family(t, "gemma-model")["tokenizer.model"],
		"no model":     []byte("IQ== 0\nIg== 1\n"),
	} {
		t.Run(name, func(t *testing.T) {
			r := mustConvert(t, alone.With(modeltest.Files{"tokenizer.model": other}))
			r.want(t, "scores", mustConvert(t, alone).keys["scores"])
		})
	}
	reorder := func(file object) { slices.Reverse(file["model"].(object)["merges"].([]any)) }
	r := mustConvert(t, edited(t, both, "tokenizer.json", reorder))
	r.want(t, "scores", mustConvert(t, edited(t, alone, "tokenizer.json", reorder)).keys["scores"])
}

func TestOtherFormsOfByteLevelBPE(t *testing.T) {
	files := family(t, "qwen2")
	want := mustConvert(t, files)
	var lines []string
	var vocabulary any
	asLines := edited(t, files, "tokenizer.json", func(file object) {
		bpe := file["model"].(object)
		for _, pair := range bpe["merges"].([]any) {
			lines = append(lines, fmt.Sprintf("%s %s", pair.([]any)...))
		}
		bpe["merges"] = lines
		vocabulary = bpe["vocab"]
	})
	want.want(t, "merges", lines)

	added := object{}
	for _, text := range []string{"<|endoftext|>", "<|im_start|>", "<|im_end|>", "<think>"} {
		added[text] = want.id(t, text)
	}
	slow := files.With(modeltest.Files{
		"tokenizer.json":    nil,
		"vocab.json":        encode(t, vocabulary),
		"added_tokens.json": encode(t, added),
		"merges.txt":        []byte("#version: 0.2\r\n" + strings.Join(lines, "\r\n")),
	})
	for _, form := range []modeltest.Files{asLines, slow} {
		got := mustConvert(t, form)
		for key, value := range want.keys {
			got.want(t, key, value)
		}
	}
}

func TestTekken(t *testing.T) {
	var rules struct {
		Pre struct {
			Pretokenizers []struct{ Pattern struct{ Regex string } }
		} `json:"pre_tokenizer"`
	}
	if err := json.Unmarshal(family(t, "mistral3")["tokenizer.json"], &rules); err != nil {
		t.Fatal(err)
	}
	var vocabulary []object
	for _, text := range []string{" ", "a", "b", "\xad", "ab", " a", " ab", "past the size"} {
		vocabulary = append(vocabulary, object{"token_bytes": []byte(text)})
	}
	file := object{"vocab": vocabulary, "config": object{
		"pattern": rules.Pre.Pretokenizers[0].Pattern.Regex, "default_vocab_size": 11, "default_num_special_tokens": 4,
	}}
	r, err := convert(t, modeltest.Files{"tekken.json": encode(t, file)}, tokenizer.Options{VocabularySize: 11})
	if err != nil {
		t.Fatal(err)
	}
	r.want(t, "pre", "tekken")
	r.want(t, "tokens", []string{"<unk>", "<s>", "</s>", "[INST]", "Ġ", "a", "b", "Ń", "ab", "Ġa", "Ġab"})
	r.want(t, "merges", []string{"a b", "Ġ a", "Ġ ab", "Ġa b"})
	r.want(t, "add_bos_token", true)
	r.want(t, "eos_token_id", uint32(2))
	r.wantType(t, "[INST]", control)

	file["special_tokens"] = []object{{"rank": 1, "token_str": "<s>"}, {"rank": 3, "token_str": "[THINK]"}}
	r = mustConvert(t, modeltest.Files{"tekken.json": encode(t, file)})
	r.wantType(t, "[THINK]", control)
	r.wantType(t, "<SPECIAL_2>", control)
}
