package lora

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
)

// A change is all that an adapter does to one tensor of the model, in the order of the fields.
type change struct {
	module string // its path as the adapter has it

	base      *tensor.Tensor // takes the place of the tensor, and of those that are tied to it
	saved     *tensor.Tensor // takes the place of this one alone
	tokens    *tensor.Tensor // take the place of rows
	rows      []int64
	a, b      *tensor.Tensor
	magnitude *tensor.Tensor
	bias      *tensor.Tensor // is added, at the scale of the module's factors

	isEmbedding bool
	from        []string // the names of the adapter's tensors
}

// In a training checkpoint, the adapter's own name follows the kind of tensor.
var (
	factorName    = lazy.Regexp(`^(.+)\.(lora_[AB])(?:\.([^.]+))?\.(weight|bias)$`)
	parameterName = lazy.Regexp(`^(.+)\.(lora_embedding_[AB]|lora_magnitude_vector|trainable_tokens_delta)(?:\.([^.]+))?(?:\.weight)?()$`)
	// wrappers are the modules that PEFT puts around the model's own.
	wrappers = []string{"base_layer", "original_module", "token_adapter"}
)

func isOfAdapter(t tensor.Tensor) bool {
	return strings.HasPrefix(t.Name, "base_model.model.") || strings.Contains(t.Name, ".lora_")
}

// A role is what an adapter's tensor is to the model's tensor module.parameter.
type role struct{ module, parameter, kind, adapter string }

func roleOf(name string) role {
	name = strings.TrimPrefix(name, "base_model.model.")
	for _, pattern := range []*regexp.Regexp{factorName(), parameterName()} {
		if found := pattern.FindStringSubmatch(name); found != nil {
			if found[3] == "weight" {
				found[3] = ""
			}
			return role{unwrapped(found[1]), cmp.Or(found[4], "weight"), found[2], found[3]}
		}
	}
	cut := strings.LastIndexByte(name, '.')
	return role{module: name[:max(cut, 0)], parameter: name[cut+1:]}
}

func unwrapped(module string) string {
	return strings.Join(slices.DeleteFunc(strings.Split(module, "."), func(part string) bool { return slices.Contains(wrappers, part) }), ".")
}

// changesOf sorts an adapter's tensors by the name that their target had in training. It also returns those that it has no use for.
func changesOf(tensors []tensor.Tensor, s *settings) (changes map[string]*change, unused []string, err error) {
	roles, adapter := make([]role, len(tensors)), ""
	for i := range tensors {
		if err := cmp.Or(values.Of(&tensors[i]).Err, values.CheckScan(values.Of(&tensors[i]))); err != nil {
			return nil, nil, blame(tensors[i].Name, err)
		}
		roles[i] = roleOf(tensors[i].Name)
		if other := roles[i].adapter; other != "" && adapter != "" && other != adapter {
			return nil, nil, fault.Unsupported("it holds the tensors of two adapters, %.60q and %.60q; save each with PEFT", adapter, other)
		}
		adapter = cmp.Or(adapter, roles[i].adapter)
	}
	changes = map[string]*change{}
	for i, r := range roles {
		isCopy := false
		if r.kind == "" {
			r.kind, r.module, isCopy = replacementKind(r.module, cmp.Or(adapter, "default"), s)
		}
		name := strings.TrimPrefix(r.module+"."+r.parameter, ".")
		c := cmp.Or(changes[name], &change{module: r.module})
		if place := c.placeOf(r, s); place == nil || *place != nil && !isCopy {
			unused = append(unused, tensors[i].Name)
		} else {
			*place, c.from, changes[name] = &tensors[i], append(c.from, tensors[i].Name), c
		}
	}
	return changes, unused, nil
}

// replacementKind tells a module's trained copy from the module itself. PEFT may save a copy under two names.
func replacementKind(path, adapter string, s *settings) (kind, module string, isCopy bool) {
	module = unwrapped(path)
	if outer, inner, isMarked := strings.Cut(module+".", ".modules_to_save."); isMarked {
		return "saved", strings.TrimSuffix(outer+"."+strings.TrimPrefix(inner, adapter+"."), "."), true
	} else if module == path && s.saves(module) {
		return "saved", module, true
	}
	return "base", module, false
}

// placeOf returns nil for a tensor that the settings do not provide for.
func (c *change) placeOf(r role, s *settings) **tensor.Tensor {
	switch {
	case r.kind == "base":
		return &c.base
	case r.kind == "saved":
		return &c.saved
	case r.kind == "trainable_tokens_delta":
		c.rows = s.tokensIn(c.module)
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

// checkWhole fails unless the factors come with all that the settings promise. PEFT would make up the rest.
func checkWhole(c *change, bias *change, s *settings) error {
	var lacks string
	switch {
	case c.a == nil && c.b == nil && c.magnitude == nil:
	case c.a == nil:
		lacks = "lora_A"
	case c.b == nil:
		lacks = "lora_B"
	case s.isDoRA && c.magnitude == nil:
		lacks = "lora_magnitude_vector"
	case s.hasBias && (bias == nil || bias.bias == nil):
		lacks = "lora_B.bias"
	}
	if lacks != "" {
		return fault.Misuse("%.200q is left unused: its module has no %s", c.from[0], lacks)
	}
	return nil
}
