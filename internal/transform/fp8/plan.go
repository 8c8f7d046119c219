package fp8

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/arch"
	"tensorfs/internal/array/quantize"
	"tensorfs/internal/lazy"
	"tensorfs/internal/model"
	"tensorfs/internal/model/config"
)

// A plan says which tensors are quantised, and which modules the config excludes.
type plan struct {
	architecture *arch.Architecture
	converter    *arch.Converter // nil if transformers does not have the model
	isComposite  bool

	quantized map[string]bool // by tensor
	excluded  map[string]bool // by module
	// misfits are kept for their shapes, and unloadable weights for what loaders would do with them.
	misfits, unloadable []string
}

func newPlan(m *model.Model, architecture *arch.Architecture, settings *config.Object) *plan {
	p := &plan{
		architecture: architecture,
		isComposite:  settings.Has("vision_config") || settings.Has("audio_config") || settings.Has("thinker_config"),
		quantized:    map[string]bool{},
		excluded:     map[string]bool{"lm_head": true},
	}
	tensors := m.Header().Tensors
	if len(architecture.Classes) > 0 {
		stored := make([]string, len(tensors))
		for i := range tensors {
			stored[i] = tensors[i].Name
		}
		p.converter = architecture.Classes[0].Converter(stored)
	}
	p.excludeTies()
	keptGroups := map[string]bool{}
	for i := range tensors {
		switch t := &tensors[i]; {
		case p.canQuantize(t):
			p.quantized[t.Name] = true
		case isMatrix(t) || p.holdsExperts(t):
			p.exclude(t.Name)
			keptGroups[arch.FusedGroup(moduleOf(t.Name))] = true
		}
	}
	for name := range p.quantized {
		if keptGroups[arch.FusedGroup(moduleOf(name))] {
			p.exclude(name)
		}
	}
	p.excludeLookalikes()
	return p
}

func isMatrix(t *tensor.Tensor) bool {
	return len(t.Shape) == 2 && strings.HasSuffix(t.Name, ".weight")
}

// holdsExperts reports whether a tensor is, or is loaded into, the matrices of a layer's experts.
func (p *plan) holdsExperts(t *tensor.Tensor) bool {
	return len(t.Shape) >= 2 && !strings.HasSuffix(t.Name, "bias") &&
		strings.Contains(p.load(t.Name).Names[0], "experts.")
}

// moduleOf returns the path of the module that holds a tensor.
func moduleOf(name string) string { return name[:max(strings.LastIndexByte(name, '.'), 0)] }

// tower matches the parts of a multimodal model besides its text model. vLLM builds many of them unquantised.
var tower = lazy.Regexp(`vision|visual|image|video|audio|speech|projector|connector|qformer|perceiver|token2wav`)

// canQuantize judges one tensor by itself, and records why a linear layer or a stack of experts fails.
func (p *plan) canQuantize(t *tensor.Tensor) bool {
	if !isMatrix(t) && p.holdsExperts(t) {
		p.unloadable = append(p.unloadable, t.Name)
		return false
	}
	module := moduleOf(t.Name)
	if !isMatrix(t) || !isDenseFloat(t) || p.isComposite && tower().MatchString(module) {
		return false
	}
	loaded := p.load(t.Name)
	linearity := max(p.architecture.Linearity(module), p.architecture.Linearity(moduleOf(loaded.Names[0])))
	isNarrow := min(t.Shape[0], t.Shape[1]) < quantize.FP8Block
	switch {
	case linearity == arch.NotLinear, linearity == arch.SomeProjection && isNarrow:
		return false
	case !p.keepsBlocks(t.Name, loaded):
		p.unloadable = append(p.unloadable, t.Name)
		return false
	case !fitsBlocks(t.Shape[0]) || !fitsBlocks(t.Shape[1]):
		p.misfits = append(p.misfits, t.Name)
		return false
	}
	return true
}

// fitsBlocks reports whether an axis is whole blocks, or lies within one. For any other length, transformers without
// a GPU divides the axis evenly among its scales, and so fails or gives wrong weights. On a GPU, the kernels need
// a layer's input in whole blocks.
func fitsBlocks(length int64) bool {
	return length > 0 && (length%quantize.FP8Block == 0 || length < quantize.FP8Block)
}

