package recipe

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/names"
	"tensorfs/internal/transform"
)

// A Flag is one way to change a model.
type Flag struct {
	Name string
	// Usage names the flag's value between backquotes, unless it is a switch.
	Usage string
	reach reach
	set   func(r *Recipe, value string) error
}

// IsSwitch reports whether the flag takes no value.
func (f *Flag) IsSwitch() bool { return !strings.Contains(f.Usage, "`") }

// reach says which further models a flag applies to, besides the main source.
type reach int

const (
	toB reach = 1 << iota // the second model of diff
	toAveraged
)

// Flags are all the flags, in the order of their steps.
var Flags = []*Flag{
	{"config", "take config and tokenizer files from `SOURCE`", 0, func(r *Recipe, value string) error {
		r.config = value
		return nil
	}},
	{"dequantize", "turn codes and scales into real weights", toB | toAveraged, func(r *Recipe, value string) (err error) {
		r.dequantize, err = strconv.ParseBool(value)
		return err
	}},
	{"hf-names", "show a GGUF as its Hugging Face original", toB | toAveraged, func(r *Recipe, value string) (err error) {
		r.hfNames, err = strconv.ParseBool(value)
		return err
	}},
	{"only", "keep only the tensors that match a `GLOB`", toB | toAveraged, func(r *Recipe, value string) error {
		r.only = append(r.only, value)
		return nil
	}},
	{"drop", "leave out the tensors that match a `GLOB`", toB | toAveraged, func(r *Recipe, value string) error {
		r.drop = append(r.drop, value)
		return nil
	}},
	{"rename", "rewrite names by `REGEXP=TEXT`; $1 is a group", toAveraged, func(r *Recipe, value string) error {
		rename, err := names.ParseRename(value)
		r.renames = append(r.renames, rename)
		return err
	}},
	{"average", "take the mean with the model `SOURCE`", 0, func(r *Recipe, value string) error {
		r.averaged = append(r.averaged, value)
		return nil
	}},
	{"weights", "weigh that mean by `W,W,...`, the main source first", 0, func(r *Recipe, value string) error {
		return appendNumbers(&r.weights, value)
	}},
	{"lora", "merge the PEFT adapter `SOURCE`; implies --dequantize", 0, func(r *Recipe, value string) error {
		r.adapters = append(r.adapters, value)
		return nil
	}},
	{"lora-scale", "multiply the update by `S`; once, or once for each --lora", 0, func(r *Recipe, value string) error {
		return appendNumbers(&r.loraScales, value)
	}},
	{"dtype", "cast floats to `TYPE`: float32, float16 or bfloat16", toB, func(r *Recipe, value string) error {
		if r.dtype = tensor.DType(value); !slices.Contains([]tensor.DType{tensor.Float32, tensor.Float16, tensor.BFloat16}, r.dtype) {
			return errors.New("give float32, float16 or bfloat16")
		}
		return nil
	}},
	{"set", "set metadata by `KEY=TEXT`, or KEY=@FILE", 0, func(r *Recipe, value string) error {
		key, text, found := strings.Cut(value, "=")
		if r.keys = append(r.keys, transform.KeyChange{Key: key, Text: text}); !found || key == "" {
			return errors.New("give KEY=TEXT or KEY=@FILE")
		}
		return nil
	}},
	{"unset", "remove the metadata `KEY`", 0, func(r *Recipe, value string) error {
		r.keys = append(r.keys, transform.KeyChange{Key: value, IsRemoval: true})
		return nil
	}},
	{"overlay", "apply the edits in the folder `DIR`", 0, func(r *Recipe, value string) error {
		if r.Overlay != "" {
			return errors.New("give only one overlay")
		}
		r.Overlay = value
		return nil
	}},
}

func appendNumbers(numbers *[]float64, list string) error {
	for text := range strings.SplitSeq(list, ",") {
		number, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
		if err != nil || !(math.Abs(number) <= math.MaxFloat32) {
			return fmt.Errorf("%q is not a finite number", text)
		}
		*numbers = append(*numbers, number)
	}
	return nil
}
