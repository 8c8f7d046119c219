package tokenizer_test

import (
	"encoding/json"
	"maps"
	"testing"

	"tensorfs/internal/test/modeltest"
	"tensorfs/internal/tokenizer"
)

type object = map[string]any

func encode(t *testing.T, value any) []byte {
	t.Helper()
	text, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

// edited returns the files with a change to one that holds JSON, or with a new one.
func edited(t *testing.T, files modeltest.Files, name string, change func(object)) modeltest.Files {
	t.Helper()
	file := object{}
	if text, found := files[name]; found {
		if err := json.Unmarshal(text, &file); err != nil {
			t.Fatal(err)
		}
	}
	change(file)
	return files.With(modeltest.Files{name: encode(t, file)})
}

func withKeys(t *testing.T, files modeltest.Files, name string, keys object) modeltest.Files {
	t.Helper()
	return edited(t, files, name, func(file object) { maps.Copy(file, keys) })
}

// withTokens lists added tokens in the config, by id.
func withTokens(t *testing.T, files modeltest.Files, tokens map[int]object) modeltest.Files {
	t.Helper()
	return withKeys(t, files, "tokenizer_config.json", object{"added_tokens_decoder": tokens})
}

func TestTypesOfAddedTokens(t *testing.T) {
	files := withTokens(t, family(t, "qwen2"), map[int]object{
		690: {"content": "<special>", "special": true},
		691: {"content": "a▁word"},
		692: {"content": "<|marker|>"},
		693: {"content": "<|channel>", "special": true},
		694: {"content": "<named>"},
		695: {"content": "[PAD696]"},
	})
	r := mustConvert(t, withKeys(t, files, "tokenizer_config.json", object{"image_token": "<named>"}))
	for text, kind := range map[string]int32{
		"<special>": control, "a▁word": userDefined, "<|marker|>": control, "<|channel>": userDefined,
		"<named>": control, "[PAD696]": userDefined, "[PAD696]_": unused, "[PAD689]": unused,
	} {
		r.wantType(t, text, kind)
	}
}

func TestConfigsRenameAndExtendASentencePieceModel(t *testing.T) {
	files := withTokens(t, family(t, "llama2-model"), map[int]object{
		2:   {"content": "<|im_end|>", "special": true},
		560: {"content": "new▁word"},
	})
	r := mustConvert(t, withKeys(t, files, "tokenizer_config.json", object{
		"eos_token":        object{"__type": "AddedToken", "content": "<|im_end|>"},
		"tokenizer_class":  "LlamaTokenizerFast",
		"add_prefix_space": false,
		"add_bos_token":    false,
		"add_eos_token":    true,
	}))
	r.want(t, "eos_token_id", uint32(2))
	r.wantType(t, "<|im_end|>", control)
	r.wantType(t, "new word", userDefined)
	r.want(t, "add_space_prefix", false)
	r.want(t, "add_bos_token", false)
	r.want(t, "add_eos_token", true)

	files = withKeys(t, family(t, "llama2-model"), "added_tokens.json", object{"[END]": 560})
	r = mustConvert(t, withKeys(t, files, "special_tokens_map.json", object{"eos_token": "[END]"}))
	r.want(t, "eos_token_id", uint32(560))
	r.wantType(t, "[END]", control)
}

func TestThePostProcessorDecidesOnBOSAndEOS(t *testing.T) {
	r := mustConvert(t, withKeys(t, family(t, "llama3"), "tokenizer_config.json", object{"add_bos_token": false}))
	r.want(t, "add_bos_token", true)

	r = mustConvert(t, withKeys(t, family(t, "llama3"), "tokenizer.json", object{"post_processor": object{
		"type":           "TemplateProcessing",
		"single":         []object{{"Sequence": object{"id": "A"}}, {"SpecialToken": object{"id": "end"}}},
		"special_tokens": object{"end": object{"tokens": []string{"<|eot_id|>"}}},
	}}))
	r.want(t, "add_bos_token", false)
	r.want(t, "add_eos_token", true)
	r.want(t, "eos_token_id", r.id(t, "<|eot_id|>"))
}

func TestEndOfTurnTokens(t *testing.T) {
	files := withTokens(t, family(t, "llama3"), map[int]object{
		690: {"content": "<a>"}, 691: {"content": "<b>"}, 692: {"content": "<c>"},
	})
	plain := mustConvert(t, files)
	eos := plain.id(t, "<|end_of_text|>")
	eot := plain.id(t, "<|eot_id|>")
	stoppingAt := func(ids ...uint32) result {
		stale := withKeys(t, files, "config.json", object{"eos_token_id": 2})
		return mustConvert(t, withKeys(t, stale, "generation_config.json", object{"eos_token_id": ids}))
	}

	r := stoppingAt(eos, plain.id(t, "<|eom_id|>"), eot, 99999)
	r.want(t, "eos_token_id", eos)
	r.want(t, "eot_token_id", eot)

	r = stoppingAt(eot, 690, 691)
	r.want(t, "eot_token_id", uint32(690))
	r.want(t, "eom_token_id", uint32(691))
	r.want(t, "eos_token_ids", []int32{int32(eos), int32(eot), 690, 691})

	stoppingAt(690, 691, 692).wantNote(t, `may not stop at "<c>"`)

	files = files.With(modeltest.Files{"tokenizer_config.json": nil})
	mustConvert(t, files).wantNote(t, "eos_token_id=ID")
	r = mustConvert(t, withKeys(t, files, "config.json", object{"text_config": object{"eos_token_id": eot}}))
	r.want(t, "eos_token_id", eot)
}

func TestOnlyAPlaceholderMayLackARow(t *testing.T) {
	files := withTokens(t, family(t, "gemma3"), map[int]object{rows: {"content": "<image_soft_token>"}})
	r := mustConvert(t, files)
	r.wantNote(t, `leaves out the token "<image_soft_token>"`)
	wantTokens(t, r, answersOf(t, "gemma3"))

	files = withTokens(t, family(t, "gemma3"), map[int]object{rows: {"content": "<new>"}})
	_, err := convert(t, files, tokenizer.Options{VocabularySize: rows})
	wantError(t, err, `"<new>" has the id 700, and the embedding has 700 rows`)
}

func TestTokensThatTakeWhiteSpace(t *testing.T) {
	r := mustConvert(t, family(t, "phi3"))
	r.want(t, "general.name", "Phi-3")
	r.wantNote(t, `the token "<think>", so`) // the one that should leave the white space alone

	r = mustConvert(t, withTokens(t, family(t, "llama2"), map[int]object{690: {"content": "<x>", "rstrip": true}}))
	r.want(t, "general.name", nil)
	r.wantNote(t, `"<x>"`)
}

func TestChatTemplates(t *testing.T) {
	const inConfig = `{"eos_token": "<|im_end|>", "chat_template": "config"}`
	for name, c := range map[string]struct {
		files map[string]string
		want  object
	}{
		"none":      {nil, object{"chat_template": nil, "chat_templates": nil}},
		"config":    {map[string]string{"tokenizer_config.json": inConfig}, object{"chat_template": "config"}},
		"processor": {map[string]string{"chat_template.json": `{"chat_template": "a"}`}, object{"chat_template": "a"}},
		"processor's config": {
			map[string]string{"processor_config.json": `{"chat_template": {"default": "a", "rag": "b"}}`},
			object{"chat_template": "a", "chat_template.rag": "b"},
		},
		"list": {
			map[string]string{"tokenizer_config.json": `{"chat_template": [
				{"name": "tool-use", "template": "b"}, {"name": "default", "template": "a"}]}`},
			object{"chat_template": "a", "chat_template.tool_use": "b", "chat_templates": []string{"tool_use"}},
		},
		"files win": {
			map[string]string{
				"tokenizer_config.json":               inConfig,
				"chat_template.jinja":                 "a\r\nb",
				"additional_chat_templates/rag.jinja": "c",
			},
			object{"chat_template": "a\nb", "chat_template.rag": "c", "chat_templates": []string{"rag"}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := mustConvert(t, family(t, "qwen2").With(modeltest.TextFiles(c.files)))
			for key, value := range c.want {
				r.want(t, key, value)
			}
		})
	}
}
