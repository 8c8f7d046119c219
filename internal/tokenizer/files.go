package tokenizer

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/model/config"
)

const (
	jsonFile          = "tokenizer.json"
	tekkenFile        = "tekken.json"
	sentencePieceFile = "tokenizer.model"
	vocabFile         = "vocab.json"
	mergesFile        = "merges.txt"
	configFile        = "tokenizer_config.json"
	specialTokensFile = "special_tokens_map.json"
	addedTokensFile   = "added_tokens.json"
	generationFile    = "generation_config.json"
)

// maxFileBytes is four times the size of Gemma's tokenizer.json, which is among the largest.
const maxFileBytes = 128 << 20

// readFile returns a side file's bytes, without a byte order mark.
func readFile(ctx context.Context, m *model.Model, name string) (_ []byte, found bool, _ error) {
	file, found := m.SideFile(name)
	if !found || file.Err != nil {
		return nil, found, file.Err
	}
	data, err := m.Store().ReadAll(ctx, array.Of(file.Part()), maxFileBytes)
	if err == nil && bytes.HasPrefix(data, []byte("version https://git-lfs")) {
		err = fault.Malformed("it is a Git LFS pointer: `git lfs pull` fetches the file")
	}
	return bytes.TrimPrefix(data, []byte("\ufeff")), true, array.NameFile(file.Part(), err)
}

// decode is json.Unmarshal with an error of our kind.
func decode(data []byte, into any) error {
	if err := json.Unmarshal(data, into); err != nil {
		return fault.Malformed("its JSON is not valid: %w", err)
	}
	return nil
}

// settings are the small JSON files that bear on a tokenizer. One that is missing is nil, and reads as empty.
type settings struct {
	tokenizer, specialTokens, addedTokens, generation, model *config.Object
}

func readSettings(ctx context.Context, m *model.Model) (s settings, err error) {
	files := []struct {
		name string
		into **config.Object
	}{
		{configFile, &s.tokenizer},
		{specialTokensFile, &s.specialTokens},
		{addedTokensFile, &s.addedTokens},
		{generationFile, &s.generation},
		{config.Name, &s.model},
	}
	for _, file := range files {
		*file.into, err = config.Read(ctx, m, file.name)
		if err != nil {
			return s, err
		}
	}
	// transformers reads special_tokens_map.json only beside a config from before this key.
	if s.tokenizer.Has("added_tokens_decoder") {
		s.specialTokens = nil
	}
	return s, nil
}

// flag returns a switch of tokenizer_config.json, or fallback if it is not set.
func (s settings) flag(key string, fallback bool) bool {
	if text := s.tokenizer.Text(key); text == "true" || text == "false" {
		return text == "true"
	}
	return fallback
}

// namedToken returns the text of the token that has a role, such as "eos_token", or "" if none has.
func (s settings) namedToken(key string) string {
	for _, file := range []*config.Object{s.specialTokens, s.tokenizer} {
		var named addedToken
		if file.Has(key) && file.Get(key, &named) == nil {
			return named.Content
		}
	}
	return ""
}

// tokenIDs returns the ids that a key such as "eos_token_id" has in the first config that sets it.
func (s settings) tokenIDs(key string) ([]int, error) {
	files := []struct {
		name   string
		config *config.Object
	}{
		{generationFile, s.generation},
		{config.Name, s.model},
		{config.Name, s.model.Object("text_config")},
	}
	for _, file := range files {
		if !file.config.Has(key) {
			continue
		}
		var id int
		if file.config.Get(key, &id) == nil {
			return []int{id}, nil
		}
		var ids []int
		if file.config.Get(key, &ids) != nil {
			return nil, fmt.Errorf("%s: %w", file.name, fault.Malformed("%s is neither an id nor a list of ids", key))
		}
		return ids, nil
	}
	return nil, nil
}

// class returns the name of the tokenizer's class, without the "Fast" that transformers 4 appends.
func (s settings) class() string {
	return strings.TrimSuffix(s.tokenizer.String("tokenizer_class"), "Fast")
}
