package companion

import (
	"path"
	"slices"
	"strings"

	"tensorfs/internal/lazy"
	"tensorfs/internal/model"
	"tensorfs/internal/model/loaders"
)

const (
	modelConfig     = "config.json"
	adapterConfig   = loaders.AdapterConfig
	tokenizerConfig = "tokenizer_config.json"
	modulesConfig   = "modules.json"
	routerConfig    = "router_config.json"
	sentenceConfig  = "config_sentence_transformers.json"
	templateFolder  = "additional_chat_templates"

	diffusersWeights = "diffusion_pytorch_model.safetensors"
)

// AdapterWeights is the name under which PEFT looks for the weights.
const AdapterWeights = "adapter_model.safetensors"

// Files are named one by one, as a model may lie in a folder full of private files.
var (
	configNames = []string{
		modelConfig, adapterConfig, "audio_tokenizer_config.json", "generation_config.json",
		"hf_quant_config.json", "preprocessor_config.json",
		"processor_config.json", "quantization_config.json", "quantize_config.json", "video_preprocessor_config.json",

		// Those of sentence-transformers.
		modulesConfig, routerConfig, sentenceConfig, "artifact.metadata", "cnn_config.json",
		"idf.json", "lstm_config.json",
		"phrasetokenizer_config.json", "sentence_albert_config.json", "sentence_bert_config.json",
		"sentence_camembert_config.json", "sentence_distilbert_config.json", "sentence_roberta_config.json",
		"sentence_xlm-roberta_config.json", "sentence_xlnet_config.json", "whitespacetokenizer_config.json",
		"wordembedding_config.json",
	}
	tokenizerNames = []string{
		"added_tokens.json", "bpe.codes", "byte_maps.json", "chat_template.jinja", "chat_template.json", "dict.txt",
		"emoji.json", "entity_vocab.json", "merges.txt", "normalizer.json", "prophetnet.tokenizer", "qwen.tiktoken",
		"sentencepiece.bpe.model", "sentencepiece.model", "source.spm", "special_tokens_map.json", "spiece.model",
		"spm.model", "spm_char.model", "target.spm", "target_vocab.json", "tekken.json", "tiktoken.model",
		"tokenizer.json", "tokenizer.model", "tokenizer.model.v3", "tokenizer.model.v7", "tokenizer_config.json",
		"vocab-src.json", "vocab-tgt.json", "vocab.json", "vocab.txt", "word_pronunciation.json", "word_shape.json",
	}
	// tokenizerSettings are those of its files that hold no vocabulary.
	tokenizerSettings = []string{"added_tokens.json", "chat_template.jinja", "chat_template.json",
		"special_tokens_map.json", "tokenizer_config.json"}
	// A processor that misses the folder of its second tokenizer takes the first in its place.
	extraTokenizerConfigs = []string{
		"alignment_tokenizer/tokenizer_config.json", "decoder_tokenizer/tokenizer_config.json",
		"instruct_tokenizer/tokenizer_config.json", "protein_tokenizer/tokenizer_config.json",
		"qformer_tokenizer/tokenizer_config.json",
	}
	// usualTemplates are tried where the folder of templates cannot be listed.
	usualTemplates = []string{"default.jinja", "rag.jinja", "tool_use.jinja"}

	adapterNames = loaders.PEFT
	indexNames   = []string{"model.safetensors.index.json", "pytorch_model.bin.index.json"}
	// moduleWeights are what a module in a subfolder may keep its own weights in.
	moduleWeights = slices.Concat([]string{model.WeightsName, "pytorch_model.bin"}, indexNames, adapterNames)
	isShardName   = lazy.Matcher(`^(pytorch_)?model-\d{1,9}-of-\d{1,9}\.(safetensors|bin)$`)
	// isWeightsName reports whether a loader looks for weights, or for their index, under a name.
	isWeightsName = lazy.Matcher(`^(adapter_|pytorch_|diffusion_pytorch_)?model(-\d{1,9}-of-\d{1,9})?` +
		`\.(safetensors|bin)(\.index\.json)?$`)
)

// IsConfigOrTokenizer reports whether loaders read a model's settings or its tokenizer from a file of that name.
func IsConfigOrTokenizer(name string) bool {
	return slices.Contains(configNames, name) || slices.Contains(tokenizerNames, name)
}

func isVocabulary(name string) bool {
	return slices.Contains(tokenizerNames, name) && !slices.Contains(tokenizerSettings, name)
}

// usualFolders are those that loaders look into unasked. All belong to the tokenizer.
func usualFolders() []string {
	folders := []string{templateFolder}
	for _, config := range extraTokenizerConfigs {
		folders = append(folders, path.Dir(config))
	}
	return folders
}

// isFileName reports whether a side file that is no folder may have this name.
func isFileName(name string) bool {
	return slices.Contains(slices.Concat(configNames, tokenizerNames, moduleWeights), name) ||
		name == diffusersWeights || isShardName(name) || strings.HasSuffix(name, ".jinja") ||
		strings.HasSuffix(strings.TrimSuffix(name, ".index.json"), ".safetensors")
}
