package tokenizer

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"tensorfs/internal/fault"
)

// A tekkenJSON is the file of Mistral's own library. Its special tokens take the first ids, and the others follow
// in the order of their ranks. It has no merges: any two neighbours that form a token join, lowest rank first.
type tekkenJSON struct {
	Config struct {
		Pattern      string `json:"pattern"`
		Size         int    `json:"default_vocab_size"`
		SpecialCount int    `json:"default_num_special_tokens"`
	} `json:"config"`
	Vocab []struct {
		Bytes []byte `json:"token_bytes"`
	} `json:"vocab"`
	SpecialTokens []struct {
		Rank int    `json:"rank"`
		Text string `json:"token_str"`
	} `json:"special_tokens"`
}

// earlyTekkenTokens are the special tokens of the files that list none.
var earlyTekkenTokens = strings.Fields(`<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS]
	[TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX]
	[SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]`)

func (c *converter) fromTekken(_ context.Context, data []byte) (*vocabulary, error) {
	var file tekkenJSON
	if err := decode(data, &file); err != nil {
		return nil, err
	}
	size, specialCount := file.Config.Size, file.Config.SpecialCount
	if specialCount < 0 || size <= specialCount || size-specialCount > len(file.Vocab) || int64(size) > maxTokens.Max {
		return nil, fault.Malformed("it claims %d tokens, of which %d are special, and lists %d others",
			size, specialCount, len(file.Vocab))
	}
	v := newVocabulary(size)
	v.algorithm = byteLevelBPE
	v.defaults = map[string]string{"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
	alphabet := byteAlphabet()
	for rank, listed := range file.Vocab[:size-specialCount] {
		if len(listed.Bytes) > maxWordBytes {
			return nil, fault.Unsupported("a token has %d bytes, and the limit is %d", len(listed.Bytes), maxWordBytes)
		}
		text := make([]rune, len(listed.Bytes))
		for i, b := range listed.Bytes {
			text[i] = alphabet[b]
		}
		if err := v.put(specialCount+rank, token{text: string(text), kind: normal}); err != nil {
			return nil, err
		}
	}
	for _, t := range v.tokens {
		merges := v.splits(t.text)
		slices.SortFunc(merges, func(a, b merge) int { return v.ids[a.left] - v.ids[b.left] })
		v.merges = append(v.merges, merges...)
	}
	for id, text := range file.specialTexts() {
		if err := v.add(addedToken{ID: id, Content: text, IsSpecial: true}); err != nil {
			return nil, err
		}
	}
	known, found := findPreTokenizer([]string{file.Config.Pattern}, true)
	if !found {
		return v, c.refuseRules("its pre-tokenizer is unknown: the pattern %#.400q", file.Config.Pattern)
	}
	v.pre = known.name
	return v, nil
}

// specialTexts returns the special tokens by id, with Mistral's names for the spare ones.
func (file *tekkenJSON) specialTexts() []string {
	texts := make([]string, file.Config.SpecialCount)
	for id := range texts {
		texts[id] = fmt.Sprintf("<SPECIAL_%d>", id)
	}
	if file.SpecialTokens == nil {
		copy(texts, earlyTekkenTokens)
	}
	for _, special := range file.SpecialTokens {
		if special.Rank >= 0 && special.Rank < len(texts) {
			texts[special.Rank] = special.Text
		}
	}
	return texts
}

// byteAlphabet returns the character that stands for each byte in byte-level BPE. The visible characters of Latin-1
// stand for themselves, and the other bytes take those from U+0100 on.
func byteAlphabet() (alphabet [256]rune) {
	next := rune(0x100)
	for b := range rune(len(alphabet)) {
		alphabet[b] = b
		if b <= ' ' || b >= 0x7f && b <= 0xa0 || b == 0xad {
			alphabet[b] = next
			next++
		}
	}
	return alphabet
}
