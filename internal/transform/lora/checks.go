package lora

import (
	"slices"
	"strings"

	"tensorfs/internal/arch"
	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
	"tensorfs/internal/transform"
)

var (
	// isTaskHead matches what a class for classifying or answering adds to a base, which need not hold it.
	isTaskHead = lazy.Matcher(`^(\w*classifier|classification_head|\w*score|qa_outputs|(\w+\.)?pooler)\.`)
	// isLLaVAModule matches what LLaVA adds to a language model.
	isLLaVAModule = lazy.Matcher(`^(model|transformer)\.(mm_projector\.|vision_resampler\.|image_newline$)`)
)

// mayBeAdded reports whether a change brings a tensor that its base need not have.
func mayBeAdded(name string, c *change) bool {
	if c.replacement() != nil && isTrainable(c.replacement()) && isLLaVAModule(name) {
		return true
	}
	return c.saved != nil && isTaskHead(name)
}

// checkUsed fails for a change to a tensor that the model lacks.
func (g *merger) checkUsed() error {
	isRawGGUF := g.model.IsGGUF() && !g.model.HasHFNames()
	var unused, missing []string
	for _, name := range sortedKeys(g.changes) {
		c, t := g.changes[name], g.target(name)
		switch {
		case t == nil && !mayBeAdded(name, c):
			unused = append(unused, c.from...)
			missing = append(missing, name)
		case t != nil && isRawGGUF && c.a != nil && !strings.HasPrefix(name, "blk."):
			if strings.HasPrefix(transform.Stored(g.model, t)[0], "blk.") {
				return fault.Misuse("a GGUF may store the rows of %.200q in another order; "+
					"leave --rename out, or give --hf-names in its place", name)
			}
		}
	}
	if len(unused) == 0 {
		return nil
	}
	var hint string
	switch modelType := g.config.String("model_type"); {
	case isRawGGUF:
		hint = "a GGUF takes its original's names for an adapter only without --rename"
	case g.ChangesNames:
		hint = "--only, --drop and --rename come before --lora"
	case g.config == nil:
		hint = "without a config.json, the names that its loader changes are not known"
	case g.architecture.Family == nil && modelType != "":
		hint = "its model_type is not known, so if its loader changes names, do the same with --rename"
	default:
		hint = "also under the names that transformers gives its tensors"
	}
	return fault.Misuse("%s lacks %.200q (%s), so these are left unused: %s",
		g.model.Source(), missing[0], hint, quoteFirst(unused))
}

// checkSavedModules fails if the adapter lacks a module of the base that modules_to_save names. That module was
// trained, so the base's would be stale.
//
// The adapter's class may lack some of the base's modules, as a text model lacks the vision tower. So once the adapter
// has any tensor for a key, only the other layers and parameters of what it has are asked for.
func (g *merger) checkSavedModules(trained map[string]*change, n *naming) error {
	if g.settings.savedModules == nil {
		return nil
	}
	replaced := map[string]bool{}
	moduleKinds := map[string]bool{} // the modules with a replaced tensor, without their layers' numbers
	for name, c := range trained {
		if c.replacement() != nil {
			loaded, _ := n.find(name)
			replaced[loaded] = true
			moduleKinds[moduleKind(loaded)] = true
		}
	}
	for _, key := range g.settings.savedModules {
		isSaved := func(name string) bool {
			module, _ := cutParameter(name)
			return isInModule(module, key)
		}
		hasAny := slices.ContainsFunc(sortedKeys(replaced), isSaved)
		for _, name := range g.trainableNames(n) {
			isTiedCopy := g.settings.ensuresTying && g.tables.isHead(name)
			if isSaved(name) && !replaced[name] && !isTiedCopy && (!hasAny || moduleKinds[moduleKind(name)]) {
				return fault.Misuse("modules_to_save names %.100q, but the adapter does not hold %.200q, so what was "+
					"trained there is missing; if nothing was, take that key out of %s", key, name, settingsName)
			}
		}
	}
	return nil
}

func moduleKind(name string) string {
	module, _ := cutParameter(name)
	kind, _ := arch.WithoutNumbers(module)
	return kind
}

// trainableNames returns the loaded names of the weights and biases of the class that the adapter was trained on.
func (g *merger) trainableNames(n *naming) (all []string) {
	isHeadless := g.settings.isHeadless()
	for _, name := range n.names {
		shape := n.sources[name][0].tensor.Shape
		isParameter := strings.HasSuffix(name, ".weight") || strings.HasSuffix(name, ".bias") && len(shape) == 1
		isOfOtherHead := isHeadless && (g.tables.isHead(name) || isHeadBias(name))
		if isParameter && !isOfOtherHead {
			all = append(all, name)
		}
	}
	if head := g.tables.head; head != "" && g.target(head) == nil && !isHeadless && g.mayBeTied() && g.hasHead() {
		all = append(all, head)
	}
	return all
}

// dropUncalled leaves out the factors of modules whose weight the model reads without calling the module. PEFT
// computes without those.
func (g *merger) dropUncalled(trained map[string]*change) {
	if g.wasQuantised && g.architecture.CallsIfQuantised() {
		return
	}
	var dropped []string
	for _, name := range sortedKeys(trained) {
		c := trained[name]
		// PEFT's own wrapper of a MultiheadAttention does apply the factors of its out_proj.
		parent, _ := cutParameter(c.module)
		isWrapped := trained[parent+".weight"] != nil
		if (c.a != nil || c.bias != nil) && !isWrapped && g.architecture.IsUncalled(c.module) {
			if c.a != nil {
				dropped = append(dropped, c.module)
			}
			trained[name] = &change{module: c.module, from: c.from, base: c.base, saved: c.saved}
		}
	}
	g.note(dropped, "as in PEFT's forward pass, the factors of modules that the model never calls have no effect")
}
