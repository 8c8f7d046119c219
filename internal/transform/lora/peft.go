package lora

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
	"tensorfs/internal/model/load"
	"tensorfs/internal/names"
)

const (
	peftPrefix       = "base_model.model."
	trainablesPrefix = load.NonLoRATrainables + "/"
)

var (
	// In a training checkpoint, the adapter's own name follows the kind of tensor.
	factorName    = lazy.Regexp(`^(.+)\.(lora_[AB])(?:\.([^.]+))?\.(weight|bias)$`)
	parameterName = lazy.Regexp(
		`^(.+)\.(lora_embedding_[AB]|lora_magnitude_vector|trainable_tokens_delta)(?:\.([^.]+))?(?:\.weight)?()$`)
	isFactor = lazy.Matcher(`[._]lora[._](A|B|embedding_|down|up|linear_layer)`)

	// peftWrappers are the modules that PEFT puts around the model's own.
	peftWrappers = []string{"base_layer", "original_module", "token_adapter"}
	// trainerWrappers are those of torch.compile, FSDP, activation checkpointing and DistributedDataParallel.
	trainerWrappers = []string{"_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module", "module"}
	// outerPrefix matches PEFT's prefix, with what accelerate and TRL put in front of it.
	outerPrefix = lazy.Regexp(`^((model|pretrained_model|module)\.)*base_model\.model\.`)
)

func isOfAdapter(t tensor.Tensor) bool {
	return strings.HasPrefix(t.Name, peftPrefix) || strings.Contains(t.Name, ".lora_")
}

// findPEFTChanges sets g.changes, and fails unless each of the adapter's tensors has a use.
func (g *merger) findPEFTChanges(ctx context.Context) (err error) {
	if g.settings, err = readSettings(ctx, g.adapter); err != nil {
		return err
	}
	if components := g.model.Components(); components != nil {
		return fault.Misuse("PEFT's adapter is for one model, and %s is a pipeline; give the folder of a component: %s",
			g.model.Source(), names.Some(components))
	}
	if !slices.ContainsFunc(g.adapter.Header().Tensors, isOfAdapter) {
		return fault.Unsupported("it holds no adapter's tensors; " +
			"if its folder holds a whole model too, give the adapter's own file")
	}
	trained, err := changesOf(g.adapter.Header().Tensors, g.settings, g.wrappersToDrop())
	if err != nil {
		return err
	}
	n, err := g.chooseNaming(trained)
	if err != nil {
		return err
	}
	g.tables = g.findTables(trained, n)
	if err := g.checkSavedModules(trained, n); err != nil {
		return err
	}
	g.dropUncalled(trained)
	if err := g.distribute(trained, n); err != nil {
		return err
	}
	if err := g.followTies(ctx); err != nil {
		return err
	}
	return g.checkUsed()
}

// wrappersToDrop returns the trainers' wrappers, but for one that is part of the model's own names.
func (g *merger) wrappersToDrop() []string {
	return slices.DeleteFunc(slices.Clone(trainerWrappers), func(wrapper string) bool {
		return slices.ContainsFunc(g.model.Header().Tensors, func(t tensor.Tensor) bool {
			return strings.Contains(t.Name, "."+wrapper+".")
		})
	})
}

func withoutParts(path string, parts []string) string {
	kept := slices.DeleteFunc(strings.Split(path, "."), func(part string) bool { return slices.Contains(parts, part) })
	return strings.Join(kept, ".")
}

// A role is what an adapter's tensor is to the model's tensor module.parameter.
type role struct {
	module, parameter string
	kind              string // PEFT's word for it, or "base" or "saved" for a replacement
	adapter           string // the adapter's own name, if the tensor's has it
	// nesting counts the wrappers around this one, where target_parameters has several on one module.
	nesting int
	// overrides says that the tensor may be stored twice, and that this one counts.
	overrides bool
}

func roleOf(name string, wrappers []string) role {
	name = withoutParts(strings.TrimPrefix(name, trainablesPrefix), wrappers)
	name = name[len(outerPrefix().FindString(name)):]
	for _, pattern := range []*regexp.Regexp{factorName(), parameterName()} {
		found := pattern.FindStringSubmatch(name)
		if found == nil {
			continue
		}
		r := role{module: withoutParts(found[1], peftWrappers), kind: found[2], parameter: cmp.Or(found[4], "weight")}
		if found[3] != "weight" {
			r.adapter = found[3]
		}
		for path := found[1]; strings.HasSuffix(path, nestedWrapper); path = strings.TrimSuffix(path, nestedWrapper) {
			r.nesting++
		}
		return r
	}
	module, parameter := cutParameter(name)
	return role{module: module, parameter: parameter}
}

const nestedWrapper = ".base_layer"

