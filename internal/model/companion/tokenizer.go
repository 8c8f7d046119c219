package companion

import (
	"maps"
	"slices"
	"strings"

	"tensorfs/internal/model"
)

// Tokenizer returns the side files that replace another model's tokenizer and templates with those of m.
// If m has no vocabulary, they only add to the other model's files.
func Tokenizer(m *model.Model) (put []model.SideFile, hasVocabulary bool) {
	found := fileSet{}
	for _, file := range m.SideFiles() {
		top, _, _ := strings.Cut(file.Path, "/")
		if file.IsTokenizerCode || slices.Contains(tokenizerNames, top) || slices.Contains(usualFolders(), top) {
			found[file.Path] = file
		}
	}
	hasVocabulary = found.hasVocabulary()
	if hasVocabulary {
		put = found.otherTokenizerFiles()
	}
	return append(put, found.sorted()...), hasVocabulary
}

func (s fileSet) hasVocabulary() bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(s)), isVocabulary)
}

// otherTokenizerFiles returns a removal for each tokenizer file that s lacks.
// The files of two tokenizers would load as one.
func (s fileSet) otherTokenizerFiles() (removed []model.SideFile) {
	for _, name := range slices.Concat(tokenizerNames, usualFolders()) {
		if !s.has(name) {
			removed = append(removed, model.SideFile{Path: name, Kind: model.Removed})
		}
	}
	return removed
}

// WithoutAdapter returns the side files that take away an adapter, which transformers would put on the weights beside
// it.
func WithoutAdapter() (removed []model.SideFile) {
	for _, name := range append([]string{adapterConfig}, adapterNames...) {
		removed = append(removed, model.SideFile{Path: name, Kind: model.Removed})
	}
	return removed
}
