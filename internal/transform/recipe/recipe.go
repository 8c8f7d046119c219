// Package recipe declares the flags that change a model, once for all commands, mount -o and the
// Go library, and runs their steps in the one order that they have.
package recipe

import (
	"context"
	"errors"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/model/load"
	"tensorfs/internal/names"
	"tensorfs/internal/source/remote"
	"tensorfs/internal/transform"
)

// A Recipe is a set of those flags. The zero value shows a model as it is stored.
type Recipe struct {
	// IsForDiff lets renames match nothing or merge names, and leaves [Recipe.CheckMatches] to the caller, who has B too.
	IsForDiff bool
	// Overlay is the folder of --overlay. A writable mount empties it, and applies the edits itself.
	Overlay string

	given   []setting
	matched transform.Matches
	partFor reach // 0, unless it is the part of another recipe for a further model; that recipe checks the matches

	config              string
	dequantize, hfNames bool
	only, drop          []string
	renames             names.Renames
	averaged            []string
	weights             []float64
	adapters            []string
	loraScales          []float64
	dtype               tensor.DType
	keys                []transform.KeyChange
}

type setting struct {
	flag  *Flag
	value string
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
		case !hasValue && Flags[i].IsSwitch():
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
func (r *Recipe) ForB() *Recipe { return r.part(toB) }

func (r *Recipe) part(to reach) *Recipe {
	part := &Recipe{matched: r.matches(), partFor: to}
	for _, s := range r.given {
		if s.flag.reach&to != 0 {
			_ = part.Set(s.flag, s.value) // it was taken once
		}
	}
	part.dequantize = r.dequantizes()
	return part
}

func (r *Recipe) dequantizes() bool { return r.dequantize || r.adapters != nil }

// Words returns the flags as [Parse] reads them.
func (r *Recipe) Words() (words []string) {
	for _, s := range r.given {
		word := "--" + s.flag.Name
		if !s.flag.IsSwitch() || s.value != "true" {
			word += "=" + s.value
		}
		words = append(words, word)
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

// Opener returns a function that opens one of many sources by the recipe. It is safe for concurrent use.
func (r *Recipe) Opener(options load.Options) func(context.Context, string) (*model.Model, error) {
	return func(ctx context.Context, source string) (*model.Model, error) {
		own := *r
		own.matched = nil
		return own.Open(ctx, source, options)
	}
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
