package tokenizer

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"tensorfs/internal/fault"
)

// The patterns that split text into words, as the publishers' files have them.
const (
	contractions = `(?i:'s|'t|'re|'ve|'m|'ll|'d)`
	wordLead     = `[^\r\n\p{L}\p{N}]?`
	upperCase    = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`
	lowerCase    = `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`
	lowerWord    = wordLead + upperCase + `*` + lowerCase + `+`
	upperWord    = wordLead + upperCase + `+` + lowerCase + `*`
	whiteSpace   = `\s*[\r\n]+|\s+(?!\S)|\s+`

	digitPattern  = `\p{N}`
	gpt2Pattern   = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
	llama3Pattern = contractions + `|` + wordLead + `\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|` + whiteSpace
	qwen2Pattern  = contractions + `|` + wordLead + `\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|` + whiteSpace
	qwen35Pattern = contractions + `|` + wordLead + `[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|` + whiteSpace
	tekkenPattern = lowerWord + `|` + upperWord + `|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|` + whiteSpace
	gpt4oPattern  = lowerWord + contractions + `?|` + upperWord + contractions +
		`?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|` + whiteSpace
)

// A preTokenizer is a set of rules that llama.cpp has built in.
type preTokenizer struct {
	name     string
	patterns []string // each splits the words that the one before has left
	// ignoresMerges says that a word that is in the vocabulary is taken whole, whatever the merges would make of it.
	ignoresMerges bool
}

var preTokenizers = []preTokenizer{
	{name: "gpt-2", patterns: []string{gpt2Pattern}},
	{name: "smollm", patterns: []string{digitPattern, gpt2Pattern}},
	{name: "llama-bpe", patterns: []string{llama3Pattern}, ignoresMerges: true},
	{name: "dbrx", patterns: []string{llama3Pattern}},
	{name: "qwen2", patterns: []string{qwen2Pattern}},
	{name: "qwen35", patterns: []string{qwen35Pattern}},
	{name: "tekken", patterns: []string{tekkenPattern}, ignoresMerges: true},
	{name: "gpt-4o", patterns: []string{gpt4oPattern}},
}

// findPreTokenizer returns the one with these patterns. Of two, it takes the one that treats merges as wanted.
func findPreTokenizer(patterns []string, ignoresMerges bool) (best preTokenizer, found bool) {
	for _, known := range preTokenizers {
		if slices.Equal(known.patterns, patterns) && (!found || known.ignoresMerges == ignoresMerges) {
			best, found = known, true
		}
	}
	return best, found
}

// useByteLevelRules chooses the pre-tokenizer that has the file's rules.
func (c *converter) useByteLevelRules(v *vocabulary, file *tokenizerJSON) error {
	v.algorithm = byteLevelBPE
	for _, r := range file.Normalizer.flatten() {
		if r.Type != "NFC" {
			return c.refuseRules("its normalizer is unknown: %s", describe(r))
		}
		v.isNFC = true
	}
	rules := file.PreTokenizer.flatten()
	known, found := findPreTokenizer(splitPatterns(rules), file.Model.IgnoreMerges)
	if !found {
		return c.refuseRules("its pre-tokenizer is unknown: %s", describe(rules...))
	}
	v.pre = known.name
	if c.Pre != "" || known.ignoresMerges == file.Model.IgnoreMerges {
		return nil
	}
	if word, found := v.unreachableWord(); found {
		return c.refuseRules("its pre-tokenizer is %s but for ignore_merges %t, which changes the tokens of %.100q",
			known.name, file.Model.IgnoreMerges, word)
	}
	return nil
}

// splitPatterns returns the patterns by which the rules split text, or nil if they do anything else.
func splitPatterns(rules []*rule) (patterns []string) {
	lineBreaks := strings.NewReplacer("\r", `\r`, "\n", `\n`)
	for i, r := range rules {
		pattern := lineBreaks.Replace(r.Pattern.Regex)
		keepsAll := r.Behavior == "Isolated"
		// Keeping only the matches is the same, if the pattern leaves nothing between them. All known ones but one do.
		keepsMatches := r.Behavior == "Removed" && r.Invert && pattern != digitPattern
		switch {
		case r.Type == "Split" && (keepsAll || keepsMatches):
			patterns = append(patterns, pattern)
		case r.Type == "Digits" && r.IndividualDigits:
			patterns = append(patterns, digitPattern)
		case r.Type == "ByteLevel" && i == len(rules)-1 && !isOn(r.AddPrefixSpace):
			if isOn(r.UseRegex) {
				patterns = append(patterns, gpt2Pattern)
			}
			return patterns
		default:
			return nil
		}
	}
	return nil
}

// unreachableWord returns a token that the merges do not make of its own text. Without one, ignore_merges has no
// effect. Placeholders such as "<SPECIAL_20>" do not count, as every known pattern splits them.
func (v *vocabulary) unreachableWord() (_ string, found bool) {
	ranks := v.mergeRanks()
	for _, t := range v.tokens {
		if t.kind != normal || len(t.text) > maxWordBytes || ranks.reach(t.text) {
			continue
		}
		if isPlaceholder := strings.HasPrefix(t.text, "<") && strings.HasSuffix(t.text, ">"); !isPlaceholder {
			return t.text, true
		}
	}
	return "", false
}

// fromVocabAndMerges reads the two files of transformers' slow tokenizers, whose rules are in their classes.
func (c *converter) fromVocabAndMerges(ctx context.Context, data []byte) (*vocabulary, error) {
	var ids map[string]int
	if err := decode(data, &ids); err != nil {
		return nil, err
	}
	merges, err := c.readMergesFile(ctx)
	if err != nil {
		return nil, err
	}
	v, err := fromBPE(ids, merges)
	if err != nil {
		return nil, err
	}
	v.algorithm = byteLevelBPE
	const endOfText = "<|endoftext|>"
	v.defaults["eos_token"] = endOfText
	switch class := c.settings.class(); {
	case c.settings.flag("add_prefix_space", false):
		return v, c.refuseRules("%s sets add_prefix_space, which llama.cpp lacks for byte-level BPE", configFile)
	case class == "GPT2Tokenizer" || class == "" && c.settings.model.String("model_type") == "gpt2":
		v.pre = "gpt-2"
		v.defaults["bos_token"] = endOfText
	case class == "Qwen2Tokenizer":
		v.pre = "qwen2"
		v.isNFC = true
	default:
		return v, c.refuseRules("there is no %s, and the pre-tokenizer of the class %.100q is unknown", jsonFile, class)
	}
	return v, nil
}

func (c *converter) readMergesFile(ctx context.Context) (merges []merge, _ error) {
	text, found, err := readFile(ctx, c.model, mergesFile)
	if err != nil {
		return nil, err
	}
	if !found {
		return nil, fault.Unsupported("a BPE tokenizer needs %s beside it", mergesFile)
	}
	for line := range strings.Lines(string(text)) {
		line = strings.TrimRight(line, "\r\n")
		if line == "" || strings.HasPrefix(line, "#version") {
			continue
		}
		m, err := parseMerge(line)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", mergesFile, fault.Malformed("%w", err))
		}
		merges = append(merges, m)
	}
	return merges, nil
}
