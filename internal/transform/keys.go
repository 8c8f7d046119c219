package transform

import (
	"context"
	"fmt"
	"maps"
	"os"
	"strings"

	"tensorfs/formats/gguf"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/model"
	"tensorfs/internal/names"
)

// A KeyChange is one --set or --unset.
type KeyChange struct {
	Key, Text string // text that starts with @ names a file
	IsRemoval bool
}

// ChangeKeys sets and removes metadata, in that order. A value is text, except that a GGUF's key has its type.
func ChangeKeys(changes []KeyChange) Func {
	return func(_ context.Context, m *model.Model) (_ *model.Model, err error) {
		var source *gguf.Source
		if stored := m.Facts().GGUF; stored != nil {
			if source, err = stored.Describe(); err != nil {
				return nil, fmt.Errorf("%s: %w", m.Source(), err)
			}
		}
		header := *m.Header()
		header.Metadata = map[string]any{}
		maps.Copy(header.Metadata, m.Header().Metadata)
		for _, c := range changes {
			if !c.IsRemoval {
				if header.Metadata[c.Key], err = c.value(source, header.Metadata); err != nil {
					return nil, fault.Misuse("%s: --set %.100q: %w", m.Source(), c.Key, err)
				}
			} else if _, err := names.FindKey(header.Metadata, c.Key); err != nil {
				return nil, fault.Misuse("%s: --unset: %w", m.Source(), err)
			} else {
				delete(header.Metadata, c.Key)
			}
		}
		return m.Derive(model.Change{Header: &header}), nil
	}
}

func (c KeyChange) value(source *gguf.Source, metadata map[string]any) (_ any, err error) {
	if path, isFile := strings.CutPrefix(c.Text, "@"); isFile {
		if c.Text, err = readText(path); err != nil {
			return nil, err
		}
	}
	if source == nil {
		return c.Text, nil
	}
	return gguf.ParseValue(source, metadata, c.Key, c.Text)
}

// readText takes no pipe, which a mount's server would find empty.
func readText(path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	} else if !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a regular file", path)
	} else if err := limit.HeaderBytes.Check(uint64(info.Size())); err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	text, err := os.ReadFile(path)
	return string(text), err
}
