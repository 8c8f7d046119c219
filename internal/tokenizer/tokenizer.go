// Package tokenizer turns the tokenizer files beside a model into the keys of a GGUF.
//
// A GGUF holds the tokens, but not the rules that split text: it only names one of the rule sets that are built into
// llama.cpp. So the rules in the files are compared with those, and a tokenizer with other rules is refused. No
// tokenizer is ever run, and the vocabulary plays no part in the choice, so a fine-tune may add tokens.
//
// Where files disagree, the one that transformers would believe wins.
package tokenizer

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"tensorfs/internal/fault"
	"tensorfs/internal/model"
)

// PreKey is the key that names the pre-tokenizer.
const PreKey = ggml + "pre"

const ggml = "tokenizer.ggml."

// A Key is a key of a GGUF. Its value is a string, a bool, a uint32, or a slice of strings, int32 or float32.
type Key struct {
	Name  string
	Value any
}

// Options are what the tokenizer's files do not say.
type Options struct {
	// VocabularySize is the number of rows in the model's embedding. The list of tokens is padded to it.
	VocabularySize int64
	// Pre is the pre-tokenizer that the user has named. The rules in the files are then not checked.
	Pre string
}

// GGUFKeys returns the keys that describe m's tokenizer and chat templates. All start with "tokenizer.", but for
// a "general.name" that comes with Phi-3's tokenizer, which llama.cpp recognises by the model's name alone.
func GGUFKeys(ctx context.Context, m *model.Model, options Options) ([]Key, model.Notes, error) {
	if err := maxTokens.Check(uint64(options.VocabularySize)); err != nil {
		return nil, nil, fmt.Errorf("the embedding: %w", err)
	}
	c := &converter{Options: options, model: m}
	if err := c.convert(ctx); err != nil {
		return nil, nil, err
	}
	return c.keys, c.notes, nil
}

// IsPresent reports whether a model has a file from which [GGUFKeys] would read the vocabulary.
func IsPresent(m *model.Model) bool {
	return slices.ContainsFunc([]string{jsonFile, tekkenFile, sentencePieceFile, vocabFile}, func(name string) bool {
		_, found := m.SideFile(name)
		return found
	})
}

// A converter collects the keys and notes for one model.
type converter struct {
	Options
	model    *model.Model
	settings settings
	keys     []Key
	notes    model.Notes
}

func (c *converter) set(name string, value any) {
	c.keys = append(c.keys, Key{Name: name, Value: value})
}

func (c *converter) convert(ctx context.Context) (err error) {
	c.settings, err = readSettings(ctx, c.model)
	if err != nil {
		return err
	}
	v, err := c.readVocabulary(ctx)
	if err != nil {
		return err
	}
	if err := c.addConfiguredTokens(v); err != nil {
		return err
	}
	if err := c.fitToEmbedding(v); err != nil {
		return err
	}
	c.setVocabulary(v)
	if err := c.setSpecialTokens(v); err != nil {
		return err
	}
	c.checkAddedTokenOptions(v)
	return c.setChatTemplates(ctx)
}

// readVocabulary reads the first of the files that can hold a vocabulary.
func (c *converter) readVocabulary(ctx context.Context) (*vocabulary, error) {
	readers := []struct {
		file string
		read func(context.Context, []byte) (*vocabulary, error)
	}{
		{jsonFile, c.fromJSON},
		{tekkenFile, c.fromTekken},
		{sentencePieceFile, c.fromSentencePiece},
		{vocabFile, c.fromVocabAndMerges},
	}
	var names []string
	for _, reader := range readers {
		data, found, err := readFile(ctx, c.model, reader.file)
		if err != nil {
			return nil, err
		}
		if !found {
			names = append(names, reader.file)
			continue
		}
		v, err := reader.read(ctx, data)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", reader.file, err)
		}
		v.file = reader.file
		return v, nil
	}
	return nil, fault.Unsupported("a GGUF needs a tokenizer, and the model has none of %s: "+
		"--config SOURCE takes one from another folder or address", strings.Join(names, ", "))
}

// refuseRules returns the error for rules that llama.cpp is not known to follow, or nil if the user has chosen some.
func (c *converter) refuseRules(format string, args ...any) error {
	if c.Pre != "" {
		return nil
	}
	return fault.Unsupported("%s. If a pre-tokenizer of llama.cpp fits all the same, name it with --set %s=NAME",
		fmt.Sprintf(format, args...), PreKey)
}
