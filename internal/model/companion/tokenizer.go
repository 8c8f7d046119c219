package companion

import (
	"slices"
	"strings"

	"tensorfs/internal/model"
)

// Tokenizer returns the side files that put m's tokenizer and templates in the place of another model's.
// Without a vocabulary, they only add to that one's.
func Tokenizer(m *model.Model) (put []model.SideFile, hasVocabulary bool) {
	found := fileSet{}
	for _, file := range m.SideFiles() {
		top, _, _ := strings.Cut(file.Path, "/")
		if file.IsTokenizerCode || slices.Contains(tokenizerNames, top) || slices.Contains(usualFolders(), top) {
			found[file.Path], hasVocabulary = file, hasVocabulary || isVocabulary(file.Path)
		}
	}
	if hasVocabulary {
		put = found.otherTokenizerFiles()
	}
	return append(put, found.sorted()...), hasVocabulary
}

// otherTokenizerFiles removes those that e lacks: the files of two tokenizers would load as one.
func (e fileSet) otherTokenizerFiles() (removed []model.SideFile) {
	for _, name := range slices.Concat(tokenizerNames, usualFolders()) {
		if !e.has(name) {
			removed = append(removed, model.SideFile{Path: name, Kind: model.Removed})
		}
	}
	return removed
}

// WithoutAdapter returns the side files that take away an adapter, which transformers would put on the weights beside it.
func WithoutAdapter() (removed []model.SideFile) {
	for _, name := range append([]string{adapterConfig}, adapterNames...) {
		removed = append(removed, model.SideFile{Path: name, Kind: model.Removed})
	}
	return removed
}
