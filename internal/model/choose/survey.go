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

var loaderStem = lazy.Regexp(`^(` + strings.Join(usualStems, "|") + `|adapter_model|consolidated(\.0+)?)(\.(fp16|bf16|fp32|non_ema|ema))?(-\d+-of-\d+)?$`)

// IsModel reports, by names alone, whether a folder is one model, and not a place where models lie.
func IsModel(name string, files, folders []string) bool {
	if parallelSlices(files, folders) != nil {
		return true // which is refused when it is opened
	}
	isStep := stepName().MatchString(name)
	if !isStep && slices.ContainsFunc(folders, stepName().MatchString) && !IsWhole(files) {
		return false // a run, even if it has its final weights beside the steps
	}
	return slices.ContainsFunc(files, isLoaderWeights) || IsWhole(files) ||
		isStep && (slices.ContainsFunc(files, func(file string) bool { return slices.Contains(stepPointers, file) || file == "_CHECKPOINT_METADATA" }) ||
			slices.ContainsFunc(folders, func(folder string) bool { return slices.Contains(usualItems, folder) }))
}

// IsWhole reports whether a folder's files make sense only together: a training checkpoint, a pipeline or a copied mount.
func IsWhole(files []string) bool {
	kind := kindOf(files...)
	return slices.Contains(files, model.PipelineIndex) || hasMountFiles(files) ||
		kind != nil && (kind != tensorflow.Kind || slices.ContainsFunc(files, tensorflow.IsGraph) || len(bundlesByName(files)) == 1)
}

// IsPipeline reports whether a folder is a pipeline with its components in subfolders. The oldest have their one model at the top.
func IsPipeline(files []string) bool {
	return slices.Contains(files, model.PipelineIndex) &&
		!slices.ContainsFunc(files, func(name string) bool { return strings.HasPrefix(name, "diffusion_pytorch_model.") })
}

func isLoaderWeights(name string) bool {
	return loaderStem().MatchString(strings.TrimSuffix(name, path.Ext(name))) && detect.ByName(name) != nil && path.Ext(name) != ".json" || isIndexName(name) && hasUsualName(name)
}

func isIndexName(name string) bool { return path.Ext(name) == ".json" && detect.ByName(name) != nil }

// bundlesByName returns, sorted, the indexes that the data files among these belong to.
func bundlesByName(files []string) (indexes []string) {
	for _, name := range files {
		if index := tensorflow.IndexOfData(name); index != "" {
			indexes = append(indexes, index)
		}
	}
	slices.Sort(indexes)
	return slices.Compact(indexes)
}

// ModelFiles returns the files that are each a model, in a folder that is none itself. A set of shards goes by its
// index, or for GGUF by its first file. looksLikeModel settles the extensions that other files have too.
func ModelFiles(files []string, looksLikeModel func(name string) bool) []string {
	models := bundlesByName(files)
	for _, name := range files {
		first, isShard := shards.First(name)
		switch format, extension := detect.ByName(name), strings.ToLower(path.Ext(name)); {
		case format == nil || format.Name == "pickle" || detect.IsClutter(name):
		case isShard && (format.Name != "gguf" || name != first):
		case extension != ".bin" && !format.LastResort || looksLikeModel(name):
			models = append(models, name)
		}
	}
	return models
}
