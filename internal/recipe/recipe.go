// Package recipe holds what the user has asked to change in a model, and runs those transforms in their fixed order.
//
// The flags are declared once, in [Flags], for all commands, mount -o and the Go library. Their text is parsed
// there and nowhere else: other code reads the fields of a [Recipe], or the facts of the model that it made.
package recipe

import (
	"context"

	"tensorfs/formats/tensor"
	"tensorfs/internal/model"
	"tensorfs/internal/model/load"
	"tensorfs/internal/names"
	"tensorfs/internal/transform"
	"tensorfs/internal/transform/layers"
)

// A Recipe says how to change a model as it is read. The zero value shows a model as it is stored.
type Recipe struct {
	Config     string // a source of config and tokenizer files
	Dequantize bool   // see also [Recipe.Dequantizes]
	HFNames    bool
	Only, Drop []string // globs
	Renames    names.Renames
	Averaged   []string  // the sources to average with
	Weights    []float64 // of the main source, then of each of Averaged
	Adapters   []string  // the sources of LoRA adapters
	LoRAScales []float64 // one for all adapters, or one for each
	Layers     layers.Ranges
	DType      tensor.DType
	Keys       []transform.KeyChange
	Overlay    string // a folder
	Quantize   Quantization

	// IsWritable says that a writable mount applies the Overlay itself, so the recipe does not.
	IsWritable bool
	// IsForDiff lets renames match nothing or merge names. The caller runs [Recipe.CheckMatches] once B is open too.
	IsForDiff bool
	// IsForGGUF says that the model is to be written as a GGUF, so the recipe ends by making it one.
	IsForGGUF bool

	role    role
	matched transform.Matches // shared with the recipes of the other roles
}

// A role says which of a command's models a recipe opens.
type role int

const (
	mainSource role = iota
	diffB
	averagedSource
)

// Dequantizes reports whether codes become real weights, as they also do for merging an adapter
// and for quantising. An overlay was made without --quantize, so under one the codes stay until it is applied.
func (r *Recipe) Dequantizes() bool {
	return r.Dequantize || r.Adapters != nil || r.Quantize != "" && r.Overlay == ""
}

// ForB returns the part of the recipe that diff applies to its second model too.
func (r *Recipe) ForB() *Recipe {
	b := r.common(diffB)
	if r.Quantize != "" { // the first model ends as codes, so the second keeps its own
		b.Dequantize = false
		b.HFNames = r.HFNames && !r.Quantize.IsGGUF()
		return b
	}
	b.DType = r.DType
	return b
}

// forAveraged returns the part of the recipe that applies to each source of --average too.
func (r *Recipe) forAveraged() *Recipe {
	averaged := r.common(averagedSource)
	averaged.Renames = r.Renames
	return averaged
}

// common returns the part of the recipe that applies to a model in any role.
func (r *Recipe) common(role role) *Recipe {
	return &Recipe{
		Dequantize: r.Dequantizes(),
		HFNames:    r.HFNames,
		Only:       r.Only,
		Drop:       r.Drop,
		role:       role,
		matched:    r.matches(),
	}
}

// Open opens a source and follows the recipe.
func (r *Recipe) Open(ctx context.Context, source string, options load.Options) (*model.Model, error) {
	stored, err := load.Open(ctx, source, options)
	if err != nil {
		return nil, err
	}
	m, err := transform.Apply(ctx, stored, r.Transforms(options)...)
	if err != nil {
		_ = m.Close()
		return nil, err
	}
	if r.Words() != nil {
		m = m.ComparedWith(stored)
	}
	return m, nil
}
