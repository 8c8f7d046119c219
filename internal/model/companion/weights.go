package companion

import (
	"maps"
	"path"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
)

// nameWeights adds the name under which the model's loader looks for it.
func (f *finder) nameWeights(found entries, main string, namedAsAdapter bool) {
	if strings.HasPrefix(main, "diffusion_pytorch_model") || f.hasDiffusersConfig(found) {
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

func (f *finder) hasDiffusersConfig(found entries) bool {
	var config struct {
		Class   string `json:"_class_name"`
		Version string `json:"_diffusers_version"`
	}
	return found.has(modelConfig) && f.decode(found[modelConfig], &config) == nil && config.Class+config.Version != ""
}

// hasAdapterNames reports whether all tensors are named as PEFT saves them.
func hasAdapterNames(tensors []tensor.Tensor) bool {
	return len(tensors) > 0 && !slices.ContainsFunc(tensors, func(t tensor.Tensor) bool {
		return !strings.HasPrefix(t.Name, "base_model.") && t.Name != "prompt_embeddings"
	})
}

// storedWeights returns the weights of the module in dir, whole or in shards.
func (f *finder) storedWeights(dir string) (entries, error) {
	found := f.open(dir, moduleWeights)
	for _, name := range indexNames {
		entry, present := found[path.Join(dir, name)]
		if !present {
			continue
		}
		var index struct {
			WeightMap map[string]string `json:"weight_map"`
		}
		if err := f.decode(entry, &index); err != nil {
			return nil, err
		}
		names := slices.Compact(slices.Sorted(maps.Values(index.WeightMap)))
		if i := slices.IndexFunc(names, func(name string) bool { return !isShardName(name) }); i >= 0 {
			return nil, fault.Unsupported("%s names %.100q, which is not a usual name for a shard", f.folder.Path(entry.Path), names[i])
		}
		maps.Copy(found, f.open(dir, names))
	}
	return found, nil
}
