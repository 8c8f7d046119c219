package choose

import (
	"path"
	"slices"
	"strings"

	"tensorfs/formats/tensorflow"
	"tensorfs/internal/lazy"
	"tensorfs/internal/model"
	"tensorfs/internal/model/detect"
	"tensorfs/internal/model/shards"
)

// These functions go by names alone. They serve --all, which must find the models under a folder without opening them.

// hasLoaderStem matches a loader's name without its extension, also as a variant or a shard.
var hasLoaderStem = lazy.Matcher(`^(` + strings.Join(usualStems, "|") + `|adapter_model|consolidated(\.0+)?)` +
	`(\.(fp16|bf16|fp32|non_ema|ema))?(-\d+-of-\d+)?$`)

// isLoaderWeights reports whether a loader may take a file, or the index of that name, for a model's weights.
func isLoaderWeights(name string) bool {
	if detect.ByName(name) == nil {
		return false
	}
	if isIndex(name) {
		return hasUsualName(name)
	}
	return hasLoaderStem(stemOf(name))
}

// IsModel reports whether a folder is one model, and not a folder in which models lie.
func IsModel(name string, files, folders []string) bool {
	if IsWhole(files) || parallelRanks(files, folders) != nil { // slices are refused when their folder is opened
		return true
	}
	if !isStepName(name) {
		isRun := slices.ContainsFunc(folders, isStepName) // even if it has its final weights beside the steps
		return !isRun && slices.ContainsFunc(files, isLoaderWeights)
	}
	marksStep := func(file string) bool {
		return isLoaderWeights(file) || slices.Contains(stepPointers, file) || file == "_CHECKPOINT_METADATA"
	}
	isItem := func(folder string) bool { return slices.Contains(usualItems, folder) }
	return slices.ContainsFunc(files, marksStep) || slices.ContainsFunc(folders, isItem)
}

// IsWhole reports whether a folder's files make sense only together:
// a training checkpoint, a pipeline or a copied mount.
func IsWhole(files []string) bool {
	if slices.Contains(files, model.PipelineIndex) || hasMountFiles(files) {
		return true
	}
	kind := detect.CheckpointOf(files...)
	if kind == tensorflow.Kind { // a folder can hold many bundles
		return slices.ContainsFunc(files, tensorflow.IsGraph) || len(tensorflow.IndexesOfData(files)) == 1
	}
	return kind != nil
}

// IsPipeline reports whether a folder is a pipeline with its components in subfolders.
// The oldest pipelines have their one model at the top.
func IsPipeline(files []string) bool {
	isWeights := func(name string) bool { return strings.HasPrefix(name, "diffusion_pytorch_model.") }
	return slices.Contains(files, model.PipelineIndex) && !slices.ContainsFunc(files, isWeights)
}

// ModelFiles returns the files that are each a model, in a folder that is none itself. A set of shards goes by its
// index, or for GGUF by its first file. looksLikeModel settles the extensions that other files have too.
func ModelFiles(files []string, looksLikeModel func(name string) bool) []string {
	models := tensorflow.IndexesOfData(files)
	for _, name := range files {
		format := detect.ByName(name)
		if format == nil || format.IsRarelyModel || detect.IsClutter(name) {
			continue
		}
		if first, isShard := shards.First(name); isShard && (!format.JoinsOwnShards || name != first) {
			continue
		}
		isCertain := format.Priority == detect.Ordinary && !strings.EqualFold(path.Ext(name), ".bin")
		if isCertain || looksLikeModel(name) {
			models = append(models, name)
		}
	}
	return models
}