func (p *plan) load(name string) arch.Loaded {
	if p.converter == nil {
		return arch.Loaded{Names: []string{name}}
	}
	return p.converter.Convert(name)
}

// keepsBlocks reports whether a matrix reaches its module with its blocks as they are stored, and under one name.
func (p *plan) keepsBlocks(name string, loaded arch.Loaded) bool {
	if isRenamedTwice(name, loaded.Names[0]) {
		return false
	}
	for _, class := range p.architecture.Classes {
		if _, isTied := class.TiedTo(loaded.Names[0]); isTied {
			return false
		}
	}
	if loaded.Form == arch.Stacked {
		// Only a module of this name is swapped for one that takes scales.
		return strings.HasSuffix(moduleOf(loaded.Names[0]), ".experts") && loaded.Deinterleave == nil
	}
	_, isExpert := arch.SplitExpertName(name)
	isLoadedAsStack := isExpert && p.architecture.ExpertStack("experts") != nil
	return loaded.Form == arch.Renamed && loaded.Deinterleave == nil && !isLoadedAsStack
}

// isRenamedTwice reports whether a stored name was a loaded one already, and a rule has spoiled it by repeating one of
// its parts or dots. transformers then falls back on the stored name, but only for a tensor that needs no scales.
func isRenamedTwice(stored, loaded string) bool {
	parts := strings.Split(loaded, ".")
	for i, part := range parts[1:] {
		if part == "" || part == parts[i] && !strings.Contains(stored, part+"."+part) {
			return true
		}
	}
	return false
}

// exclude keeps a tensor as it is. vLLM goes by the stored name of its module, and transformers by the loaded one.
func (p *plan) exclude(name string) {
	delete(p.quantized, name)
	loaded := p.load(name).Names
	if isRenamedTwice(name, loaded[0]) {
		// transformers would spoil the exclusion too, but it takes patterns, and its rules do not match this one.
		p.excluded[strings.ReplaceAll(moduleOf(name), ".", "[.]")] = true
		loaded = nil
	}
	for _, each := range append([]string{name}, loaded...) {
		p.excluded[moduleOf(each)] = true
		if parent, _, isExpert := strings.Cut(each, ".experts."); isExpert {
			p.excluded[parent+".experts"] = true
		}
	}
}

// excludeTies excludes the head and the other modules that a checkpoint need not store, since they are tied.
func (p *plan) excludeTies() {
	for _, class := range p.architecture.Classes {
		for _, name := range append(slices.Concat(class.Ties...), class.Head) {
			if strings.HasSuffix(name, ".weight") {
				p.excluded[moduleOf(name)] = true
			}
		}
		if class == p.architecture.Declared {
			return
		}
	}
}

// excludeLookalikes keeps the modules that transformers would take for excluded. It matches an exclusion with the end
// of a path, and with each of the path's parents.
func (p *plan) excludeLookalikes() {
	for count := -1; count != len(p.quantized); {
		count = len(p.quantized)
		for name := range p.quantized {
			if p.looksExcluded(moduleOf(name)) || p.looksExcluded(moduleOf(p.load(name).Names[0])) {
				p.exclude(name)
			}
		}
	}
}

func (p *plan) looksExcluded(module string) bool {
	for i := range len(module) {
		if p.excluded[module[i:]] || module[i] == '.' && p.excluded[module[:i]] {
			return true
		}
	}
	return false
}

func (p *plan) exclusions() []string { return slices.Sorted(maps.Keys(p.excluded)) }

// whyNothing explains a plan that quantises no tensor.
func (p *plan) whyNothing() string {
	switch {
	case p.misfits != nil:
		return fmt.Sprintf("loaders need layers that divide into blocks of 128 by 128, and these do not: %s; "+
			"for llama.cpp, --quantize q8_0 takes any width", example(p.misfits))
	case p.architecture.HasConv1D():
		return "its layers are Conv1D, which loaders cannot take as FP8"
	}
	return "it has no matrix that is known to be a linear layer which loaders take as FP8"
}

// example names the first of some tensors, and counts the rest.
func example(names []string) string {
	if len(names) == 1 {
		return fmt.Sprintf("%.200q", names[0])
	}
	return fmt.Sprintf("%.200q and %d more", names[0], len(names)-1)
}
