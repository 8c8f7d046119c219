package model

import (
	"context"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
)

// Facts are what the transforms know about tensors beyond their headers, by the tensors' present names.
type Facts struct {
	// From has, for a tensor that a transform has made or renamed, the names of the stored ones that it comes from.
	From map[string][]string
	// Scheme is the quantisation that the checkpoint declares, while its tensors are still codes.
	Scheme string
	Codes  map[string]Code
	// Incomplete says that the scheme was not understood, so a tensor that Codes lacks may still be codes.
	Incomplete bool

	// GGUF is nil for a source of another format. A derived model inherits it.
	GGUF *GGUF
}

// GGUF is what a writer needs to know of a GGUF source, beyond the model's header.
type GGUF struct {
	// File and Folder are what the parser was given. With them, gguf.Describe reads the source's headers again.
	File   tensor.File
	Folder tensor.Folder
	// HasHFNames says that the tensors are no longer those that llama.cpp knows.
	HasHFNames bool
}

// A Code is a stored tensor that is part of a quantised weight: its codes, or a companion such as its scales.
type Code struct {
	// Weight names that weight. It is "" for a companion that belongs to none, such as a cache's scale,
	// and for the codes of an unknown scheme.
	Weight string
	Scheme string // in a pipeline, that of its component
	// Packed says that its bytes hold several codes each, and mean nothing under its type.
	Packed bool
	// Values gives the whole weight, and may have to read its shape. It is nil for a companion.
	Values func(context.Context) *array.Array
}

// Facts returns the model's facts. The caller must not change them.
func (m *Model) Facts() *Facts { return m.facts }

// IsGGUF reports whether the model was read from a GGUF. Its blocks then describe their own quantisation,
// and its settings are metadata keys, so it needs no config.json.
func (m *Model) IsGGUF() bool { return m.facts.GGUF != nil }

// HasHFNames reports whether the model is a GGUF that is shown as its Hugging Face original.
func (m *Model) HasHFNames() bool { return m.IsGGUF() && m.facts.GGUF.HasHFNames }
