package tokenizer

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"tensorfs/internal/model/config"
	"tensorfs/internal/phrase"
)

// An addedToken is found in a text before the tokenizer's rules apply to the rest.
type addedToken struct {
	ID          int    `json:"id"`
	Content     string `json:"content"`
	IsSpecial   bool   `json:"special"`
	StripsLeft  bool   `json:"lstrip"`
	StripsRight bool   `json:"rstrip"`
	IsWholeWord bool   `json:"single_word"`
}

// UnmarshalJSON also takes the text alone, which is how configs may name a token.
func (t *addedToken) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, &t.Content)
	}
	type plain addedToken
	return json.Unmarshal(data, (*plain)(t))
}

// gemma4Markup is special to transformers, but llama.cpp's chat parser must find it in the generated text.
var gemma4Markup = []string{
	"<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>", `<|"|>`,
}

// kind agrees with llama.cpp's converter, which also hides the markers that publishers did not mark as special.
func (t addedToken) kind() tokenType {
	isBetween := func(prefix, suffix string) bool {
		return strings.HasPrefix(t.Content, prefix) && strings.HasSuffix(t.Content, suffix)
	}
	isMarker := isBetween("<|", "|>") || isBetween("<｜", "｜>") || isBetween("<unused", ">") ||
		slices.Contains([]string{"<pad>", "<mask>", "<2mass>", "[@BOS@]"}, t.Content)
	// transformers 5 calls Gemma's line breaks special, when it makes the tokenizer from a tokenizer.model.
	isWhiteSpace := strings.Trim(t.Content, " \t\r\n"+spaceMark) == ""
	if (t.IsSpecial || isMarker) && !isWhiteSpace && !slices.Contains(gemma4Markup, t.Content) {
		return control
	}
	return userDefined
}

// add records an added token, which may be in the vocabulary already.
func (v *vocabulary) add(t addedToken) error {
	if id, isKnown := v.ids[t.Content]; isKnown {
		t.ID = id // the tokenizers library ignores the stated id too
	} else if err := v.put(t.ID, token{text: t.Content, score: addedScore, kind: normal}); err != nil {
		return err
	}
	v.mark(t)
	return nil
}

// mark makes a token of the vocabulary an added one.
func (v *vocabulary) mark(t addedToken) {
	v.added[t.ID] = t
	if kind := v.tokens[t.ID].kind; kind != unknown && kind != byteValue {
		v.tokens[t.ID].kind = t.kind()
	}
}

// addConfiguredTokens adds the tokens that the configs list, and marks those that they call special.
func (c *converter) addConfiguredTokens(v *vocabulary) error {
	file, listed, err := c.settings.listedTokens(v)
	if err == nil {
		err = v.addAll(listed)
	}
	if err != nil {
		return fmt.Errorf("%s, read with %s: %w", file, v.file, err)
	}
	special := slices.Concat(specialTexts(c.settings.tokenizer), specialTexts(c.settings.specialTokens))
	for _, role := range roles {
		special = append(special, c.roleText(v, role.name))
	}
	for _, text := range special {
		if id, isKnown := v.ids[text]; isKnown && text != "" {
			t := v.added[id]
			t.ID = id
			t.Content = text
			t.IsSpecial = true
			v.mark(t)
		}
	}
	return nil
}

func (v *vocabulary) addAll(tokens []addedToken) error {
	for _, t := range tokens {
		// A SentencePiece model is hard to edit, so people rename its spare tokens in the config.
		_, isKnown := v.ids[t.Content]
		if !isKnown && v.file == sentencePieceFile && v.has(t.ID) {
			v.remove(t.ID)
		}
		if err := v.add(t); err != nil {
			return err
		}
	}
	return nil
}

// listedTokens returns the added tokens of tokenizer_config.json, and those of added_tokens.json that are new.
func (s settings) listedTokens(v *vocabulary) (file string, tokens []addedToken, _ error) {
	var byID map[int]addedToken
	if err := s.tokenizer.Get("added_tokens_decoder", &byID); err != nil {
		return configFile, nil, err
	}
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		t := byID[id]
		t.ID = id
		tokens = append(tokens, t)
	}
	if byID != nil {
		return configFile, tokens, nil
	}
	for _, text := range s.addedTokens.Keys() {
		t := addedToken{Content: text}
		if err := s.addedTokens.Get(text, &t.ID); err != nil {
			return addedTokensFile, nil, err
		}
		if id, isKnown := v.ids[text]; !isKnown || v.tokens[id].kind == normal {
			tokens = append(tokens, t)
		}
	}
	return addedTokensFile, tokens, nil
}

// specialTexts returns the special tokens that a config names, under keys such as "image_token" or in lists.
// Those keys also hold other things, as "add_bos_token" does, which are passed over.
func specialTexts(file *config.Object) (texts []string) {
	for _, key := range file.Keys() {
		var one addedToken
		var list []addedToken
		var byRole map[string]addedToken
		switch {
		case strings.HasSuffix(key, "_token") && file.Get(key, &one) == nil:
			list = []addedToken{one}
		case !strings.HasSuffix(key, "_special_tokens"):
		case file.Get(key, &list) != nil && file.Get(key, &byRole) == nil:
			list = slices.Collect(maps.Values(byRole))
		}
		for _, t := range list {
			texts = append(texts, t.Content)
		}
	}
	return texts
}

// checkAddedTokenOptions deals with added tokens that take the spaces beside them, or match whole words only.
// A GGUF has no key for either.
func (c *converter) checkAddedTokenOptions(v *vocabulary) {
	isPhi3 := v.stripsAsPhi3()
	if isPhi3 {
		c.set("general.name", "Phi-3")
	}
	var affected []string
	for _, id := range slices.Sorted(maps.Keys(v.added)) {
		t := v.added[id]
		isExempt := isPhi3 && slices.Contains(phi3Basics, t.Content)
		if t.StripsLeft || t.IsWholeWord || t.StripsRight != isPhi3 && !isExempt {
			affected = append(affected, fmt.Sprintf("%.100q", t.Content))
		}
	}
	if len(affected) > 0 {
		c.notes.Addf("a GGUF cannot hold the options lstrip, rstrip and single_word of the token %s, "+
			"so llama.cpp may split the text beside such a token differently",
			phrase.AndOthers(affected[0], len(affected)))
	}
}

// phi3Basics must all exist in a model called Phi-3, or llama.cpp aborts. It has fixed options for them.
var phi3Basics = []string{"<unk>", "<s>", "</s>", "<|endoftext|>"}

// stripsAsPhi3 reports whether the other added tokens take the white space after them, as llama.cpp makes them do
// in a model called Phi-3.
func (v *vocabulary) stripsAsPhi3() bool {
	if !v.hasTexts(phi3Basics...) {
		return false
	}
	stripping, others := 0, 0
	for _, t := range v.added {
		switch {
		case slices.Contains(phi3Basics, t.Content):
		case t.StripsRight:
			stripping++
		default:
			others++
		}
	}
	return stripping > others // a fine-tune's few new tokens should not change how the chat markers act
}
