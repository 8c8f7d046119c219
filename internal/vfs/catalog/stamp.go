package catalog

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/model"
	"tensorfs/internal/source"
	"tensorfs/internal/write/jsontext"
)

// A Stamp records what an open model was read from, so that a later change on disk can be noticed.
type Stamp struct {
	source     string
	sourceInfo fs.FileInfo // nil for an address
	files      []source.File
	Content    [sha256.Size]byte // see [ContentOf]
}

// OpenStamped is [OpenFinished] for a caller that keeps the model open.
func OpenStamped(ctx context.Context, e Entry, open Opener) (*model.Model, *Stamp, error) {
	stamp := &Stamp{source: e.Source}
	m, err := OpenFinished(ctx, e, func(ctx context.Context, source string) (*model.Model, error) {
		// This comes before opening, so that a file which the folder gains meanwhile counts as a change.
		stamp.sourceInfo, _ = os.Stat(source)
		return open(ctx, source)
	})
	if err != nil {
		return nil, nil, err
	}
	stamp.files = filesOf(m)
	stamp.Content = ContentOf(m)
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

// ContentOf is equal for two models only if all their tensors, metadata and side files are. It reads no data.
func ContentOf(m *model.Model) [sha256.Size]byte {
	files := filesOf(m)
	identities := make([]string, len(files))
	for i, file := range files {
		identities[i] = file.Identity()
	}
	slices.Sort(identities) // a checkpoint's files open in any order

	hash := sha256.New()
	w := bufio.NewWriter(hash)
	fmt.Fprintf(w, "%q\n", identities)
	for _, side := range m.SideFiles() {
		fmt.Fprintf(w, "%q %v\n", side.Path, side.Err)
	}
	if m.IsChanged() {
		describeChanges(w, m)
	}
	_ = w.Flush() // writing to a hash cannot fail
	return [sha256.Size]byte(hash.Sum(nil))
}

// describeChanges covers what the files' identities do not. Flags read more than the model's
// files: an overlay's journal can remove a tensor, and an adapter's config can scale one.
func describeChanges(w io.Writer, m *model.Model) {
	fmt.Fprintf(w, "%s\n", jsontext.Append(nil, m.Header().Metadata))
	var text []byte
	for i := range m.Header().Tensors {
		t := &m.Header().Tensors[i]
		text = appendCounted(text[:0], t.Name)
		if m.IsTensorChanged(i) {
			text = appendTensor(text, t)
		}
		text = append(text, '\n')
		_, _ = w.Write(text) // writing to a hash cannot fail
	}
}

func appendTensor(text []byte, t *tensor.Tensor) []byte {
	text = appendType(text, t.DType, t.Shape)
	text = appendCounted(text, t.Layout)
	text = jsontext.Append(text, t.Attributes)
	for i := range t.Parts {
		part := &t.Parts[i]
		text = appendCounted(text, part.Name)
		text = appendType(text, part.DType, part.Shape)
		if part.Err != nil {
			text = appendCounted(text, part.Err.Error())
		} else {
			text = array.Of(part).AppendKey(text)
		}
	}
	return text
}

func appendType(text []byte, dtype tensor.DType, shape tensor.Shape) []byte {
	text = appendCounted(text, string(dtype))
	text = binary.AppendUvarint(text, uint64(len(shape)))
	for _, side := range shape {
		text = binary.AppendVarint(text, side)
	}
	return text
}

// appendCounted puts the length first, so that no name can pass for two.
func appendCounted(text []byte, s string) []byte {
	return append(binary.AppendUvarint(text, uint64(len(s))), s...)
}