// cutParameter cuts a tensor's name at its last dot.
func cutParameter(name string) (module, parameter string) {
	dot := strings.LastIndexByte(name, '.')
	return name[:max(dot, 0)], name[dot+1:]
}

// asReplacement tells a module's trained copy from the module itself. PEFT may save a copy under two names.
func (r role) asReplacement(adapter string, s *settings) role {
	module := withoutParts(r.module, peftWrappers)
	outer, inner, isMarked := strings.Cut(module+".", ".modules_to_save.")
	switch {
	case isMarked:
		module = strings.TrimSuffix(outer+"."+strings.TrimPrefix(inner, adapter+"."), ".")
		return role{module: module, parameter: r.parameter, kind: "saved", overrides: true}
	case module == r.module && s.saves(module):
		return role{module: module, parameter: r.parameter, kind: "saved", overrides: true}
	}
	return role{module: module, parameter: r.parameter, kind: "base"}
}

// changesOf groups an adapter's tensors by the name that their target had in training. Under target_parameters, that
// name is the module's with one ".base_layer" for each level of nesting, and then ".weight".
func changesOf(tensors []tensor.Tensor, s *settings, wrappers []string) (map[string]*change, error) {
	roles := make([]role, len(tensors))
	adapter := ""
	for i := range tensors {
		roles[i] = roleOf(tensors[i].Name, wrappers)
		if other := roles[i].adapter; other != "" && adapter != "" && other != adapter {
			return nil, fault.Unsupported("it holds the tensors of two adapters, %.60q and %.60q; save each with PEFT",
				adapter, other)
		}
		adapter = cmp.Or(adapter, roles[i].adapter)
	}
	changes := map[string]*change{}
	var unused []string
	for i, r := range roles {
		t := &tensors[i]
		if r.kind == "" {
			r = r.asReplacement(cmp.Or(adapter, "default"), s)
		}
		path := r.module
		if s.targetParameters != nil {
			path += strings.Repeat(nestedWrapper, r.nesting)
		}
		name := strings.TrimPrefix(path+"."+r.parameter, ".")
		c := cmp.Or(changes[name], &change{module: r.module})
		field := c.fieldFor(r, s)
		// LLaVA loads the adapter after its other trained weights.
		switch isTaken := field != nil && *field != nil; {
		case isTaken && isTrainable(t) && !isTrainable(*field):
		case field == nil, isTaken && !r.overrides && isTrainable(t) == isTrainable(*field):
			unused = append(unused, t.Name)
		default:
			*field = t
			c.from = append(c.from, t.Name)
			changes[name] = c
		}
	}
	if len(unused) > 0 {
		return nil, fault.Misuse("%s has no place for these, which are left unused: %s",
			settingsName, quoteFirst(unused))
	}
	for _, name := range sortedKeys(changes) {
		if err := checkComplete(changes[name], changes, s); err != nil {
			return nil, err
		}
	}
	return changes, nil
}

func isTrainable(t *tensor.Tensor) bool { return strings.HasPrefix(t.Name, trainablesPrefix) }

// fieldFor returns the field that takes a tensor of this role, or nil if the settings do not provide for one.
func (c *change) fieldFor(r role, s *settings) **tensor.Tensor {
	switch {
	case r.kind == "base":
		return &c.base
	case r.kind == "saved":
		return &c.saved
	case r.kind == "trainable_tokens_delta":
		c.tokenRows = s.tokensIn(c.module)
		return &c.tokens
	case r.kind == "lora_magnitude_vector" && s.isDoRA:
		return &c.magnitude
	case r.kind == "lora_B" && r.parameter == "bias" && s.hasBias:
		return &c.bias
	case r.kind == "lora_magnitude_vector" || r.parameter == "bias":
		return nil
	}
	c.isEmbedding = strings.HasPrefix(r.kind, "lora_embedding")
	if strings.HasSuffix(r.kind, "A") {
		return &c.a
	}
	return &c.b
}

// checkComplete fails unless the factors come with all that the settings promise. PEFT would make up the rest.
func checkComplete(c *change, all map[string]*change, s *settings) error {
	weight, bias := all[c.module+".weight"], all[c.module+".bias"]
	var lacks string
	switch {
	case c.bias != nil && (weight == nil || weight.a == nil):
		lacks = "lora_A"
	case c.a == nil && c.b == nil && c.magnitude == nil:
		return nil
	case c.a == nil:
		lacks = "lora_A"
	case c.b == nil:
		lacks = "lora_B"
	case s.isDoRA && c.magnitude == nil:
		lacks = "lora_magnitude_vector"
	case s.hasBias && (bias == nil || bias.bias == nil):
		lacks = "lora_B.bias"
	default:
		return c.checkFactors()
	}
	return fault.Misuse("%.200q is left unused: its module has no %s", c.from[0], lacks)
}
