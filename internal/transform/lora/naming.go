package lora

import (
	"maps"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/arch"
	"tensorfs/internal/fault"
)

// A naming is the model's tensors under the names that they have once one class has loaded them.
type naming struct {
	class     *arch.Class
	converter *arch.Converter
	sources   map[string][]origin // by loaded name
	names     []string            // the keys of sources, sorted
	stored    func(name string) (*tensor.Tensor, bool)
}

// An origin is a stored tensor that goes into a loaded one.
type origin struct {
	tensor *tensor.Tensor
	arch.Loaded
}

func (g *merger) storedNames() []string {
	all := make([]string, len(g.model.Header().Tensors))
	for i := range all {
		all[i] = g.model.Header().Tensors[i].Name
	}
	return all
}

func (g *merger) namingOf(class *arch.Class) *naming {
	if n := g.namings[class]; n != nil {
		return n
	}
	n := &naming{class: class, sources: map[string][]origin{}, stored: g.model.Find}
	n.converter = class.Converter(g.storedNames())
	for i := range g.model.Header().Tensors {
		t := &g.model.Header().Tensors[i]
		loaded := n.converter.Convert(t.Name)
		for _, name := range loaded.Names {
			n.sources[name] = append(n.sources[name], origin{tensor: t, Loaded: loaded})
		}
	}
	n.names = sortedKeys(n.sources)
	if g.namings == nil {
		g.namings = map[*arch.Class]*naming{}
	}
	g.namings[class] = n
	return n
}

// loadedName returns the key of sources that a name is, with or without the prefix of the model's body.
func (n *naming) loadedName(name string) (string, bool) {
	for _, variant := range n.class.Variants(name) {
		if n.sources[variant] != nil {
			return variant, true
		}
		// torch's MultiheadAttention has no module for its input projection.
		if fused := strings.TrimSuffix(variant, "weight") + "in_proj_weight"; n.sources[fused] != nil {
			return fused, true
		}
	}
	return name, false
}

// find returns the loaded name and the stored tensors for one of the adapter's names, or that name and nil. An adapter
// from an older transformers has the names that the base is stored under, or others that are renamed as those are.
func (n *naming) find(name string) (string, []origin) {
	if loaded, found := n.loadedName(name); found {
		return loaded, n.sources[loaded]
	}
	converted := n.converter.Convert(name)
	for _, variant := range n.class.Variants(name) {
		if t, found := n.stored(variant); found {
			return n.converter.Convert(variant).Names[0], []origin{{tensor: t}}
		}
	}
	loaded, found := n.loadedName(converted.Names[0])
	switch sources := n.sources[loaded]; {
	case !found:
	case converted.Form == arch.Renamed && converted.Deinterleave == nil:
		return loaded, sources
	case converted.Form == arch.Stacked && sources[0].Form == arch.Renamed && sources[0].Deinterleave == nil:
		converted.Form = oneOfStack
		return loaded, []origin{{tensor: sources[0].tensor, Loaded: converted}}
	}
	return name, nil
}

// oneOfStack is the form of one expert's matrix, which the adapter names apart and the base stores in a stack.
const oneOfStack arch.Form = "one of a stack"

// chooseNaming finds the class that the adapter was trained on. Its config does not always say, and it need not be
// the one that the base was saved from.
func (g *merger) chooseNaming(trained map[string]*change) (*naming, error) {
	var best *naming
	var bestTargets map[string]*tensor.Tensor
	for _, class := range g.classesToTry() {
		n := g.namingOf(class)
		targets := g.firstTargets(trained, n)
		isComplete := len(targets) == len(trained)
		switch {
		case isComplete && (class.Name == g.settings.class || class == g.architecture.Declared):
			return n, nil
		case best == nil || len(targets) > len(bestTargets):
			best, bestTargets = n, targets
		case isComplete && class.Name != "" && !maps.Equal(targets, bestTargets):
			return nil, fault.Unsupported("its names fit other tensors under %s than under %s, and nothing says which "+
				"it was trained on", best.class.Name, class.Name)
		}
		if len(bestTargets) == len(trained) && class.Name == "" {
			break
		}
	}
	return best, nil
}

// classesToTry ends with classes that have no name and rename nothing, for a model that transformers does not have.
func (g *merger) classesToTry() []*arch.Class {
	classes := slices.Clone(g.architecture.Classes)
	if i := slices.IndexFunc(classes, func(class *arch.Class) bool { return class.Name == g.settings.class }); i > 0 {
		classes[0], classes[i] = classes[i], classes[0]
	}
	prefixes := []string{"", "model", "transformer", g.config.String("model_type"), "bert", "roberta"}
	for _, prefix := range append(prefixes, trainerWrappers...) {
		classes = append(classes, &arch.Class{Prefix: prefix})
	}
	return classes
}

// firstTargets returns, for each change that a naming has a use for, the first stored tensor that it reaches.
func (g *merger) firstTargets(trained map[string]*change, n *naming) map[string]*tensor.Tensor {
	targets := map[string]*tensor.Tensor{}
	for name, c := range trained {
		target := name
		if parameters := g.targetedParameters(c, n); parameters != nil {
			target = c.module + "." + parameters[0]
		}
		if _, sources := n.find(target); sources != nil {
			targets[name] = sources[0].tensor
		} else if mayBeAdded(name, c) || isCommonHead(name) {
			targets[name] = nil // no base need store it
		}
	}
	return targets
}
