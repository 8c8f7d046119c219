package transform

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"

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
// If the model is to become a GGUF, a key that it lacks may be removed: the GGUF must then have it.
func ChangeKeys(changes []KeyChange, becomesGGUF bool) Func {
	return func(_ context.Context, m *model.Model) (_ *model.Model, err error) {
		var source *gguf.Source
		if stored := m.Facts().GGUF; stored != nil {
			if source, err = gguf.Describe(stored.File, stored.Folder); err != nil {
				return nil, fmt.Errorf("%s: %w", m.Source(), err)
			}
		}
		header, facts := *m.Header(), *m.Facts()
		header.Metadata = map[string]any{}
		maps.Copy(header.Metadata, m.Header().Metadata)
		facts.KeyChanges = slices.Clone(facts.KeyChanges)
		for _, given := range changes {
			change, err := given.resolve()
			_, isThere := header.Metadata[change.Key]
			change.IsPending = change.IsRemoval && !isThere && becomesGGUF && source == nil
			if err == nil && !change.IsPending {
				err = applyKeyChange(change, source, header.Metadata)
			}
			if err != nil {
				return nil, fault.Misuse("%s: %w", m.Source(), err)
			}
			facts.KeyChanges = append(facts.KeyChanges, change)
		}
		return m.Derive(model.Change{Header: &header, Facts: &facts}), nil
	}
}

// ReplayKeyChanges applies the changes that m's keys have had to the metadata of the GGUF that is made of m.
func ReplayKeyChanges(m *model.Model, source *gguf.Source, metadata map[string]any) error {
	for _, change := range m.Facts().KeyChanges {
		if _, isThere := metadata[change.Key]; change.IsRemoval && !isThere && !change.IsPending {
			continue // it was a key of the checkpoint
		}
		if err := applyKeyChange(change, source, metadata); err != nil {
			return fault.Misuse("%w", err)
		}
	}
	return nil
}

// resolve reads the change's file, if it has one.
func (c KeyChange) resolve() (change model.KeyChange, err error) {
	change = model.KeyChange{Key: c.Key, Text: c.Text, IsRemoval: c.IsRemoval}
	if c.File == "" {
		return change, nil
	}
	if change.Text, err = readText(c.File); err != nil {
		return change, fmt.Errorf("--set %.100q: %w", c.Key, err)
	}
	return change, nil
}

// applyKeyChange changes the metadata. source is nil unless the model is a GGUF.
func applyKeyChange(c model.KeyChange, source *gguf.Source, metadata map[string]any) error {
	switch {
	case c.IsRemoval:
		if _, err := names.FindKey(metadata, c.Key); err != nil {
			return fmt.Errorf("--unset: %w", err)
		}
		delete(metadata, c.Key)
	case source == nil:
		metadata[c.Key] = c.Text
	default:
		value, err := gguf.ParseValue(source, metadata, c.Key, c.Text)
		if err != nil {
			return fmt.Errorf("--set %.100q: %w", c.Key, err)
		}
		metadata[c.Key] = value
	}
	return nil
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
