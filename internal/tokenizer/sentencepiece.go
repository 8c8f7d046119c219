package tokenizer

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"tensorfs/internal/fault"
)

// fromSentencePiece reads a tokenizer.model that has no tokenizer.json beside it.
func (c *converter) fromSentencePiece(_ context.Context, data []byte) (*vocabulary, error) {
	file, err := parseModelProto(data)
	if err != nil {
		return nil, err
	}
	if file.algorithm != "BPE" {
		return nil, refuseAlgorithm(file.algorithm)
	}
	v := newVocabulary(len(file.pieces))
	v.defaults = file.roles
	for id, piece := range file.pieces {
		if err := v.put(id, piece); err != nil {
			return nil, err
		}
	}
	if err := c.useSentencePiece(v, file.addsDummyPrefix); err != nil {
		return nil, err
	}
	if unknownRule := file.unknownRule(); unknownRule != "" {
		return v, c.refuseSentencePieceRule(unknownRule)
	}
	return v, nil
}

// useSentencePiece sets what holds for SentencePiece from either file.
func (c *converter) useSentencePiece(v *vocabulary, addsSpacePrefix bool) error {
	v.algorithm = sentencePiece
	v.pre = "default"
	v.addsSpacePrefix = addsSpacePrefix
	if c.settings.class() == "LlamaTokenizer" { // the one class that lets its config overrule the file
		v.addsSpacePrefix = c.settings.flag("add_prefix_space", addsSpacePrefix)
	}
	if !v.hasByteTokens() {
		return fault.Unsupported("it is a SentencePiece tokenizer without byte fallback, " +
			"and llama.cpp would abort on a character that has no token")
	}
	return nil
}

func (c *converter) refuseSentencePieceRule(rule string) error {
	if c.Pre != "" {
		return nil
	}
	return fault.Unsupported("llama.cpp's SentencePiece tokenizer lacks this rule: %s. "+
		"--set %s=default writes the GGUF without it", rule, PreKey)
}

func byteToken(value int) string { return fmt.Sprintf("<0x%02X>", value) }

// hasByteTokens reports whether every byte has a token. That of a character may stand in, as for Gemma's tab.
func (v *vocabulary) hasByteTokens() bool {
	for value := range 256 {
		if !v.hasTexts(byteToken(value)) && (value >= 0x80 || !v.hasTexts(string(rune(value)))) {
			return false
		}
	}
	return true
}

// markSentencePieceTypes restores the types that tokenizer.json does not keep.
func (v *vocabulary) markSentencePieceTypes(unknownText string) {
	for value := range 256 {
		if id, isKnown := v.ids[byteToken(value)]; isKnown {
			v.tokens[id].kind = byteValue
		}
	}
	if id, isKnown := v.ids[unknownText]; isKnown {
		v.tokens[id].kind = unknown
		v.defaults["unk_token"] = unknownText
	}
}

// useSentencePieceRules checks that a tokenizer.json does what SentencePiece does, and finds the tokens' scores.
func (c *converter) useSentencePieceRules(ctx context.Context, v *vocabulary, file *tokenizerJSON) error {
	addsSpacePrefix, unknownRule := v.spaceRules(file)
	if unknownRule != "" {
		if err := c.refuseSentencePieceRule(unknownRule); err != nil {
			return err
		}
	}
	if err := c.useSentencePiece(v, addsSpacePrefix); err != nil {
		return err
	}
	// Gemma 4 has the rules of Gemma 3, but llama.cpp's converter gives it an algorithm of its own.
	isGemma4 := strings.HasPrefix(c.settings.model.String("model_type"), "gemma4") && !v.addsSpacePrefix
	if isGemma4 || c.Pre == string(gemma4BPE) {
		v.algorithm = gemma4BPE
		v.pre = string(gemma4BPE)
		v.scoreByMerges()
		return nil
	}
	if isScored, err := c.scoreByModelProto(ctx, v); isScored || err != nil {
		return err
	}
	v.scoreByMerges()
	if example, found := v.tokenLackingMerge(); found {
		c.notes.Addf("the tokenizer's merges are not those of a SentencePiece model, so llama.cpp may split some "+
			"words differently: it forms a token such as %.40q from any two parts", example)
	}
	return nil
}

