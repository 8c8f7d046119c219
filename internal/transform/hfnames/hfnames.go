// Package hfnames undoes llama.cpp's converter: it gives a GGUF's tensors the names, shapes, row order
// and values of the Hugging Face original, and the loader's folder a config.json that goes with them.
//
// An architecture is an [arch.GGUFFamily] for its tensors and its plain settings, and a row in [settingsByModelType]
// for the rest of its config.
// A tensor that the family does not know refuses the model. A setting that cannot be recovered fails only config.json.
package hfnames

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/arch"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/transform"
	"tensorfs/internal/transform/quant"
)

// Restore is the transform of --hf-names. It leaves a model of another format as it is.
func Restore(ctx context.Context, m *model.Model) (*model.Model, error) {
	if !m.IsGGUF() {
		return m, nil
	}
	restored, err := restore(ctx, m, "--hf-names")
	if err != nil {
		return nil, err
	}
	var notes model.Notes
	isRopeTable := func(t *tensor.Tensor) bool { return ropeTables[t.Name] != "" }
	leftOut := slices.Clone(restored.Facts().GGUF.Restoration.LeftOut)
	if count := len(slices.DeleteFunc(leftOut, isRopeTable)); count > 0 {
		part := "the layers for multi-token prediction"
		if arch.GGUFKeysOf(m.Header().Metadata).Architecture == "gemma3" {
			part = "the vision tower"
		}
		notes.Addf("--hf-names gives the text model, and leaves out the %d tensors of %s", count, part)
	}
	return restored.Derive(model.Change{Notes: notes}), nil
}

// ForMerging is [Restore] for a GGUF that gets its own names back once an adapter has been merged.
func ForMerging(ctx context.Context, m *model.Model) (*model.Model, error) {
	return restore(ctx, m, "--lora")
}

// restore names flag in its errors.
func restore(ctx context.Context, m *model.Model, flag string) (*model.Model, error) {
	m, err := quant.ApplyFactors(m, flag)
	if err != nil {
		return nil, err
	}
	g, err := recognise(m)
	if err == nil {
		g.Model, err = g.splitJoined()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %s: %w", m.Source(), flag, err)
	}
	restoration := &model.Restoration{Before: g.Model}
	e := transform.NewEdit(g.Model)
	e.Facts.GGUF = new(*m.Facts().GGUF)
	e.Facts.GGUF.Restoration = restoration
	restoration.LeftOut, err = g.restoreTensors(e)
	if err != nil {
		return nil, fmt.Errorf("%s: %s: %w", m.Source(), flag, err)
	}
	restoration.After, err = e.Model()
	if err != nil {
		return nil, err
	}
	file := g.configFile(ctx, restoration.After)
	return restoration.After.Derive(model.Change{Put: []model.SideFile{file}}), ctx.Err()
}

// A gguf is a model of a known architecture.
type gguf struct {
	*model.Model
	family *arch.GGUFFamily
}

func recognise(m *model.Model) (*gguf, error) {
	metadata := m.Header().Metadata
	name, _ := metadata["general.architecture"].(string)
	kind, _ := metadata["general.type"].(string)
	switch {
	case kind == "adapter" || metadata["adapter.type"] != nil:
		return nil, fault.Unsupported("it is a LoRA adapter, not a model")
	case kind == "mmproj" || name == "clip":
		return nil, fault.Unsupported("it is an mmproj file, whose architecture %.80q holds no language model", name)
	case kind != "" && kind != "model":
		return nil, fault.Unsupported("its general.type is %.80q, not a model", kind)
	case name == "":
		return nil, fault.Unsupported("its metadata has no general.architecture")
	}
	keys := newKeys(metadata, name)
	family := arch.GGUFByName(name, keys.integer("expert_count", 0) > 0)
	if family == nil {
		known := strings.Join(arch.GGUFNames(), ", ")
		return nil, fault.Unsupported("the architecture %.80q is not known; these are: %s", name, known)
	}
	return &gguf{Model: m, family: family}, keys.err
}
