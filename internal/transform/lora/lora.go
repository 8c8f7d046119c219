// Package lora merges LoRA adapters into a model, so that the result computes what the adapter's own library computes
// with the two.
//
// An adapter is first read as changes to the tensors that it was trained on: peft.go and settings.go read PEFT's, and
// image.go and sections.go read kohya's and diffusers'. Those tensors are not always the stored ones. naming.go finds
// where each is stored, and distribute.go, experts.go and roworder.go cut the changes to fit. tables.go, ties.go,
// shared.go and vocabulary.go follow tied and resized weights. Last, apply.go makes each result, with layout.go and
// the lazy arrays of arithmetic.go.
package lora

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/arch"
	"tensorfs/internal/model"
	"tensorfs/internal/model/companion"
	"tensorfs/internal/model/config"
	"tensorfs/internal/names"
	"tensorfs/internal/source"
	"tensorfs/internal/transform"
)

// Options are what the other flags mean to a merge.
type Options struct {
	Scales         []float64 // one for each adapter
	KeepsTokenizer bool      // the user has chosen one
	ChangesNames   bool      // tensors were dropped or renamed before the merge
}

// Merge merges each adapter into the result of those before it. m must be dequantised.
func Merge(ctx context.Context, m *model.Model, adapters []*model.Model, options Options) (*model.Model, error) {
	merged := map[string]bool{}
	wasQuantised := false
	for _, stored := range m.Facts().From {
		wasQuantised = wasQuantised || len(stored) > 1 // codes and their scales
	}
	for i, adapter := range adapters {
		g := &merger{
			Edit: transform.NewEdit(m), Options: options,
			model: m, adapter: adapter, strength: options.Scales[i], merged: merged,
			wasQuantised: wasQuantised,
			changes:      map[string]*change{}, rowOrders: map[string]rowOrder{},
		}
		var err error
		if m, err = g.merge(ctx); err != nil {
			return nil, fmt.Errorf("cannot merge %s: %w", adapter.Source(), err)
		}
	}
	return m, nil
}

// A merger merges one adapter.
type merger struct {
	*transform.Edit
	Options
	model, adapter *model.Model
	strength       float64         // of --lora-scale
	merged         map[string]bool // the tensors that adapters have changed so far
	wasQuantised   bool            // the base, as it is stored

	config       *config.Object // the model's, or nil
	architecture *arch.Architecture
	settings     *settings
	tables       tables
	changes      map[string]*change  // by the name of the model's tensor; nil once it is applied
	rowOrders    map[string]rowOrder // by that name too
	// untied has, for each name that gets a tensor of its own, the stored tensor that it was tied to.
	untied          map[string]*tensor.Tensor
	namings         map[*arch.Class]*naming // a cache
	layouts         map[string]layout       // by module
	isConfigChanged bool
}

func inTensor(name string, err error) error { return fmt.Errorf("tensor %.200q: %w", name, err) }

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

func (g *merger) merge(ctx context.Context) (*model.Model, error) {
	g.config, _ = config.Read(ctx, g.model, config.Name) // a GGUF may have none that fits, and the view then says why
	g.architecture = arch.Of(g.config)
	if err := checkTensors(g.adapter.Header().Tensors); err != nil {
		return nil, err
	}
	isForImages := isImageAdapter(g.adapter)
	findChanges := g.findPEFTChanges
	if isForImages {
		findChanges = g.findImageChanges
	}
	if err := findChanges(ctx); err != nil {
		return nil, err
	}
	g.namings = nil // they are as large as the model's table of tensors
	for i := range g.model.Header().Tensors {
		if t := &g.model.Header().Tensors[i]; g.changes[t.Name] == nil {
			g.Keep(t)
		}
	}
	g.layouts = g.findLayouts()
	g.addNotes()
	for _, name := range sortedKeys(g.changes) {
		if err := g.apply(name, g.changes[name]); err != nil {
			return nil, inTensor(name, err)
		}
		g.changes[name] = nil // frees its memory for the results that follow
	}
	isResized, err := g.resize()
	if err != nil {
		return nil, err
	}
	if !isForImages {
		g.putSideFiles(isResized)
	}
	return g.Model()
}

// target returns the model's tensor that a change starts from, or nil if the change adds one.
func (g *merger) target(name string) *tensor.Tensor {
	if t, found := g.model.Find(name); found {
		return t
	}
	return g.untied[name]
}

// addNotes says where the result may not be what the flags suggest.
func (g *merger) addNotes() {
	var unscaled, overwritten, normalised, heads, added []string
	for _, name := range sortedKeys(g.changes) {
		c, t := g.changes[name], g.target(name)
		replaces := c.has(func(c *change) bool { return c.replacement() != nil })
		isDoRA := c.has(func(c *change) bool { return c.magnitude != nil })
		addIf := func(condition bool, list *[]string) {
			if condition {
				*list = append(*list, name)
			}
		}
		addIf(g.strength != 1 && (replaces || isDoRA || c.tokens != nil), &unscaled)
		addIf(g.merged[name] && replaces, &overwritten)
		addIf(g.merged[name] && !replaces && isDoRA, &normalised)
		if replacement := c.replacement(); replacement != nil {
			addIf(isTaskHead(name) && (t == nil || !slices.Equal(t.Shape, replacement.Shape)), &heads)
			addIf(!isTaskHead(name) && t == nil, &added)
		}
		g.merged[name] = g.merged[name] || len(c.from) > 0
	}
	g.note(unscaled,
		"as in PEFT, --lora-scale leaves DoRA's magnitudes, trained tokens and replaced tensors at full strength")
	g.note(overwritten, "it replaces tensors, and with them what an earlier adapter did there")
	g.note(normalised, "DoRA sets the lengths of what an earlier adapter has changed, so their order matters")
	g.note(heads,
		"it brings a head that config.json does not describe, so give the loader that task's class and num_labels")
	g.note(added, "it brings modules that the base lacks, so give the config.json from its training with --config")
}

// note says something about these names, if there are any.
func (g *merger) note(list []string, text string) {
	quoted := make([]string, len(list))
	for i, name := range list {
		quoted[i] = fmt.Sprintf("%.200q", name)
	}
	if len(list) > 0 {
		g.Notes.Addf("%s: %s: %s", g.adapter.Source(), text, names.Some(quoted))
	}
}

func (g *merger) putSideFiles(isResized bool) {
	g.Put = companion.WithoutAdapter()
	if g.isConfigChanged {
		g.Put = append(g.Put, g.config.File(config.Name))
	}
	var tokenizer []model.SideFile
	if !g.KeepsTokenizer {
		var hasVocabulary bool
		tokenizer, hasVocabulary = companion.Tokenizer(g.adapter)
		if isResized && !hasVocabulary {
			g.Notes.Addf("%s resizes the vocabulary, but has no tokenizer; "+
				"give the one from its training with --config", g.adapter.Source())
		}
	}
	g.Put = append(g.Put, tokenizer...)
	settingsFile, _ := g.adapter.SideFile(settingsName)
	for _, file := range append(tokenizer, settingsFile) {
		if stored, isStored := file.File.(source.File); isStored {
			g.Files = append(g.Files, stored)
		}
	}
}

// quoteFirst lists the first names of a list, and counts the rest.
func quoteFirst(all []string) string {
	const shown = 2
	if len(all) > shown {
		return fmt.Sprintf("%s and %d more", names.Quoted(all[:shown], ", "), len(all)-shown)
	}
	return names.Quoted(all, ", ")
}
