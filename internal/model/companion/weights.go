package companion

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/model/config"
	"tensorfs/internal/model/loaders"
	"tensorfs/internal/source"
)

// nameWeights adds the name under which the model's loader looks for it.
func (f *finder) nameWeights(found fileSet, main string, namedAsAdapter bool) {
	if strings.HasPrefix(main, "diffusion_pytorch_model") || loaders.IsForDiffusers(parseConfig(found[modelConfig])) {
		found[diffusersWeights] = model.SideFile{Path: diffusersWeights, Kind: model.Weights}
	}
	isAdapter := strings.HasPrefix(main, "adapter_model")
	if found.has(adapterConfig) && !isAdapter {
		stored := f.open("", adapterNames)
		isAdapter = namedAsAdapter || len(stored) == 0 && !found.has(modelConfig)
		maps.Copy(found, stored) // a base model with an adapter beside it
	}
	if isAdapter {
		found[AdapterWeights] = model.SideFile{Path: AdapterWeights, Kind: model.Weights}
		delete(found, "adapter_model.bin")
		if found.has(adapterConfig) || !found.has(modelConfig) {
			// With a config.json here, transformers takes model.safetensors for the base model, and leaves that random.
			found[modelConfig] = model.SideFile{Path: modelConfig, Kind: model.Removed}
		}
	}
}

// parseConfig returns nil for a config that is missing, unreadable or damaged.
func parseConfig(file model.SideFile) *config.Object {
	if file.Err != nil || file.File == nil {
		return nil
	}
	settings, _ := config.ReadFile(file.File)
	return settings
}

// dropWeightsKey applies [withoutWeightsKey] to the config.json in dir.
func (s fileSet) dropWeightsKey(dir string) {
	if file, found := s[path.Join(dir, modelConfig)]; found {
		s[file.Path] = withoutWeightsKey(file)
	}
}

// withoutWeightsKey takes the name of the weights' file out of a config.json, since the loader's folder has them
// under the usual name. It returns any other file as it is.
func withoutWeightsKey(file model.SideFile) model.SideFile {
	stored, isStored := file.File.(source.File)
	if !isStored || path.Base(file.Path) != modelConfig {
		return file
	}
	if settings := parseConfig(file); settings.Has(loaders.WeightsKey) {
		settings.Delete(loaders.WeightsKey)
		file.File = settings.File(stored.Path()).File // messages and Model.SidePaths keep the stored path
	}
	return file
}

// hasAdapterNames reports whether all tensors are named as PEFT saves them.
func hasAdapterNames(tensors []tensor.Tensor) bool {
	return len(tensors) > 0 && !slices.ContainsFunc(tensors, func(t tensor.Tensor) bool {
		return !strings.HasPrefix(t.Name, "base_model.") && t.Name != "prompt_embeddings"
	})
}

// storedWeights returns the weights of the module in dir, whole or in shards. configFile is its config.json, if any.
func (f *finder) storedWeights(dir string, configFile model.SideFile) (fileSet, error) {
	named, err := loaders.NamedWeights(parseConfig(configFile))
	if err == nil && strings.Contains(named, "/") {
		err = fault.Unsupported("its weights are in a further subfolder, as %.100q", named)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.folder.Path(dir), err)
	}
	wanted, indexes := slices.Clone(moduleWeights), slices.Clone(indexNames)
	if named != "" {
		wanted = append(wanted, named)
	}
	if path.Ext(named) == ".json" {
		indexes = append(indexes, named)
	}
	found := f.open(dir, wanted)
	for _, name := range indexes {
		file, present := found[path.Join(dir, name)]
		if !present {
			continue
		}
		var index struct {
			WeightMap map[string]string `json:"weight_map"`
		}
		if err := f.decode(file, &index); err != nil {
			return nil, err
		}
		names := slices.Compact(slices.Sorted(maps.Values(index.WeightMap)))
		if i := slices.IndexFunc(names, func(name string) bool { return !isShardName(name) }); i >= 0 {
			return nil, fault.Unsupported("%s names %.100q, which is not a usual name for a shard",
				f.folder.Path(file.Path), names[i])
		}
		maps.Copy(found, f.open(dir, names))
	}
	return found, nil
}

// WeightNames returns the paths at which loaders look for the whole model's weights.
// The first is at the top, and is the one that the model's own loader wants.
func WeightNames(sideFiles []model.SideFile) []string {
	names := []string{model.WeightsName}
	for _, file := range sideFiles {
		if file.Kind != model.Weights || file.Component != "" {
			continue
		}
		if path.Dir(file.Path) == "." {
			names = slices.Insert(names, 0, file.Path)
		} else {
			names = append(names, file.Path)
		}
	}
	return names
}
