package togguf

import (
	"cmp"
	"context"
	"maps"
	"path"
	"slices"
	"strings"

	"tensorfs/formats/gguf"
	"tensorfs/formats/tensor"
	"tensorfs/internal/arch"
	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
	"tensorfs/internal/model"
	"tensorfs/internal/source"
	"tensorfs/internal/tokenizer"
	"tensorfs/internal/transform"
)

const (
	fileTypeKey = "general.file_type"
	versionKey  = "general.quantization_version"

	// quantizationVersion is that of the layouts of ggml's blocks.
	quantizationVersion = uint32(2)
)

// describe gives an edit the keys of a new GGUF, and makes its model look like one that was read from such a file.
func describe(ctx context.Context, m *model.Model, e *transform.Edit, s *settings, vocabulary int64) error {
	options := tokenizer.Options{VocabularySize: vocabulary}
	for _, change := range m.Facts().KeyChanges {
		if change.Key == tokenizer.PreKey {
			options.Pre = change.Text
		}
	}
	tokenizerKeys, notes, err := tokenizer.GGUFKeys(ctx, m, options)
	if err != nil {
		return err
	}
	pairs := slices.Concat([]gguf.Pair{
		{Key: "general.architecture", Value: s.family.Name},
		{Key: "general.type", Value: "model"},
		{Key: "general.name", Value: modelName(m.Source())},
		{Key: fileTypeKey, Value: plainFileType(e.Header.Tensors)},
		{Key: versionKey, Value: quantizationVersion},
	}, s.pairs)
	for _, key := range tokenizerKeys {
		pairs = gguf.SetPair(pairs, key.Name, key.Value)
	}
	encoded, err := gguf.EncodePairs(pairs)
	if err != nil {
		return err
	}
	// The file has no tensors. It gives the keys their order and types, as a stored GGUF does.
	file := source.Made("model.gguf", encoded)
	described, err := gguf.Describe(file, nil)
	if err != nil {
		return err
	}
	metadata := maps.Clone(described.Metadata)
	if err := transform.ReplayKeyChanges(m, described, metadata); err != nil {
		return err
	}
	*e.Header = tensor.Model{Format: gguf.Format, Version: "3", Metadata: metadata, Tensors: e.Header.Tensors}
	e.Facts.GGUF = &model.GGUF{File: file}
	e.SideFiles = noSideFiles{}
	e.Notes = append(e.Notes, notes...)
	return s.checkWindow(arch.GGUFKeysOf(metadata).Size("context_length"))
}

// checkWindow refuses a sliding window that llama.cpp lacks, unless the context is too short for it to matter.
func (s *settings) checkWindow(contextLength int64) error {
	if s.window == 0 || contextLength <= s.window {
		return nil
	}
	return fault.Unsupported("config.json has sliding_window=%[1]d, and llama.cpp has no window for %[2]s, so its "+
		"logits would differ after that many tokens; to end the context there, give --set %[2]s.context_length=%[1]d",
		s.window, s.family.Name)
}

// plainFileType returns llama.cpp's label for a model that has not been quantised here, by its largest matrix.
func plainFileType(tensors []tensor.Tensor) uint32 {
	const allF32, mostlyF16, mostlyBF16, mostlyMXFP4 = 0, 1, 32, 38 // llama.cpp's llama_ftype
	if slices.ContainsFunc(tensors, func(t tensor.Tensor) bool { return t.DType == mxfp4 }) {
		return mostlyMXFP4
	}
	largest := slices.MaxFunc(tensors, func(a, b tensor.Tensor) int { return cmp.Compare(a.Size(), b.Size()) })
	labels := map[tensor.DType]uint32{tensor.Float32: allF32, tensor.Float16: mostlyF16, tensor.BFloat16: mostlyBF16}
	return labels[largest.DType]
}

var (
	// inHubCache has a group for the name of a model in Hugging Face's cache.
	inHubCache = lazy.Regexp(`/models--[^/]+--([^/]+)/snapshots/`)
	// phi3Name matches what makes llama.cpp treat a tokenizer as Phi-3's.
	phi3Name = lazy.Regexp(`(?i)(phi)-?(3)`)
)

// modelName returns general.name: that of the source's folder, or of its file if that has a name of its own.
func modelName(location string) string {
	location, _, _ = strings.Cut(location, "?")
	name := path.Base(location)
	for _, usual := range []string{"model.", "model-0", "pytorch_model"} {
		if strings.HasPrefix(name, usual) {
			name = path.Base(path.Dir(location))
			break
		}
	}
	if match := inHubCache().FindStringSubmatch(location); match != nil {
		name = match[1]
	}
	return strings.ToValidUTF8(phi3Name().ReplaceAllString(name, "$1 $2"), "?")
}

// noSideFiles are those of a GGUF that holds its settings and its tokenizer itself.
type noSideFiles struct{}

func (noSideFiles) SideFiles() []model.SideFile { return nil }

func (noSideFiles) SideFile(string) (model.SideFile, bool) { return model.SideFile{}, false }
