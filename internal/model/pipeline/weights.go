package pipeline

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
	"tensorfs/internal/model/config"
	"tensorfs/internal/model/loaders"
	"tensorfs/internal/names"
	"tensorfs/internal/source"
)

// Settings are the configs of components that are no models, besides those of tokenizers and processors.
var Settings = []string{"scheduler_config.json", "guider_config.json"}

var (
	weightlessConfigs = append([]string{"tokenizer_config.json", "preprocessor_config.json", "processor_config.json"},
		Settings...)
	weightlessClass = lazy.Regexp(`Scheduler|Sampler|Guidance|Tokenizer(Fast)?$|TokenizersBackend` +
		`|Processor(Fast|Pil)?$|FeatureExtractor$`)
	// These keep their further models in folders that the index does not name.
	manyFoldersClass = lazy.Regexp(`Multi(ControlNet|Adapter)`)

	// A variant stands before the last ending, or in older indexes before ".index".
	variantName = lazy.Regexp(`^((?:diffusion_pytorch_|pytorch_)?model)(?:\.(\w+))?(\.safetensors|\.bin)` +
		`(?:(?:\.(\w+))?(\.index)(?:\.(\w+))?(\.json))?$`)
	defaultShard = lazy.Regexp(`^(diffusion_pytorch_|pytorch_)?model-\d+-of-\d+\.(safetensors|bin)$`)
)

// list returns the files of a component's folder or, where that cannot be listed, those of the usual ones that are
// there.
func list(folder *source.Folder) (files []string, err error) {
	files, _, err = folder.List("")
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if !errors.Is(err, errors.ErrUnsupported) {
		return files, err
	}
	for _, name := range slices.Concat(loaders.Diffusers, loaders.Transformers, weightlessConfigs,
		[]string{config.Name}) {
		if _, err := folder.File(name); err == nil {
			files = append(files, name)
		} else if !fault.IsAbsent(err) {
			return nil, err
		}
	}
	return files, nil
}

// namedWeights returns the file that the config.json of a component of transformers names, or "".
func (c *Component) namedWeights(folder *source.Folder, files []string) (string, error) {
	if c.Library == "diffusers" || !slices.Contains(files, config.Name) {
		return "", nil
	}
	settings, err := loaders.ReadConfig(folder)
	if err != nil {
		return "", err
	}
	return loaders.FindNamed(folder, settings, files)
}

// weightsAmong returns the file that diffusers loads by default, or else the only variant that there is. It is "" for a
// component that has no weights.
func (c *Component) weightsAmong(files []string) (file, variant string, err error) {
	if manyFoldersClass().MatchString(c.Class) {
		return "", "", fault.Unsupported("a %.100s is not read; give each of its folders as a model", c.Class)
	}
	order := slices.Concat(loaders.Diffusers, loaders.Transformers)
	if c.Library == "transformers" {
		order = slices.Concat(loaders.Transformers, loaders.Diffusers)
	}
	byVariant := map[string]map[string]string{} // and then by the name that the file has without it
	var variants []string
	for _, name := range files {
		if match := variantName().FindStringSubmatch(name); match != nil {
			variant := cmp.Or(match[2], match[4], match[6])
			if byVariant[variant] == nil {
				byVariant[variant] = map[string]string{}
				variants = append(variants, variant)
			}
			plainName := match[1] + match[3] + match[5] + match[7]
			byVariant[variant][plainName] = name
		}
	}
	switch {
	case byVariant[""] != nil:
	case slices.ContainsFunc(files, defaultShard().MatchString):
		return "", "", fault.Malformed("its shards have no index, which is written last")
	case len(variants) > 1:
		return "", "", fault.Malformed("it has no default weights, and several variants: %s; give one of its files",
			names.Some(variants))
	case len(variants) == 1:
		variant = variants[0]
	}
	for _, name := range order {
		if file := byVariant[variant][name]; file != "" {
			return file, variant, nil
		}
	}
	if !c.isWeightless(files) {
		return "", "", fault.Malformed("its weights are missing: a %.100s needs %s or %s; "+
			"other components open by their own folders", c.Class, c.safetensorsName(""), order[2])
	}
	return "", "", nil
}

// isWeightless tells a scheduler, a tokenizer or a processor from a model whose weights are yet to come.
func (c *Component) isWeightless(files []string) bool {
	hasOwnConfig := slices.ContainsFunc(files, func(name string) bool {
		return slices.Contains(weightlessConfigs, name)
	})
	hasModelConfig := slices.Contains(files, config.Name)
	if weightlessClass().MatchString(c.Class) { // some models are called tokenizers too
		return hasOwnConfig || !hasModelConfig
	}
	return hasOwnConfig && !hasModelConfig
}

// safetensorsName returns the name under which the component's loader wants its weights. A library other than
// transformers and diffusers is a module of diffusers, whose classes may be of either kind, so the stored name decides.
func (c *Component) safetensorsName(stored string) string {
	isStoredForTransformers := stored != "" && !strings.HasPrefix(stored, "diffusion_")
	if c.Library == "transformers" || c.Library != "diffusers" && isStoredForTransformers {
		return loaders.Transformers[0]
	}
	return loaders.Diffusers[1]
}
