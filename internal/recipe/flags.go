package recipe

import (
	"errors"
	"slices"
	"strings"

	"tensorfs/internal/fault"
	"tensorfs/internal/source/remote"
)

// A Flag is the command-line form of one field of a [Recipe].
type Flag struct {
	Name string
	// Usage names the flag's value between backquotes, unless it is a switch.
	Usage string
	field func(*Recipe) field
}

// Flags are all the flags, in the order of their transforms. A row here gives a flag to every command,
// to mount -o and to the Go library.
var Flags = []*Flag{
	{"config", "take config and tokenizer files from `SOURCE`",
		func(r *Recipe) field { return textField{&r.Config} }},
	{"dequantize", "turn codes and scales into real weights",
		func(r *Recipe) field { return switchField{&r.Dequantize} }},
	{"hf-names", "show a GGUF as its Hugging Face original",
		func(r *Recipe) field { return switchField{&r.HFNames} }},
	{"only", "keep only the tensors that match a `GLOB`",
		func(r *Recipe) field { return listField{&r.Only} }},
	{"drop", "leave out the tensors that match a `GLOB`",
		func(r *Recipe) field { return listField{&r.Drop} }},
	{"rename", "rewrite names by `REGEXP=TEXT`; $1 is a group",
		func(r *Recipe) field { return renamesField{&r.Renames} }},
	{"average", "take the mean with the model `SOURCE`",
		func(r *Recipe) field { return listField{&r.Averaged} }},
	{"weights", "weigh that mean by `W,W,...`, the main source first",
		func(r *Recipe) field { return numbersField{&r.Weights} }},
	{"lora", "merge the LoRA adapter `SOURCE`; implies --dequantize",
		func(r *Recipe) field { return listField{&r.Adapters} }},
	{"lora-scale", "multiply the update by `S`; once, or once for each --lora",
		func(r *Recipe) field { return numbersField{&r.LoRAScales} }},
	{"layers", "keep the layers in `LIST`, such as 0-15,15,20-31, renumbered from 0",
		func(r *Recipe) field { return layersField{&r.Layers} }},
	{"dtype", "cast floats to `TYPE`: float32, float16 or bfloat16",
		func(r *Recipe) field { return dtypeField{&r.DType} }},
	{"set", "set metadata by `KEY=TEXT`, or KEY=@FILE; it does not reach config.json",
		func(r *Recipe) field { return setKeyField{&r.Keys} }},
	{"unset", "remove the metadata `KEY`",
		func(r *Recipe) field { return unsetKeyField{&r.Keys} }},
	{"overlay", "apply the edits in the folder `DIR`",
		func(r *Recipe) field { return singleField{textField{&r.Overlay}, "overlay"} }},
	{"quantize", "quantise to `TYPE`: fp8, q8_0, q4_0, q4_k_m, q5_k_m or q6_k",
		func(r *Recipe) field { return quantizationField{&r.Quantize} }},
}

// IsSwitch reports whether the flag takes no value.
func (f *Flag) IsSwitch() bool {
	_, isSwitch := f.field(new(Recipe)).(switchField)
	return isSwitch
}

// Set parses a flag's value into the recipe. A switch that is given without a value has the value "true".
func (r *Recipe) Set(flag *Flag, value string) error {
	if value == "" {
		return errors.New("it needs a value")
	}
	return flag.field(r).parse(value)
}

// Parse reads flags as a command line has them: "--dequantize", "--dtype=bfloat16" or "--dtype", "bfloat16".
func Parse(words []string) (*Recipe, error) {
	r := new(Recipe)
	for ; len(words) > 0; words = words[1:] {
		name, value, hasValue := strings.Cut(words[0], "=")
		i := slices.IndexFunc(Flags, func(flag *Flag) bool { return "--"+flag.Name == name })
		switch {
		case i < 0:
			return nil, fault.Misuse("%q is not a flag that changes a model", name)
		case !hasValue && Flags[i].IsSwitch():
			value = "true"
		case !hasValue && len(words) > 1:
			words = words[1:]
			value = words[0]
		}
		if err := r.Set(Flags[i], value); err != nil {
			return nil, fault.Misuse("%s: %w", name, err)
		}
	}
	return r, nil
}

// Words returns the recipe in its canonical form, which [Parse] reads back: one word for each value,
// in the order of [Flags]. Recipes that do the same have the same words, however their flags were spelled.
func (r *Recipe) Words() (words []string) {
	for _, flag := range Flags {
		words = append(words, flag.field(r).words("--"+flag.Name)...)
	}
	return words
}

// Shown is [Recipe.Words] without the secrets of addresses.
func (r *Recipe) Shown() []string {
	words := r.Words()
	for i := range words {
		words[i] = remote.Redact(words[i])
	}
	return words
}