// spaceRules reads rules that should only replace spaces, and perhaps put one first. It names any other rule.
func (v *vocabulary) spaceRules(file *tokenizerJSON) (addsPrefix bool, unknownRule string) {
	isReplaced := false
	for _, r := range file.Normalizer.flatten() {
		switch {
		case r.Type == "Prepend" && r.Prepend == spaceMark && !addsPrefix:
			addsPrefix = true
		case r.Type == "Replace" && r.Pattern.String == " " && r.Content == spaceMark:
			isReplaced = true
		default:
			unknownRule = "the normalizer " + describe(r)
		}
	}
	for _, r := range file.PreTokenizer.flatten() {
		switch {
		case r.Type == "Split" && r.Pattern.String == " " && !r.Invert && isReplaced: // Gemma's: no space is left
		case r.Type == "Metaspace" && r.Replacement == spaceMark:
			isReplaced = true
			addsPrefix = addsPrefix || r.PrependScheme != "never" && isOn(r.AddPrefixSpace)
			if isOn(r.Split) && slices.ContainsFunc(v.merges, joinsWords) {
				unknownRule = `the pre-tokenizer "Metaspace" with split`
			}
		default:
			unknownRule = "the pre-tokenizer " + describe(r)
		}
	}
	switch {
	case unknownRule != "":
	case !isReplaced:
		unknownRule = "spaces that are not replaced with " + spaceMark
	case file.Model.IgnoreMerges:
		if word, found := v.unreachableWord(); found {
			unknownRule = fmt.Sprintf("ignore_merges, which changes the tokens of %.100q", word)
		}
	}
	return addsPrefix, unknownRule
}

func joinsWords(m merge) bool { return strings.HasPrefix(m.right, spaceMark) }

// scoreByModelProto takes the scores from the tokenizer.model that tokenizer.json was made from, if it is there.
// If the two differ in their tokens, or in the order in which those form, the model was tuned with tokenizer.json.
func (c *converter) scoreByModelProto(ctx context.Context, v *vocabulary) (isScored bool, _ error) {
	data, found, err := readFile(ctx, c.model, sentencePieceFile)
	if !found || fault.IsReadFailure(err) {
		return false, err
	}
	file, err := parseModelProto(data)
	if err != nil || file.algorithm != "BPE" {
		return false, nil //nolint:nilerr // tokenizer.json is enough
	}
	isSame := func(id int) bool { return id < len(file.pieces) && file.pieces[id].text == v.tokens[id].text }
	for id, t := range v.tokens {
		if t.kind == normal && !isSame(id) {
			return false, nil
		}
	}
	previous := float32(math.Inf(1))
	for _, m := range v.merges {
		id := v.ids[m.left+m.right]
		if v.tokens[id].kind != normal {
			continue
		}
		if file.pieces[id].score > previous {
			return false, nil
		}
		previous = file.pieces[id].score
	}
	for id := range v.tokens {
		if isSame(id) {
			v.tokens[id].score = file.pieces[id].score
		}
	}
	return true, nil
}

// scoreByMerges gives scores under which tokens form in the order of the merges. What no merge makes comes last.
func (v *vocabulary) scoreByMerges() {
	for id := range v.tokens {
		v.tokens[id].score = -float32(len(v.merges))
	}
	for rank, m := range slices.Backward(v.merges) {
		v.tokens[v.ids[m.left+m.right]].score = float32(-rank)
	}
}

// tokenLackingMerge returns a token that SentencePiece would form from more pairs than the merges list.
func (v *vocabulary) tokenLackingMerge() (_ string, found bool) {
	isAdded := func(m merge) bool {
		return v.tokens[v.ids[m.left]].kind != normal || v.tokens[v.ids[m.right]].kind != normal
	}
	listed := make([]int, len(v.tokens))
	for _, m := range v.merges {
		listed[v.ids[m.left+m.right]]++
	}
	for id, t := range v.tokens {
		if t.kind != normal || len(t.text) > maxWordBytes {
			continue
		}
		pairs := slices.DeleteFunc(v.splits(t.text), isAdded)
		if len(pairs) > listed[id] {
			return t.text, true
		}
	}
	return "", false
}
