// Package togguf makes the GGUF model that llama.cpp runs: from a checkpoint with its config and tokenizer, or from
// a GGUF that other transforms have changed. It also chooses the types of a quantised one.
//
// It reads the tables of [arch.GGUFFamily] in the other direction than package hfnames does. A tensor that the family
// lacks refuses the model, and so does a setting with which llama.cpp would compute other logits.
package togguf

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/arch"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/model/config"
	"tensorfs/internal/tokenizer"
	"tensorfs/internal/transform"
	"tensorfs/internal/transform/quant"
)

// Convert is the transform that gives any model as a GGUF model. One that is a GGUF already keeps its keys.
func Convert(ctx context.Context, m *model.Model) (*model.Model, error) {
	if m.IsGGUF() {
		return transform.Apply(ctx, m, UndoHFNames, widenVectors)
	}
	converted, err := fromCheckpoint(ctx, m)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", m.Source(), err)
	}
	return converted, nil
}

// NoteLabel is the transform that tells the user if a GGUF source's general.file_type may no longer fit its tensors.
func NoteLabel(_ context.Context, m *model.Model) (*model.Model, error) {
	isComputed := func(t tensor.Tensor) bool { return t.Layout == tensor.Dense && t.Parts[0].Computed != nil }
	if m.Header().Metadata[fileTypeKey] == nil || !slices.ContainsFunc(m.Header().Tensors, isComputed) {
		return m, nil
	}
	var notes model.Notes
	notes.Addf("%q: not worked out from the new tensors; it is only a label, and --set changes it", fileTypeKey)
	return m.Derive(model.Change{Notes: notes}), nil
}

// IsOffered reports whether a model is a GGUF, or has a config of a known family and a tokenizer.
// It reads at most the config, so [Convert] may still refuse the model.
func IsOffered(ctx context.Context, m *model.Model) bool {
	if m.IsGGUF() {
		return true
	}
	whole, _ := config.Read(ctx, m, config.Name) // one that cannot be read names no family
	if _, _, err := findFamily(whole); err != nil {
		return false
	}
	return tokenizer.IsPresent(m)
}

// widenVectors gives back float32 to the tensors that llama.cpp takes in no other type, if a flag has rounded them.
func widenVectors(_ context.Context, m *model.Model) (*model.Model, error) {
	isRounded := func(t tensor.Tensor) bool {
		isNarrow := t.DType == tensor.Float16 || t.DType == tensor.BFloat16
		return isNarrow && t.Layout == tensor.Dense && t.Parts[0].Computed != nil && arch.IsGGUFVector(t.Name, t.Shape)
	}
	if !slices.ContainsFunc(m.Header().Tensors, isRounded) {
		return m, nil
	}
	e := transform.NewEdit(m)
	for i := range m.Header().Tensors {
		if t := &m.Header().Tensors[i]; isRounded(*t) {
			e.Compute(t.Name, transform.Exact(t), tensor.Float32, t)
		} else {
			e.Keep(t)
		}
	}
	return e.Model()
}

func fromCheckpoint(ctx context.Context, m *model.Model) (*model.Model, error) {
	whole, err := config.Read(ctx, m, config.Name)
	if err != nil {
		return nil, err
	}
	if whole == nil {
		return nil, fault.Misuse("a GGUF is made from a language model with its config.json and tokenizer, " +
			"and this has no config.json; give --config SOURCE")
	}
	s, err := readSettings(whole)
	if err != nil {
		return nil, err
	}
	m, err = withoutCodes(ctx, m, s.family)
	if err != nil {
		return nil, err
	}
	b := &builder{checkpoint: newCheckpoint(m, s.family), keys: s.keys(), edit: transform.NewEdit(m)}
	vocabulary := s.integer(s.text, "vocab_size")
	if s.err != nil {
		return nil, s.err
	}
	b.edit.Notes = s.notes
	if err := b.addAll(s, vocabulary); err != nil {
		return nil, err
	}
	if err := b.checkAllUsed(&b.edit.Notes); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(s.ropeTables)) {
		b.edit.Header.Tensors = append(b.edit.Header.Tensors, vector(s.ropeTables[name]).Dense(name))
	}
	if err := describe(ctx, m, b.edit, s, vocabulary); err != nil {
		return nil, err
	}
	return b.edit.Model()
}

