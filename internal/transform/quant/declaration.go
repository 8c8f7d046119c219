package quant

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/internal/model"
	"tensorfs/internal/model/config"
)

// declaringKeys are the keys of config.json that declare a quantisation.
// MLX's own comes first, since MLX repeats its settings under the second without naming the scheme.
var declaringKeys = []string{"quantization", "quantization_config", "compression_config"}

// declaringFiles declare one where config.json does not. Loaders that see them expect codes.
var declaringFiles = []string{
	"quantize_config.json", "quantization_config.json", "hf_quant_config.json", "quant_config.json", quantoFile,
}

const (
	quantoFile = "quanto_qmap.json"
	// headerSettingsKey is the key of a safetensors header under which single files keep their settings, as JSON text.
	headerSettingsKey = "quantization_config"
)

// declared reads what a model says about its quantisation: in its tensors' names, its config, its header or
// another side file, in that order. The checkpoint is never nil.
func declared(ctx context.Context, m *model.Model) (*checkpoint, error) {
	c := &checkpoint{Model: m, dropped: map[*tensor.Tensor]bool{}}
	c.settingsStore = &settingsStore{store: m.Store()}
	c.usesConv1D = sync.OnceValues(c.findConv1D)
	var err error
	c.config, err = config.Read(ctx, m, config.Name)
	if err != nil || m.IsGGUF() { // a GGUF's blocks describe themselves
		return c, err
	}
	if c.hasName(isComfyMarker) {
		c.selfDescribe("comfyui")
		return c, nil
	}
	for _, read := range []func(context.Context) error{c.readConfig, c.readHeader, c.readNames, c.readDeclaringFile} {
		if err := read(ctx); err != nil || c.method != "" {
			return c, err
		}
	}
	return c, nil
}

func (c *checkpoint) selfDescribe(method string) {
	c.method = method
	c.isSelfDescribed = true
}

// readConfig looks at the top of config.json, and then in its parts, the text model's first.
func (c *checkpoint) readConfig(ctx context.Context) (err error) {
	sections := []*config.Object{c.config, c.config.Object("text_config")}
	for _, key := range c.config.SubConfigs() {
		sections = append(sections, c.config.Object(key))
	}
	for _, section := range sections {
		for _, key := range declaringKeys {
			settings := section.Object(key)
			if len(settings.Keys()) == 0 {
				continue
			}
			c.settings = settings
			c.method = methodOf(settings, key)
			if c.method == "gptq" || c.method == "awq" {
				c.repeated, err = config.Read(ctx, c.Model, "quantize_config.json")
			}
			return err
		}
	}
	return nil
}

func (c *checkpoint) readHeader(context.Context) error {
	if c.Header().Metadata[comfyHeaderKey] != nil {
		c.selfDescribe("comfyui")
		return nil
	}
	settings, err := c.headerObject(headerSettingsKey)
	if len(settings.Keys()) > 0 {
		c.settings = settings
		c.selfDescribe(methodOf(settings, headerSettingsKey))
	}
	return err
}

// headerObject returns the JSON object that the model's metadata holds as text under a key, or nil.
func (c *checkpoint) headerObject(key string) (*config.Object, error) {
	text, _ := c.Header().Metadata[key].(string)
	if !strings.HasPrefix(strings.TrimSpace(text), "{") { // such as "null" or "None"
		return nil, nil
	}
	object, err := config.Parse([]byte(text))
	if err != nil {
		return nil, fmt.Errorf("%s: the metadata key %q: %w", c.Source(), key, err)
	}
	return object, nil
}

// readNames recognises the schemes that give their tensors names of their own.
func (c *checkpoint) readNames(context.Context) error {
	for t := range c.tensors {
		switch {
		case strings.Contains(t.Name, stateInfix):
			c.selfDescribe("bitsandbytes")
		case strings.HasSuffix(t.Name, "weight._data") || strings.HasSuffix(t.Name, "weight._data._data"):
			c.selfDescribe("quanto")
		case strings.HasSuffix(t.Name, "_weight_qdata"):
			c.selfDescribe("torchao")
		default:
			continue
		}
		break
	}
	return nil
}

func (c *checkpoint) readDeclaringFile(ctx context.Context) error {
	mayHoldCodes := c.hasName(isCompanion) || c.hasNarrowMatrix()
	if c.IsRemote() && !mayHoldCodes {
		return nil // not worth the requests
	}
	for _, name := range declaringFiles {
		settings, err := config.Read(ctx, c.Model, name)
		if err != nil && mayHoldCodes {
			return err
		}
		// Other tools, such as ONNX exporters, leave files of these names beside dense models.
		namesScheme := name == quantoFile || settings.Has("quant_method")
		if settings != nil && (mayHoldCodes || namesScheme) {
			c.settings = settings
			c.method = methodOf(settings, name)
			break
		}
	}
	return ctx.Err()
}

// methodAliases are what some versions and writers call a scheme.
var methodAliases = map[string]string{
	"sparseml": "compressed-tensors", "compressed_tensors": "compressed-tensors",
	"modelopt_fp4": "modelopt", "modelopt_fp8": "modelopt", "modelopt_mixed": "modelopt",
}

// methodOf names the scheme of settings that were found under a key or in a file. Some writers leave quant_method out.
func methodOf(settings *config.Object, foundIn string) string {
	switch method := strings.ToLower(settings.String("quant_method")); {
	case method != "":
		return cmp.Or(methodAliases[method], method)
	case foundIn == quantoFile:
		return "quanto"
	case foundIn == "quantization" && settings.Has("bits"):
		return "mlx"
	case settings.Has("w_bit"):
		return "awq"
	case foundIn == "quantize_config.json":
		return "gptq"
	case foundIn == "hf_quant_config.json" || settings.Has("quant_algo"):
		return "modelopt"
	case settings.Has("load_in_4bit") || settings.Has("load_in_8bit"):
		return "bitsandbytes"
	}
	return "an unnamed scheme"
}

// undeclared returns the changes to the side files after which they declare no quantisation.
func (c *checkpoint) undeclared() (changes []model.SideFile) {
	for _, name := range declaringFiles {
		changes = append(changes, model.SideFile{Path: name, Kind: model.Removed})
	}
	if c.config != nil && undeclare(c.config) {
		changes = append(changes, c.config.File(config.Name))
	}
	return changes
}

// undeclare deletes the declarations in a config and in its parts.
func undeclare(settings *config.Object) (changed bool) {
	for _, key := range settings.SubConfigs() {
		part := settings.Object(key)
		if undeclare(part) {
			settings.Set(key, part)
			changed = true
		}
	}
	deleted := settings.Delete(declaringKeys...)
	return deleted || changed
}

var declaringHeaderKeys = []string{headerSettingsKey, comfyHeaderKey}

// withoutDeclaration returns a model's metadata without the keys that make a loader expect codes.
func withoutDeclaration(metadata map[string]any) map[string]any {
	kept := maps.Clone(metadata)
	maps.DeleteFunc(kept, func(key string, _ any) bool { return slices.Contains(declaringHeaderKeys, key) })
	return kept
}
