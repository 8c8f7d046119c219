package lora

import (
	"path"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
	"tensorfs/internal/names"
)

// anyDenoiser stands for a pipeline's "unet" or "transformer", which kohya and ComfyUI do not tell apart.
const anyDenoiser = "diffusion_model"

// secondDenoiser has the same names as "transformer". Wan 2.2 uses it for the steps with little noise.
const secondDenoiser = "transformer_2"

// kohyaPrefixes give the component for the start of a name.
var kohyaPrefixes = map[string]string{
	"lora_unet_":        anyDenoiser,
	"lora_transformer_": anyDenoiser,
	"lora_te_":          "text_encoder",
	"lora_te1_":         "text_encoder",
	"lora_te2_":         "text_encoder_2",
	"lora_te3_":         "text_encoder_3",
}

var (
	dottedComponent = lazy.Regexp(
		`^(?:model\.)?(diffusion_model|unet|transformer(?:_2)?|text_encoder(?:_[23])?)\.(.+)$`)
	// oldProjection matches the ends of the names that diffusers' attention processors gave their projections.
	oldProjection = lazy.Regexp(`\.(processor|self_attn)\.to_(q|k|v|out)$`)
)

// cutComponent cuts the name of an adapter's module into a component and the path within it.
func cutComponent(name string) (component, module string) {
	for prefix, component := range kohyaPrefixes {
		if module, found := strings.CutPrefix(name, prefix); found {
			return component, module
		}
	}
	module = withoutParts(name, trainerWrappers)
	if found := dottedComponent().FindStringSubmatch(module); found != nil {
		component, module = found[1], found[2]
	}
	switch found := oldProjection().FindStringSubmatch(module); {
	case found == nil:
	case found[1] == "processor":
		module = strings.TrimSuffix(module, found[0]) + ".to_" + strings.Replace(found[2], "out", "out.0", 1)
	case isTextEncoder(component):
		module = strings.TrimSuffix(module, found[0]) + ".self_attn." + found[2] + "_proj"
	}
	return component, module
}

func isTextEncoder(component string) bool { return strings.HasPrefix(component, "text_encoder") }

// bundlePrefixes say where a single file that holds a whole pipeline keeps each component.
var bundlePrefixes = map[string][]string{
	anyDenoiser: {"model.diffusion_model.", "diffusion_model."},
	"text_encoder": {
		"cond_stage_model.transformer.", "cond_stage_model.model.", "conditioner.embedders.0.transformer.",
		"conditioner.embedders.0.model.", "text_encoders.clip_l.transformer.",
	},
	"text_encoder_2": {"conditioner.embedders.1.model.", "text_encoders.clip_g.transformer."},
	"text_encoder_3": {"text_encoders.t5xxl.transformer."},
}

// A section is the weights of one component of the base, by the flat names of their modules.
type section map[string][]*tensor.Tensor

// flatName spells a module as kohya does, which cannot be undone. transformers 5 drops CLIP's "text_model".
func flatName(module string) string {
	return strings.TrimPrefix(strings.ReplaceAll(module, ".", "_"), "text_model_")
}

// sectionAt returns the weights under the first of the prefixes that has any, or nil.
func (g *merger) sectionAt(prefixes ...string) section {
	for _, prefix := range prefixes {
		s := section{}
		for i := range g.model.Header().Tensors {
			t := &g.model.Header().Tensors[i]
			inner, isInside := strings.CutPrefix(t.Name, prefix)
			if module, isWeight := strings.CutSuffix(inner, ".weight"); isInside && isWeight {
				s[flatName(module)] = append(s[flatName(module)], t)
			}
		}
		if len(s) > 0 {
			return s
		}
	}
	return nil
}

// sectionsFor returns the section of the base for each of the adapter's components that it holds.
func (g *merger) sectionsFor(byComponent map[string][]*imageModule) (map[string]section, error) {
	if g.model.Components() != nil {
		return g.sectionsOfPipeline(byComponent)
	}
	sections := map[string]section{}
	for component := range byComponent {
		key := component
		if slices.Contains([]string{"", "unet", "transformer"}, component) {
			key = anyDenoiser
		}
		if s := g.sectionAt(bundlePrefixes[key]...); s != nil {
			sections[component] = s
		}
	}
	if len(sections) > 0 {
		return sections, nil
	}
	whole := g.sectionAt("")
	component, err := g.ownComponent(whole, byComponent)
	return map[string]section{component: whole}, err
}

