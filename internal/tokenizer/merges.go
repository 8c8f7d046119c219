package tokenizer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"tensorfs/internal/fault"
)

// maxWordBytes bounds the tokens that are taken apart, which costs the square of their length.
const maxWordBytes = 512

// A merge joins two neighbouring tokens. Earlier merges apply first.
type merge struct{ left, right string }

func parseMerge(line string) (merge, error) {
	left, right, found := strings.Cut(line, " ")
	if !found || strings.Contains(right, " ") {
		return merge{}, fmt.Errorf("the merge %.100q is not two tokens with a space between them", line)
	}
	return merge{left: left, right: right}, nil
}

type mergeList []merge

// UnmarshalJSON takes pairs of tokens, or the older form: strings with a space between the two. It decodes one at
// a time, as half a million of them would otherwise be in memory twice.
func (list *mergeList) UnmarshalJSON(data []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	start, err := decoder.Token()
	if err != nil || start == nil {
		return err
	}
	if start != json.Delim('[') {
		return errors.New("the merges are not a list")
	}
	decodeOne := decodeMergeLine
	if bytes.HasPrefix(bytes.TrimSpace(data[1:]), []byte("[")) {
		decodeOne = decodeMergePair
	}
	for decoder.More() {
		m, err := decodeOne(decoder)
		if err != nil {
			return fmt.Errorf("merge %d: %w", len(*list), err)
		}
		*list = append(*list, m)
	}
	return nil
}

func decodeMergePair(decoder *json.Decoder) (merge, error) {
	var pair [2]string
	err := decoder.Decode(&pair)
	return merge{left: pair[0], right: pair[1]}, err
}

func decodeMergeLine(decoder *json.Decoder) (merge, error) {
	var line string
	if err := decoder.Decode(&line); err != nil {
		return merge{}, err
	}
	return parseMerge(line)
}

// fromBPE returns the vocabulary with these tokens and merges, whose rules are yet to be set.
func fromBPE(ids map[string]int, merges []merge) (*vocabulary, error) {
	if len(ids) == 0 {
		return nil, fault.Malformed("it has no vocabulary")
	}
	v := newVocabulary(len(ids))
	v.merges = merges
	for text, id := range ids {
		if err := v.put(id, token{text: text, kind: normal}); err != nil {
			return nil, err
		}
	}
	for _, m := range merges {
		if !v.hasTexts(m.left, m.right, m.left+m.right) {
			return nil, fault.Malformed("the merge of %.100q and %.100q needs a token that is not in the vocabulary",
				m.left, m.right)
		}
	}
	return v, nil
}

func (v *vocabulary) hasTexts(texts ...string) bool {
	for _, text := range texts {
		if _, isKnown := v.ids[text]; !isKnown {
			return false
		}
	}
	return true
}

// mergeTexts returns the merges as a GGUF has them. It leaves out those of tokens with a space, which that form
// cannot hold. They never apply, as spaces are replaced before any merge.
func (v *vocabulary) mergeTexts() []string {
	texts := make([]string, 0, len(v.merges))
	for _, m := range v.merges {
		if text := m.left + " " + m.right; strings.Count(text, " ") == 1 {
			texts = append(texts, text)
		}
	}
	return texts
}

// splits returns every merge of two tokens that would give text.
func (v *vocabulary) splits(text string) (merges []merge) {
	for i := range text {
		if i > 0 && v.hasTexts(text[:i], text[i:]) {
			merges = append(merges, merge{left: text[:i], right: text[i:]})
		}
	}
	return merges
}

// mergeRanks has the position of each merge in the list.
type mergeRanks map[merge]int

func (v *vocabulary) mergeRanks() mergeRanks {
	ranks := make(mergeRanks, len(v.merges))
	for rank, m := range v.merges {
		ranks[m] = rank
	}
	return ranks
}

// reach reports whether the merges join the characters of text into one token.
func (ranks mergeRanks) reach(text string) bool {
	bounds := make([]int, 0, utf8.RuneCountInString(text)+1)
	for i := range text {
		bounds = append(bounds, i)
	}
	bounds = append(bounds, len(text))
	for len(bounds) > 2 {
		best, bestRank := 0, 0
		for i := 1; i+1 < len(bounds); i++ {
			rank, found := ranks[merge{left: text[bounds[i-1]:bounds[i]], right: text[bounds[i]:bounds[i+1]]}]
			if found && (best == 0 || rank < bestRank) {
				best, bestRank = i, rank
			}
		}
		if best == 0 {
			return false
		}
		bounds = append(bounds[:best], bounds[best+1:]...)
	}
	return true
}