// withoutCodes turns a quantised checkpoint into tensors that a GGUF can hold.
func withoutCodes(ctx context.Context, m *model.Model, family *arch.GGUFFamily) (*model.Model, error) {
	facts := m.Facts()
	switch {
	case facts.Scheme == string(mxfp4) && family.Name == "gpt-oss":
		return packMXFP4(m)
	case facts.Scheme == "" && len(facts.Codes) == 0:
		return m, nil
	}
	dense, err := quant.Dequantize(ctx, m)
	if err != nil {
		return nil, err
	}
	notes := model.Notes{"a GGUF cannot hold this checkpoint's codes and scales, so it gets the dequantised weights"}
	return dense.Derive(model.Change{Notes: notes}), nil
}

// addAll adds each tensor that llama.cpp looks for, and checks it against the config.
func (b *builder) addAll(s *settings, vocabulary int64) error {
	for slot := range b.family.Slots(b.keys, vocabulary) {
		isRequired, isAllowed := s.expects(slot)
		if !isAllowed {
			continue // if it is stored, it is refused as unused
		}
		sources, missing := b.sources(slot)
		if slot.Stem == "token_embd" || slot.Stem == "output" {
			sources, isRequired = b.table(slot, s.isTied())
		}
		if sources == nil && isRequired {
			return fault.Malformed("the model lacks %.200q, which its config.json calls for", missing)
		}
		if sources == nil {
			continue
		}
		shape, err := b.add(slot, sources)
		if err == nil && !slices.Equal(shape, slot.Shape) {
			err = fault.Malformed("it gives %s the shape %v, where config.json calls for %v",
				slot.InGGUF, shape, slot.Shape)
		}
		if err != nil {
			return fmt.Errorf("tensor %.200q: %w", sources[0].Name, err)
		}
	}
	return nil
}

// expects says what the config adds to the keys about an optional tensor.
func (s *settings) expects(slot arch.GGUFSlot) (isRequired, isAllowed bool) {
	switch {
	case !slot.IsOptional:
		return true, true
	case slot.IsBias:
		has := slot.Module.Bias == arch.AlwaysBiased || s.isTrue(slot.Module.Bias)
		return has, has
	case slot.Stem == "attn_v" && slot.Layer < s.size("block_count")-s.size("attention.shared_kv_layers"):
		has := !s.isTrue("attention_k_eq_v")
		return has, has
	}
	return false, true
}

// table returns the source of the embedding or of the output head. Of two that are tied, either may be the stored one.
func (b *builder) table(slot arch.GGUFSlot, isTied bool) (sources []*tensor.Tensor, isRequired bool) {
	embedding, head := b.take(b.family.Top["token_embd"].Name+".weight"), b.take(headName)
	if isTied {
		embedding, head = cmp.Or(embedding, head), cmp.Or(head, embedding)
	}
	source := embedding
	if slot.Stem == "output" {
		// llama.cpp takes the embedding for a missing head: always in Gemma 2, and never in gpt-oss.
		isSame := head != nil && embedding != nil && isSameArray(values.Of(head), values.Of(embedding))
		if b.family.Name == "gemma2" || isTied && isSame && b.family.Name != "gpt-oss" {
			return nil, false
		}
		if isTied && head == nil { // it is the embedding that is missing, and its own slot says so
			return nil, false
		}
		source = head
	}
	if source == nil {
		return nil, true
	}
	return []*tensor.Tensor{source}, true
}

func isSameArray(a, b *array.Array) bool { return a.Err == nil && b.Err == nil && a.Key() == b.Key() }

// vector returns the numbers as an array.
func vector(numbers []float32) *array.Array {
	kernel := func(_ context.Context, _ array.Readers, dst []float32, first int64) error {
		copy(dst, numbers[first:])
		return nil
	}
	return array.Compute(fmt.Sprint("vector", numbers), tensor.Shape{int64(len(numbers))}, 1, kernel)
}
