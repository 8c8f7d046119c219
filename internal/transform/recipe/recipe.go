// Package recipe declares the flags that change a model, once for all commands, mount -o and the
// Go library, and runs their steps in the one order that they have.
package recipe

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/model"
	"tensorfs/internal/model/load"
	"tensorfs/internal/parse/fault"
	"tensorfs/internal/source/remote"
	"tensorfs/internal/transform"
	"tensorfs/internal/transform/hfnames"
	"tensorfs/internal/transform/quant"
)

// A Recipe is a set of those flags. The zero value shows a model as it is stored.
type Recipe struct {
	given []setting

	config              string
	dequantize, hfNames bool
	dtype               tensor.DType
}

type setting struct {
	flag  *Flag
	value string
}

// A Flag is one way to change a model.
type Flag struct {
	Name string
	// Usage names the flag's value between backquotes, unless it is a switch.
	Usage    string
	IsSwitch bool
	// BothSides says that diff gives it to B too.
	BothSides bool
	set       func(r *Recipe, value string) error
}

// Flags are all the flags, in the order of their steps.
var Flags = []*Flag{
	{Name: "config", Usage: "take config and tokenizer files from `SOURCE`, a folder or an address", set: func(r *Recipe, value string) error {
		r.config = value
		return nil
	}},
	{Name: "dequantize", Usage: "turn codes and scales into the weights that they stand for", IsSwitch: true, BothSides: true, set: func(r *Recipe, value string) (err error) {
		r.dequantize, err = strconv.ParseBool(value)
		return err
	}},
	{Name: "hf-names", Usage: "give a GGUF the names, shapes and values of its Hugging Face original", IsSwitch: true, BothSides: true, set: func(r *Recipe, value string) (err error) {
		r.hfNames, err = strconv.ParseBool(value)
		return err
	}},
	{Name: "dtype", Usage: "cast floats and GGUF blocks to `TYPE`: float32, float16 or bfloat16", BothSides: true, set: func(r *Recipe, value string) error {
		if r.dtype = tensor.DType(value); !slices.Contains([]tensor.DType{tensor.Float32, tensor.Float16, tensor.BFloat16}, r.dtype) {
			return errors.New("give float32, float16 or bfloat16")
		}
		return nil
	}},
}

// Set gives a flag a value: "true", if it is a switch.
func (r *Recipe) Set(flag *Flag, value string) error {
	if value == "" {
		return errors.New("it needs a value")
	}
	r.given = append(r.given, setting{flag, value})
	return flag.set(r, value)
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
		case !hasValue && Flags[i].IsSwitch:
			value = "true"
		case !hasValue && len(words) > 1:
			value, words = words[1], words[1:]
		}
		if err := r.Set(Flags[i], value); err != nil {
			return nil, fault.Misuse("%s: %w", name, err)
		}
	}
	return r, nil
}

// ForB returns the part of the recipe that diff applies to its second model too.
func (r *Recipe) ForB() *Recipe {
	part := new(Recipe)
	for _, s := range r.given {
		if s.flag.BothSides {
			_ = part.Set(s.flag, s.value) // it was taken once
		}
	}
	return part
}

// words returns the flags as they can be shown: an address has lost its secrets.
func (r *Recipe) words() (words []string) {
	for _, s := range r.given {
		word := "--" + s.flag.Name
		if !s.flag.IsSwitch || s.value != "true" {
			word += "=" + remote.Redact(s.value)
		}
		words = append(words, word)
	}
	return words
}

// Steps returns the recipe's steps. Those that open further sources do so with options.
func (r *Recipe) Steps(options load.Options) []transform.Step {
	var steps []transform.Step
	if r.config != "" {
		steps = append(steps, configFrom(r.config, options))
	}
	if r.dequantize {
		steps = append(steps, quant.Dequantize)
	} else {
		steps = append(steps, quant.Mark)
	}
	if r.hfNames {
		steps = append(steps, hfnames.Restore)
	}
	if r.dtype != "" {
		steps = append(steps, transform.Cast(r.dtype))
	}
	if len(r.given) == 0 {
		return steps
	}
	return append(steps, func(_ context.Context, m *model.Model) (*model.Model, error) {
		return m.Derive(model.Change{Flags: r.words()}), nil
	})
}

// Open opens a source and follows the recipe.
func (r *Recipe) Open(ctx context.Context, source string, options load.Options) (*model.Model, error) {
	m, err := load.Open(ctx, source, options)
	if err != nil {
		return nil, err
	}
	if m, err = transform.Apply(ctx, m, r.Steps(options)...); err != nil {
		_ = m.Close()
		return nil, err
	}
	return m, nil
}
