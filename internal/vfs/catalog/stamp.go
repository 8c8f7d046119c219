package catalog

import (
	"context"
	"io/fs"
	"os"
	"slices"

	"tensorfs/internal/model"
	"tensorfs/internal/source"
)

// A Stamp records what an open model was read from, so that a later change on disk can be noticed.
type Stamp struct {
	source     string
	sourceInfo fs.FileInfo // nil for an address
	files      []source.File
	Content    Content
}

// OpenStamped is [OpenFinished] for a caller that keeps the model open.
func OpenStamped(ctx context.Context, n Node, open Opener) (*model.Model, *Stamp, error) {
	stamp := &Stamp{source: n.Source}
	m, err := OpenFinished(ctx, n, func(ctx context.Context, source string) (*model.Model, error) {
		// This comes before opening, so that a file which the folder gains meanwhile counts as a change.
		stamp.sourceInfo, _ = os.Stat(source)
		return open(ctx, source)
	})
	if err != nil {
		return nil, nil, err
	}
	stamp.files = filesOf(m)
	stamp.Content, err = contentOf(m, stamp.files)
	if err != nil {
		_ = m.Close()
		return nil, nil, err
	}
	return m, stamp, nil
}

// filesOf returns the files of a model's tensors, and its side files.
func filesOf(m *model.Model) []source.File {
	files := m.Files()
	for _, side := range m.SideFiles() {
		if file, isStored := side.File.(source.File); isStored && side.Err == nil {
			files = append(files, file)
		}
	}
	return files
}

// IsCurrent reports whether the model's paths still lead to the files that were opened, and its folder is unchanged.
func (s *Stamp) IsCurrent() bool {
	if before := s.sourceInfo; before != nil {
		now, err := os.Stat(s.source)
		if err != nil || !os.SameFile(now, before) || !now.ModTime().Equal(before.ModTime()) {
			return false
		}
	}
	return !slices.ContainsFunc(s.files, func(file source.File) bool { return !source.IsCurrent(file) })
}

// FileCount returns the number of files that the model is read from.
func (s *Stamp) FileCount() int { return len(s.files) }