func (g *merger) sectionsOfPipeline(byComponent map[string][]*imageModule) (map[string]section, error) {
	sections := map[string]section{}
	for _, component := range sortedKeys(byComponent) {
		s := g.sectionAt(component + "/")
		if component == anyDenoiser || component == "" {
			s = g.sectionAt("unet/", "transformer/")
			if s != nil && slices.Contains(g.model.Components(), secondDenoiser) {
				g.Notes.Addf("%s does not say which denoiser it is for, so as in diffusers it goes into the first; "+
					"if it is for %s, give that component's folder", g.adapter.Source(), secondDenoiser)
			}
		}
		if s == nil && !g.ChangesNames {
			return nil, fault.Misuse("%.200q is for a component that is none of those of %s: %s",
				byComponent[component][0].from[0], g.model.Source(), names.Some(g.model.Components()))
		}
		sections[component] = s
	}
	return sections, nil
}

// ownComponent returns which of the adapter's components a base is that holds only one.
func (g *merger) ownComponent(whole section, byComponent map[string][]*imageModule) (string, error) {
	components := sortedKeys(byComponent)
	location := strings.TrimSuffix(g.model.Source(), "/")
	for _, folder := range []string{path.Base(location), path.Base(path.Dir(location))} {
		if byComponent[folder] != nil {
			return folder, nil
		}
		isOtherEncoder := isTextEncoder(folder) && bundlePrefixes[folder] != nil
		isOtherDenoiser := folder == "transformer" && slices.Equal(components, []string{secondDenoiser})
		if isOtherEncoder || isOtherDenoiser {
			return "", fault.Misuse("%s is a %s, and the adapter has factors only for %s",
				g.model.Source(), folder, names.Some(components))
		}
	}
	var best []string
	bestCount := -1
	for _, component := range components {
		count := 0
		for _, m := range byComponent[component] {
			weights := whole[flatName(m.module)]
			if weights != nil && m.shapedFor(weights[0]).fits(weights[0].Shape) != 0 {
				count++
			}
		}
		if count > bestCount {
			best, bestCount = nil, count
		}
		if count == bestCount {
			best = append(best, component)
		}
	}
	if len(best) > 1 && bestCount > 0 {
		return "", fault.Unsupported("its factors for both %s and %s fit %s; give the whole pipeline, or a folder "+
			"that has the component's name", best[0], best[1], g.model.Source())
	}
	return best[0], nil
}

// shapedFor returns the module's change for a weight. Stable Diffusion's projections are linear layers in some
// versions and 1 by 1 convolutions in others, with the same values.
func (m *imageModule) shapedFor(weight *tensor.Tensor) *change {
	c := m.change
	c.layout = outIn
	c.bias = nil
	isPointwise := func(shape tensor.Shape) bool { return len(shape) >= 2 && elementsOf(shape[2:]) == 1 }
	for _, factor := range []**tensor.Tensor{&c.a, &c.b} {
		t := *factor
		if len(t.Shape) != len(weight.Shape) && isPointwise(t.Shape) && isPointwise(weight.Shape) {
			*factor = derived(t, reshaped(values.Of(t), slices.Concat(t.Shape[:2], weight.Shape[2:])...))
		}
	}
	return &c
}

func (g *merger) addToSection(s section, modules []*imageModule) error {
	var unmatched []string
	for _, m := range modules {
		weights := s[flatName(m.module)]
		if len(weights) > 1 {
			return fault.Unsupported("%.200q may be for %.200q or for %.200q",
				m.from[0], weights[0].Name, weights[1].Name)
		}
		if weights == nil {
			unmatched = append(unmatched, m.a.Name)
		} else if err := g.addImageModule(m, weights[0]); err != nil {
			return err
		}
	}
	if unmatched == nil {
		return nil
	}
	hint := "If it is the adapter's base, their names would need a conversion, as between diffusers' layout and " +
		"the original one; give the base in the other layout"
	if g.ChangesNames {
		hint = "--only, --drop and --rename come before --lora"
	}
	return fault.Misuse("%s has no weights by the names of these, which are left unused: %s. %s",
		g.model.Source(), quoteFirst(unmatched), hint)
}

func (g *merger) addImageModule(m *imageModule, weight *tensor.Tensor) error {
	if err := g.add(weight.Name, m.shapedFor(weight)); err != nil || m.bias == nil {
		return err
	}
	bias := strings.TrimSuffix(weight.Name, "weight") + "bias"
	if g.target(bias) == nil {
		return fault.Misuse("%s lacks %.200q, so %.200q is left unused", g.model.Source(), bias, m.bias.Name)
	}
	return g.add(bias, &change{module: m.module, from: []string{m.bias.Name}, bias: m.bias, scale: m.scale})
}
