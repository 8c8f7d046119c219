// Package loaders knows the files in which transformers, diffusers and PEFT look for a model's weights.
package loaders

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/model/config"
	"tensorfs/internal/source"
)

// The files that each library tries, in its order. Only diffusers prefers an index to a single file.
var (
	Transformers = []string{
		"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json",
	}
	Diffusers = []string{
		"diffusion_pytorch_model.safetensors.index.json", "diffusion_pytorch_model.safetensors",
		"diffusion_pytorch_model.bin", "diffusion_pytorch_model.bin.index.json",
	}
	PEFT = []string{"adapter_model.safetensors", "adapter_model.bin"}
)

// AdapterConfig is the config of a PEFT adapter.
const AdapterConfig = "adapter_config.json"

// WeightsKey is the key of config.json that makes transformers load a file of another name.
const WeightsKey = "transformers_weights"

// ReadConfig returns a folder's config.json. It is nil if that is missing or damaged, since the weights can be
// read without it. Only a failure of the disk or the network is an error.
func ReadConfig(folder *source.Folder) (*config.Object, error) {
	var settings *config.Object
	file, err := folder.File(config.Name)
	if err == nil {
		settings, err = config.ReadFile(file)
	}
	for _, harmless := range []error{fs.ErrNotExist, fs.ErrPermission, tensor.ErrMalformed, tensor.ErrUnsupported} {
		if errors.Is(err, harmless) {
			return nil, nil
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", config.Name, err)
	}
	return settings, nil
}

// IsForDiffusers reports whether a config.json was written by diffusers.
func IsForDiffusers(settings *config.Object) bool {
	return settings.Has("_class_name") || settings.Has("_diffusers_version")
}

// NamedWeights returns the path that a config.json gives under [WeightsKey], or "" if it gives none.
// Like transformers, it refuses a path that is not that of a safetensors file or index.
func NamedWeights(settings *config.Object) (string, error) {
	if !settings.Has(WeightsKey) {
		return "", nil
	}
	named, isSafe := SafePath("", settings.String(WeightsKey))
	isWeights := strings.HasSuffix(strings.TrimSuffix(named, ".index.json"), ".safetensors") ||
		slices.Contains(PEFT, named)
	if !isSafe || !isWeights {
		return "", fault.Malformed(
			"its %s has %s=%.100s, which is not the plain path of a safetensors file or index inside the folder",
			config.Name, WeightsKey, settings.Text(WeightsKey))
	}
	return named, nil
}

// maxPathBytes leaves room for the mount point within PATH_MAX.
const maxPathBytes = 1024

// SafePath joins a path that a model's file names to dir. The file comes from a stranger, so the path is
// safe to follow and to show only if it is relative, has a bounded length, and has only plain names.
func SafePath(dir, named string) (joined string, isSafe bool) {
	if path.IsAbs(named) {
		return "", false
	}
	for name := range strings.SplitSeq(named, "/") {
		if name == "" || name == "." {
			continue
		}
		dir = path.Join(dir, name)
		if !IsPlainName(name) || len(dir) > maxPathBytes {
			return "", false
		}
	}
	return dir, true
}

// IsPlainName excludes ".." and hidden names: ~/.docker has a config.json too.
func IsPlainName(name string) bool {
	const maxBytes = 255 // NAME_MAX
	return name != "" && name[0] != '.' && len(name) <= maxBytes && !strings.ContainsAny(name, "/\x00")
}
