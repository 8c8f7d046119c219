package model

import (
	"slices"

	"tensorfs/formats/tensor"
)

// companionNames are the files that loaders expect beside the weights. They are
// named one by one, as a model may lie in a folder full of private files.
var companionNames = []string{
	"adapter_config.json", "added_tokens.json", "bpe.codes", "chat_template.jinja", "chat_template.json",
	"config.json", "generation_config.json", "merges.txt", "normalizer.json", "preprocessor_config.json",
	"processor_config.json", "quantization_config.json", "quantize_config.json", "qwen.tiktoken",
	"sentence_bert_config.json", "sentencepiece.bpe.model",
	"sentencepiece.model", "source.spm", "special_tokens_map.json", "spiece.model", "spm.model", "target.spm",
	"tekken.json", "tiktoken.model", "tokenizer.json", "tokenizer.model", "tokenizer.model.v3", "tokenizer.model.v7",
	"tokenizer_config.json", "video_preprocessor_config.json", "vocab.json", "vocab.txt",
}

// Companions opens the config and tokenizer files that stand beside the model.
func (m *Model) Companions() []tensor.File {
	files := make([]tensor.File, len(companionNames))
	errs := make([]error, len(companionNames))
	m.atOnce(companionNames, func(i int) { files[i], errs[i] = m.folder.Open(companionNames[i]) })
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil && !isAbsent(err) }); i >= 0 {
		m.note("the safetensors view is incomplete: %v", errs[i])
	}
	m.folder.HeadersRead(nil)
	return slices.DeleteFunc(files, func(file tensor.File) bool { return file == nil })
}
