package tokenizer

import (
	"cmp"
	"fmt"
	"strings"

	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/phrase"
)

// maxTokens is sixteen times Gemma's vocabulary.
var maxTokens = limit.Limit{Max: 1 << 22, Unit: "tokens"}

// An algorithm is a value of tokenizer.ggml.model.
type algorithm string

const (
	byteLevelBPE  algorithm = "gpt2"
	sentencePiece algorithm = "llama"  // joins the pair of neighbours that gives the token with the highest score
	gemma4BPE     algorithm = "gemma4" // SentencePiece's tokens, joined by a list of merges
)

// A tokenType has the same number in a GGUF and in a SentencePiece model.
type tokenType int32

const (
	absent tokenType = iota // no token has this id
	normal
	unknown
	control     // left out of generated text
	userDefined // found in text before the rules apply, and shown as it is
	unused
	byteValue
)

// spaceMark stands for a space in SentencePiece's tokens.
const spaceMark = "▁"

type token struct {
	text  string
	score float32
	kind  tokenType
}

// A vocabulary is a tokenizer in llama.cpp's terms, whichever file it came from.
type vocabulary struct {
	file      string
	algorithm algorithm
	pre       string
	tokens    []token            // by id
	ids       map[string]int     // by text
	added     map[int]addedToken // by id
	merges    []merge

	addsSpacePrefix bool
	isNFC           bool
	// defaults has the text of the token for a role, such as "bos_token", where the configs name none.
	defaults map[string]string
	// frame is nil if the file does not say which tokens go around a text.
	frame *frame
}

// A frame holds the ids that a tokenizer puts before and after every text. Each has at most one.
type frame struct{ before, after []int }

func newVocabulary(size int) *vocabulary {
	return &vocabulary{
		tokens:   make([]token, 0, size),
		ids:      make(map[string]int, size),
		added:    map[int]addedToken{},
		defaults: map[string]string{},
	}
}

func (v *vocabulary) has(id int) bool {
	return id >= 0 && id < len(v.tokens) && v.tokens[id].kind != absent
}

// put gives a free id to a new token. llama.cpp aborts on a text that occurs twice.
func (v *vocabulary) put(id int, t token) error {
	if id < 0 || int64(id) >= maxTokens.Max {
		return fault.Malformed("the token %.100q has the id %d, outside 0 to %d", t.text, id, maxTokens.Max-1)
	}
	if v.has(id) {
		other := v.tokens[id].text
		return fault.Malformed("the tokens %.100q and %.100q both have the id %d",
			min(other, t.text), max(other, t.text), id)
	}
	if other, isTaken := v.ids[t.text]; isTaken {
		return fault.Malformed("the token %.100q has both the ids %d and %d", t.text, other, id)
	}
	v.grow(id + 1)
	v.tokens[id] = t
	v.ids[t.text] = id
	return nil
}

func (v *vocabulary) grow(size int) {
	if size > len(v.tokens) {
		v.tokens = append(v.tokens, make([]token, size-len(v.tokens))...)
	}
}

func (v *vocabulary) remove(id int) {
	delete(v.ids, v.tokens[id].text)
	delete(v.added, id)
	v.tokens[id] = token{}
}

// fitToEmbedding leaves as many ids as the embedding has rows, which llama.cpp insists on.
func (c *converter) fitToEmbedding(v *vocabulary) error {
	size := int(c.VocabularySize)
	var dropped []string
	for id := size; id < len(v.tokens); id++ {
		if !v.has(id) {
			continue
		}
		text := v.tokens[id].text
		if !c.settings.isPlaceholder(text) {
			return fault.Malformed("the tokenizer does not fit the model: its token %.100q has the id %d, "+
				"and the embedding has %s", text, id, phrase.Count(size, "row", "rows"))
		}
		dropped = append(dropped, fmt.Sprintf("%.100q", text))
		v.remove(id)
	}
	if len(dropped) > 0 {
		c.notes.Addf("the GGUF leaves out the token %s, for which the embedding has no row",
			phrase.AndOthers(dropped[0], len(dropped)))
	}
	v.grow(size)
	v.tokens = v.tokens[:size]
	return nil
}

// isPlaceholder reports whether a text model can do without a token. Gemma 3's lack a row for the image token, and
// fine-tunes often lack one for their padding.
func (s settings) isPlaceholder(text string) bool {
	if text == s.namedToken("bos_token") || text == s.namedToken("eos_token") {
		return false
	}
	return text == s.namedToken("pad_token") || text == s.namedToken("image_token") || text == "<image_soft_token>"
}

// stored returns a token as the GGUF has it.
func (v *vocabulary) stored(id int) token {
	t := v.tokens[id]
	switch {
	case t.kind == absent:
		t = token{text: fmt.Sprintf("[PAD%d]", id), score: paddingScore, kind: unused}
		for v.hasTexts(t.text) {
			t.text += "_"
		}
	case t.kind == userDefined && v.algorithm != byteLevelBPE:
		// llama.cpp looks for these in the text, and prints them, without translating spaces.
		if spaced := strings.ReplaceAll(t.text, spaceMark, " "); !v.hasTexts(spaced) {
			t.text = spaced
		}
	}
	return t
}

// The scores that llama.cpp's converter gives to what is not in a SentencePiece model.
const (
	addedScore   = -1000
	paddingScore = -10000
)

func (c *converter) setVocabulary(v *vocabulary) {
	texts := make([]string, len(v.tokens))
	scores := make([]float32, len(v.tokens))
	kinds := make([]int32, len(v.tokens))
	for id := range v.tokens {
		t := v.stored(id)
		texts[id] = t.text
		scores[id] = t.score
		kinds[id] = int32(t.kind)
	}
	c.set(ggml+"model", string(v.algorithm))
	c.set(PreKey, cmp.Or(c.Pre, v.pre))
	c.set(ggml+"tokens", texts)
	if v.algorithm != byteLevelBPE {
		c.set(ggml+"scores", scores)
	}
	c.set(ggml+"token_type", kinds)
	if v.algorithm != sentencePiece {
		c.set(ggml+"merges", v.mergeTexts())
	}
	if v.algorithm != byteLevelBPE {
		c.set(ggml+"add_space_prefix", v.addsSpacePrefix)
	}
	if v.isNFC {
		c.set(ggml+"normalizer.nfc", true)
	}
	// Unless it is told, llama.cpp takes the space out of " ." and " 's" for some pre-tokenizers.
	if v.algorithm == byteLevelBPE {
		c.set(ggml+"clean_spaces", c.settings.flag("clean_up_tokenization_spaces", false))
	}
}
