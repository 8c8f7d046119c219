package togguf

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/arch"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/names"
	"tensorfs/internal/transform"
)

// UndoHFNames takes a GGUF that is shown as its Hugging Face original back to llama.cpp's names. It needs no config.
// A tensor that has not changed in between is the GGUF's own again, bit for bit.
// Any other model stays as it is.
func UndoHFNames(_ context.Context, m *model.Model) (*model.Model, error) {
	if !m.HasHFNames() {
		return m, nil
	}
	undone, err := withGGUFNames(m)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", m.Source(), err)
	}
	return undone, nil
}

func withGGUFNames(m *model.Model) (*model.Model, error) {
	restoration := m.Facts().GGUF.Restoration
	keys, storedKeys := arch.GGUFKeysOf(m.Header().Metadata), arch.GGUFKeysOf(restoration.Before.Header().Metadata)
	keys.Architecture = storedKeys.Architecture
	family := arch.GGUFByName(keys.Architecture, storedKeys.Size("expert_count") > 0)
	if err := checkLayers(restoration, keys, storedKeys); err != nil {
		return nil, err
	}
	b := &builder{checkpoint: newCheckpoint(m, family), keys: keys, edit: transform.NewEdit(m)}
	compared := m.ComparedWith(restoration.After)
	isChanged := func(t *tensor.Tensor) bool {
		position, _ := names.Search(m.Header().Tensors, t.Name)
		return compared.IsTensorChanged(position)
	}
	for slot := range family.Slots(keys, 1) {
		sources, _ := b.sources(slot)
		stored, isStored := restoration.Before.Find(slot.InGGUF)
		switch {
		case sources == nil: // it was dropped, or never there
		case isStored && !slices.ContainsFunc(sources, isChanged):
			b.keep(stored, restoration.Before)
		default:
			shape, err := b.add(slot, sources)
			if err == nil && slot.Layer < 0 {
				err = checkTable(slot, shape, restoration.Before)
			}
			if err != nil {
				return nil, fmt.Errorf("tensor %.200q: %w", sources[0].Name, err)
			}
		}
	}
	if err := b.checkAllUsed(&b.edit.Notes); err != nil {
		return nil, err
	}
	for _, t := range restoration.LeftOut {
		b.keep(t, restoration.Before)
	}
	b.edit.Facts.GGUF = new(*restoration.Before.Facts().GGUF)
	b.edit.SideFiles = restoration.Before
	return b.edit.Model()
}

// keep adds a tensor of an earlier model as it was there.
func (b *builder) keep(t *tensor.Tensor, earlier *model.Model) {
	b.edit.Header.Tensors = append(b.edit.Header.Tensors, *t)
	if from := earlier.Facts().From[t.Name]; from != nil {
		b.edit.Facts.From[t.Name] = from
	}
}

// checkLayers refuses layers that the GGUF's keys do not describe.
func checkLayers(restoration *model.Restoration, keys, storedKeys arch.GGUFKeys) error {
	isInLayer := func(t *tensor.Tensor) bool { return strings.HasPrefix(t.Name, "blk.") }
	switch {
	case restoration.KeysErr != nil:
		return restoration.KeysErr
	case keys.Layers() > maxLayers:
		return fault.Unsupported("it has %d layers, and llama.cpp runs at most %d", keys.Layers(), maxLayers)
	case keys.Layers() != storedKeys.Layers() && slices.ContainsFunc(restoration.LeftOut, isInLayer):
		return fault.Misuse("under --hf-names, the layers for multi-token prediction do not follow a change of " +
			"the others; leave --hf-names out")
	}
	return nil
}

// checkTable refuses an embedding or a head that the GGUF's tokenizer or architecture cannot go with.
func checkTable(slot arch.GGUFSlot, shape tensor.Shape, before *model.Model) error {
	embedding, found := before.Find("token_embd.weight")
	switch isTable := slot.Stem == "token_embd" || slot.Stem == "output"; {
	case isTable && found && !slices.Equal(shape, embedding.Shape):
		return fault.Unsupported("it is now %v, and the GGUF's tokenizer goes with %v; "+
			"start from the original model", shape, embedding.Shape)
	case slot.Stem == "output" && arch.GGUFKeysOf(before.Header().Metadata).Architecture == "gemma2":
		return fault.Unsupported("llama.cpp always takes Gemma 2's embedding for its output head")
	}
	return nil
}
