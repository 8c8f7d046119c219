package tokenizer_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/test/modeltest"
	"tensorfs/internal/tokenizer"
)

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want an error with %q", err, words)
	}
}

func TestUnknownRulesAreRefusedUnlessTheUserNamesSome(t *testing.T) {
	replace := func(name, old, with string) modeltest.Files {
		return family(t, name).Edited(t, "tokenizer.json", old, with)
	}
	set := func(name, key string, rule object) modeltest.Files {
		return withKeys(t, family(t, name), "tokenizer.json", object{key: rule})
	}
	// A field that comes again replaces the first: here one of the normalizer's.
	appendField := func(field ...byte) modeltest.Files {
		stored := family(t, "llama2-model")["tokenizer.model"]
		return modeltest.Files{"tokenizer.model": slices.Concat(stored, []byte{0x1a, byte(len(field))}, field)}
	}
	for words, files := range map[string]modeltest.Files{
		`\p{N}{1,4}`:                replace("llama3", `{1,3}`, `{1,4}`),
		`"MergedWithNext"`:          replace("llama3", `"Isolated"`, `"MergedWithNext"`),
		`"Removed", invert false`:   replace("phi4", `"invert":true`, `"invert":false`),
		`"Digits"`:                  replace("smollm", `"individual_digits":true`, `"individual_digits":false`),
		`add_prefix_space true`:     replace("gpt2", `"add_prefix_space":false`, `"add_prefix_space":true`),
		`unknown: none`:             set("gpt2", "pre_tokenizer", nil),
		`"NFKC"`:                    replace("qwen2", `"NFC"`, `"NFKC"`),
		`"RobertaProcessing"`:       set("gpt2", "post_processor", object{"type": "RobertaProcessing"}),
		`tokens of "word"`:          replace("gpt-oss", `"vocab":{`, `"vocab":{"word":699,`),
		`normalizer "Lowercase"`:    set("llama2", "normalizer", object{"type": "Lowercase"}),
		`"Whitespace"`:              set("gemma3", "pre_tokenizer", object{"type": "Whitespace"}),
		`"Metaspace" with split`:    replace("llama2", `"split":false`, `"split":true`),
		`not replaced`:              set("llama2", "pre_tokenizer", nil),
		`normalizer "identity"`:     appendField(0x12, 1, 'x'),
		`remove_extra_whitespaces`:  appendField(0x20, 1),
		`escape_whitespaces turned`: appendField(0x28, 0),
	} {
		t.Run(words, func(t *testing.T) {
			_, err := convert(t, files, tokenizer.Options{VocabularySize: rows})
			wantError(t, err, words)
			wantError(t, err, "--set tokenizer.ggml.pre=")
			if !errors.Is(err, tensor.ErrUnsupported) {
				t.Errorf("%v is of the wrong kind", err)
			}
			r, err := convert(t, files, tokenizer.Options{VocabularySize: rows, Pre: "chosen"})
			if err != nil {
				t.Fatal(err)
			}
			r.want(t, "pre", "chosen")
		})
	}
}

func TestUnusableFilesAreRefused(t *testing.T) {
	texts := func(name, text string) modeltest.Files { return modeltest.Files{name: []byte(text)} }
	bpe := func(fields string) modeltest.Files {
		return texts("tokenizer.json", `{"model": {"type": "BPE", `+fields+`}}`)
	}
	beside := func(name, text string) modeltest.Files { return family(t, "qwen2").With(texts(name, text)) }
	stored := family(t, "llama2-model")["tokenizer.model"]
	for words, files := range map[string]modeltest.Files{
		`--config SOURCE`:         {},
		`type "Unigram"`:          texts("tokenizer.json", `{"model": {"vocab": [["a", 0]], "type": "Unigram"}}`),
		`type "WordPiece"`:        texts("tokenizer.json", `{"model": {"type": "WordPiece"}}`),
		`tokenizer.json: its`:     texts("tokenizer.json", `{"model": {`),
		`no vocabulary`:           texts("tokenizer.json", `{}`),
		`Git LFS pointer`:         texts("tokenizer.json", "version https://git-lfs.github.com/spec/v1\n"),
		`with "</w>"`:             bpe(`"end_of_word_suffix": "</w>"`),
		`both have the id 0`:      bpe(`"vocab": {"a": 0, "b": 0}`),
		`has the id 99999999999`:  bpe(`"vocab": {"a": 99999999999}`),
		`has the id -1`:           bpe(`"vocab": {"a": -1}`),
		`merge of "a" and "a"`:    bpe(`"vocab": {"a": 0}, "merges": [["a", "a"]]`),
		`merge "a a a"`:           bpe(`"vocab": {"a": 0}, "merges": ["a a a"]`),
		`without byte fallback`:   family(t, "llama2").Edited(t, "tokenizer.json", "<0xFF>", "<other>"),
		`not a SentencePiece`:     {"tokenizer.model": stored[:len(stored)-3]},
		`model: the tokenizer is`: texts("tokenizer.model", "\x0a\x03\x0a\x01a"),
		`needs merges.txt`:        texts("vocab.json", `{"a": 0}`),
		`claims 9 tokens`:         texts("tekken.json", `{"config": {"default_vocab_size": 9}}`),
		`read with tokenizer.json`: beside("tokenizer_config.json",
			`{"added_tokens_decoder": {"5": {"content": "<x>"}}}`),
		`neither an id`:      beside("generation_config.json", `{"eos_token_id": "x"}`),
		`neither a template`: beside("tokenizer_config.json", `{"chat_template": 1}`),
		`not UTF-8`:          beside("chat_template.jinja", "\xff"),
	} {
		t.Run(words, func(t *testing.T) {
			_, err := convert(t, files, tokenizer.Options{VocabularySize: rows, Pre: "chosen"})
			wantError(t, err, words)
		})
	}
}

func TestMergesThatScoresCannotStandForGetANote(t *testing.T) {
	files := edited(t, family(t, "llama2"), "tokenizer.json", func(file object) {
		bpe := file["model"].(object)
		bpe["merges"] = bpe["merges"].([]any)[1:]
	})
	mustConvert(t, files).wantNote(t, "not those of a SentencePiece model")
}
