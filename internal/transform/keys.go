package transform

import (
	"context"
	"fmt"
	"maps"
	"os"

	"tensorfs/formats/gguf"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/model"
	"tensorfs/internal/names"
)

// A KeyChange is one --set or --unset.
type KeyChange struct {
	Key       string
	Text      string
	File      string // if set, the path of a file that holds the text
	IsRemoval bool
}

// ChangeKeys sets and removes metadata, in the order given. A value is text, except that a GGUF's key has its type.
func ChangeKeys(changes []KeyChange) Func {
	return func(_ context.Context, m *model.Model) (_ *model.Model, err error) {
		var source *gguf.Source
		if stored := m.Facts().GGUF; stored != nil {
			if source, err = gguf.Describe(stored.File, stored.Folder); err != nil {
				return nil, fmt.Errorf("%s: %w", m.Source(), err)
			}
		}
		header := *m.Header()
		header.Metadata = map[string]any{}
		maps.Copy(header.Metadata, m.Header().Metadata)
		for _, change := range changes {
			if err := change.apply(source, header.Metadata); err != nil {
				return nil, fault.Misuse("%s: %w", m.Source(), err)
			}
		}
		return m.Derive(model.Change{Header: &header}), nil
	}
}

// apply changes the metadata. source is nil unless the model is a GGUF.
func (c KeyChange) apply(source *gguf.Source, metadata map[string]any) error {
	if c.IsRemoval {
		if _, err := names.FindKey(metadata, c.Key); err != nil {
			return fmt.Errorf("--unset: %w", err)
		}
		delete(metadata, c.Key)
		return nil
	}
	value, err := c.value(source, metadata)
	if err != nil {
		return fmt.Errorf("--set %.100q: %w", c.Key, err)
	}
	metadata[c.Key] = value
	return nil
}

func (c KeyChange) value(source *gguf.Source, metadata map[string]any) (_ any, err error) {
	text := c.Text
	if c.File != "" {
		if text, err = readText(c.File); err != nil {
			return nil, err
		}
	}
	if source == nil {
		return text, nil
	}
	return gguf.ParseValue(source, metadata, c.Key, text)
}

// readText reads a regular file. It refuses a pipe, which a mount's background server would find empty.
func readText(path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	if !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a regular file", path)
	}
	if err := limit.HeaderBytes.Check(uint64(info.Size())); err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	text, err := os.ReadFile(path)
	return string(text), err
}
