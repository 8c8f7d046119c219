package tokenizer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A rule is a normalizer, a pre-tokenizer or a post-processor of tokenizer.json. Its type says which fields count.
// A switch that is true when it is missing is a pointer.
type rule struct {
	Type string `json:"type"`

	// Sequence
	Normalizers   []*rule `json:"normalizers"`
	PreTokenizers []*rule `json:"pretokenizers"`
	Processors    []*rule `json:"processors"`

	// Split and Replace
	Pattern  struct{ String, Regex string } `json:"pattern"`
	Behavior string                         `json:"behavior"`
	Invert   bool                           `json:"invert"`
	Content  string                         `json:"content"`

	// ByteLevel and Metaspace
	AddPrefixSpace *bool  `json:"add_prefix_space"`
	UseRegex       *bool  `json:"use_regex"`
	Replacement    string `json:"replacement"`
	PrependScheme  string `json:"prepend_scheme"`
	Split          *bool  `json:"split"`

	// Prepend
	Prepend string `json:"prepend"`

	// Digits
	IndividualDigits bool `json:"individual_digits"`

	// TemplateProcessing
	Single        []struct{ SpecialToken *struct{ ID string } } `json:"single"`
	SpecialTokens map[string]struct{ Tokens []string }          `json:"special_tokens"`
}

func isOn(option *bool) bool { return option == nil || *option }

// flatten returns the rules in the order in which they apply, without the sequences that group them.
func (r *rule) flatten() (rules []*rule) {
	if r == nil {
		return nil
	}
	if r.Type != "Sequence" {
		return []*rule{r}
	}
	for _, inner := range slices.Concat(r.Normalizers, r.PreTokenizers, r.Processors) {
		rules = append(rules, inner.flatten()...)
	}
	return rules
}

// frameTexts returns the tokens that a TemplateProcessing puts before and after a single text.
func (r *rule) frameTexts() (before, after []string) {
	side := &before
	for _, piece := range r.Single {
		if piece.SpecialToken == nil {
			side = &after
			continue
		}
		*side = append(*side, r.SpecialTokens[piece.SpecialToken.ID].Tokens...)
	}
	return before, after
}

// describe names rules in a message.
func describe(rules ...*rule) string {
	var names []string
	for _, r := range rules {
		name := fmt.Sprintf("%.40q", r.Type)
		if pattern := cmp.Or(r.Pattern.Regex, r.Pattern.String); pattern != "" {
			name += fmt.Sprintf(" on %#.400q", pattern)
		}
		if r.Type == "Split" && (r.Behavior != "Isolated" || r.Invert) {
			name += fmt.Sprintf(" (behavior %.40q, invert %t)", r.Behavior, r.Invert)
		}
		if r.Type == "ByteLevel" {
			name += fmt.Sprintf(" (add_prefix_space %t, use_regex %t)", isOn(r.AddPrefixSpace), isOn(r.UseRegex))
		}
		names = append(names, name)
	}
	return cmp.Or(strings.Join(names, ", then "), "none")
}
