package tokenizer

import (
	"cmp"
	"context"
	"slices"

	"tensorfs/internal/fault"
)

// A tokenizerJSON is the file that the tokenizers library saves.
type tokenizerJSON struct {
	AddedTokens   []addedToken `json:"added_tokens"`
	Normalizer    *rule        `json:"normalizer"`
	PreTokenizer  *rule        `json:"pre_tokenizer"`
	PostProcessor *rule        `json:"post_processor"`
	Model         bpeModel     `json:"model"`
}

type bpeModel struct {
	Type          string         `json:"type"` // missing in old files
	Vocab         map[string]int `json:"vocab"`
	Merges        mergeList      `json:"merges"`
	Unknown       string         `json:"unk_token"`
	SubwordPrefix string         `json:"continuing_subword_prefix"`
	WordSuffix    string         `json:"end_of_word_suffix"`
	ByteFallback  bool           `json:"byte_fallback"`
	IgnoreMerges  bool           `json:"ignore_merges"`
}

func (c *converter) fromJSON(ctx context.Context, data []byte) (*vocabulary, error) {
	var file tokenizerJSON
	err := decode(data, &file) // goes on past a value of the wrong type, such as the vocabulary of a Unigram model
	switch bpe := file.Model; {
	case bpe.Type != "" && bpe.Type != "BPE":
		return nil, refuseAlgorithm(bpe.Type)
	case bpe.Type == "" && bpe.Merges == nil && file.PreTokenizer != nil:
		return nil, refuseAlgorithm("WordPiece or Unigram")
	case err != nil:
		return nil, err
	case bpe.SubwordPrefix != "" || bpe.WordSuffix != "":
		return nil, fault.Unsupported("llama.cpp has no BPE tokenizer that marks parts of words with %.20q",
			cmp.Or(bpe.SubwordPrefix, bpe.WordSuffix))
	}
	v, err := fromBPE(file.Model.Vocab, file.Model.Merges)
	if err != nil {
		return nil, err
	}
	isByteLevel := slices.ContainsFunc(file.PreTokenizer.flatten(), func(r *rule) bool { return r.Type == "ByteLevel" })
	isSentencePiece := !isByteLevel && (file.Model.ByteFallback || v.hasByteTokens())
	if isSentencePiece {
		v.markSentencePieceTypes(file.Model.Unknown)
	}
	for _, added := range file.AddedTokens {
		if err := v.add(added); err != nil {
			return nil, err
		}
	}
	if isSentencePiece {
		err = c.useSentencePieceRules(ctx, v, &file)
	} else {
		err = c.useByteLevelRules(v, &file)
	}
	if err != nil {
		return nil, err
	}
	return v, c.readFrame(v, file.PostProcessor)
}

func refuseAlgorithm(name string) error {
	return fault.Unsupported("the tokenizer is of the type %.40q, and only BPE can be written to a GGUF", name)
}

// readFrame finds the tokens that the post-processor puts around a text.
func (c *converter) readFrame(v *vocabulary, postProcessor *rule) error {
	if postProcessor == nil {
		return nil
	}
	var before, after []string
	for _, r := range postProcessor.flatten() {
		switch r.Type {
		case "ByteLevel": // changes only offsets
		case "TemplateProcessing":
			first, last := r.frameTexts()
			before = append(first, before...)
			after = append(after, last...)
		default:
			return c.refuseRules("its post-processor %.40q is unknown", r.Type)
		}
	}
	if len(before) > 1 || len(after) > 1 {
		return c.refuseRules("it puts %.40q before a text and %.40q after it, and llama.cpp adds one token at most",
			before, after)
	}
	var err error
	v.frame = new(frame)
	v.frame.before, err = v.lookUp(before)
	if err == nil {
		v.frame.after, err = v.lookUp(after)
	}
	return err
}

func (v *vocabulary) lookUp(texts []string) (ids []int, _ error) {
	for _, text := range texts {
		id, isKnown := v.ids[text]
		if !isKnown {
			return nil, fault.Malformed("its post-processor adds %.100q, which is not in the vocabulary", text)
		}
		ids = append(ids, id)
	}
	return ids, nil
}
