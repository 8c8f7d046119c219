package quant

import (
	"cmp"
	"context"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/model"
	"tensorfs/internal/model/config"
)

// The keys of config.json that declare a quantisation. MLX's own comes first, as it repeats it under the second.
var declaringKeys = []string{"quantization", "quantization_config", "compression_config"}

// declaringFiles declare one where config.json does not. Loaders that see them expect codes.
var declaringFiles = []string{"quantize_config.json", "quantization_config.json", "hf_quant_config.json", "quant_config.json"}

// declared reads what the files beside a model say about its quantisation.
func declared(ctx context.Context, m *model.Model) (*checkpoint, error) {
	c := &checkpoint{Model: m, dropped: map[*tensor.Tensor]bool{}}
	var err error
	if c.config, err = config.Read(ctx, m, config.Name); err != nil || m.Header().Format == "gguf" { // its blocks describe themselves
		return c, err
	}
	for _, place := range []*config.Object{c.config, c.config.Object("text_config")} {
		for _, key := range declaringKeys {
			if settings := place.Object(key); len(settings.Keys()) > 0 {
				c.settings, c.method = settings, methodOf(settings, key)
				if c.method == "gptq" || c.method == "awq" {
					c.repeated, err = config.Read(ctx, m, "quantize_config.json")
				}
				return c, err
			}
		}
	}
	// Only a checkpoint with companions is worth the requests.
	for t := range c.tensors {
		if isCompanion(t.Name) {
			return c, c.readDeclaringFile(ctx)
		}
	}
	return c, nil
}

func (c *checkpoint) readDeclaringFile(ctx context.Context) (err error) {
	for _, name := range declaringFiles {
		if c.settings, err = config.Read(ctx, c.Model, name); err != nil {
			return err
		} else if c.settings != nil {
			c.method = methodOf(c.settings, name)
			break
		}
	}
	return nil
}

// otherNames are what some versions and writers call a scheme.
var otherNames = map[string]string{
	"sparseml": "compressed-tensors", "compressed_tensors": "compressed-tensors",
	"modelopt_fp4": "modelopt", "modelopt_fp8": "modelopt", "modelopt_mixed": "modelopt",
}

// methodOf names the scheme of settings that stand at place, a key or a file. Some writers leave quant_method out.
func methodOf(settings *config.Object, place string) string {
	switch method := strings.ToLower(settings.String("quant_method")); {
	case method != "":
		return cmp.Or(otherNames[method], method)
	case place == "quantization" && settings.Has("bits"):
		return "mlx"
	case settings.Has("w_bit"):
		return "awq"
	case place == "quantize_config.json":
		return "gptq"
	case place == "hf_quant_config.json" || settings.Has("quant_algo"):
		return "modelopt"
	case settings.Has("load_in_4bit") || settings.Has("load_in_8bit"):
		return "bitsandbytes"
	}
	return "an unnamed scheme"
}

// undeclared returns the changes to the side files after which they declare no quantisation.
func (c *checkpoint) undeclared() (put []model.SideFile) {
	for _, name := range declaringFiles {
		put = append(put, model.SideFile{Path: name, Kind: model.Removed})
	}
	if c.config != nil && undeclare(c.config) {
		put = append(put, c.config.File(config.Name))
	}
	return put
}

func undeclare(settings *config.Object) (changed bool) {
	for _, key := range settings.Parts() {
		if part := settings.Object(key); undeclare(part) {
			settings.Set(key, part)
			changed = true
		}
	}
	return settings.Delete(declaringKeys...) || changed
}
