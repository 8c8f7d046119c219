package config

import (
	"slices"
	"strings"

	"tensorfs/formats/tensor"
)

// transformers 5 writes the first, and earlier versions the second.
var dtypeKeys = []string{"dtype", "torch_dtype"}

// SubConfigs returns the keys of the configs of a composite model's sub-models, such as text_config.
func (o *Object) SubConfigs() []string {
	return slices.DeleteFunc(o.Keys(), func(key string) bool {
		isQuantisation := key == "quantization_config" || key == "compression_config"
		return !strings.HasSuffix(key, "_config") || isQuantisation || o.Object(key) == nil
	})
}

// DType returns the float type that a config.json gives the model's weights, or "".
func (o *Object) DType() tensor.DType {
	for _, settings := range []*Object{o, o.Object("text_config")} {
		for _, key := range dtypeKeys {
			switch dtype := tensor.DType(strings.TrimPrefix(settings.String(key), "torch.")); dtype {
			case tensor.Float16, tensor.BFloat16, tensor.Float32, tensor.Float64:
				return dtype
			}
		}
	}
	return ""
}

// SetDType makes a config.json say that all weights have that type.
func (o *Object) SetDType(dtype tensor.DType) {
	hadType := o.replaceDType(dtype)
	if !hadType && !o.Has("_class_name") { // diffusers keeps no type there, and warns of keys that it does not know
		for _, key := range dtypeKeys {
			o.Set(key, dtype)
		}
	}
}

func (o *Object) replaceDType(dtype tensor.DType) (found bool) {
	for _, key := range o.SubConfigs() {
		part := o.Object(key)
		part.replaceDType(dtype)
		o.Set(key, part)
	}
	for _, key := range dtypeKeys {
		if o.values[key] != nil {
			o.Set(key, dtype)
			found = true
		}
	}
	return found
}
