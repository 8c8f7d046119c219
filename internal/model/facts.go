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

	// GGUF is nil unless the model was read from a GGUF, or has been made into one. A derived model inherits it.
	GGUF *GGUF
	// KeyChanges are the --set and --unset so far, which a GGUF that is made of the model gets too.
	// A derived model inherits them.
	KeyChanges []KeyChange
	// HasGivenConfig says that --config has replaced the model's own configs. A derived model inherits it.
	HasGivenConfig bool
}

// A KeyChange is one --set or --unset that has been applied.
type KeyChange struct {
	Key, Text string
	IsRemoval bool
	// IsPending marks the removal of a key that the model lacks, and that its GGUF must have.
	IsPending bool
}

// GGUF is what a writer needs to know of a GGUF source, beyond the model's header.
type GGUF struct {
	// File and Folder are what the parser was given. With them, gguf.Describe reads the source's headers again.
	File   tensor.File
	Folder tensor.Folder
	// Restoration is set while the tensors have the names of the Hugging Face original, and not those of llama.cpp.
	Restoration *Restoration
}

// A Restoration records what --hf-names has done, so that it can be undone.
type Restoration struct {
	Before, After *Model
	// LeftOut are the tensors of Before that After has nothing for.
	LeftOut []*tensor.Tensor
	// KeysErr says why the metadata no longer describes the tensors, after a later transform.
	KeysErr error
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

// IsGGUF reports whether the model is a GGUF, read or made. Its blocks then describe their own quantisation,
// and its settings are metadata keys, so it needs no config.json.
func (m *Model) IsGGUF() bool { return m.facts.GGUF != nil }

// HasHFNames reports whether the model is a GGUF that is shown as its Hugging Face original.
func (m *Model) HasHFNames() bool { return m.IsGGUF() && m.facts.GGUF.Restoration != nil }
