package lora

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"math"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
	"tensorfs/internal/model"
	"tensorfs/internal/model/config"
	"tensorfs/internal/parallel"
)

// diffusersKey is the key of the metadata in which diffusers keeps PEFT's settings.
const diffusersKey = "lora_adapter_metadata"

var (
	// imageName cuts a name of kohya, of diffusers or of its older versions into a module and a kind of tensor.
	imageName = lazy.Regexp(`^(.+?)(?:(?:\.lora_|\.lora\.|_lora\.|\.lora_linear_layer\.)(down|up)\.weight|` +
		`\.lora_([AB])(?:\.default)?\.weight|\.(alpha|lora_B\.bias)|\.(lora_magnitude_vector)(?:\.weight)?)$`)
	hasKohyaPrefix = lazy.Matcher(`^lora_(unet|te\d?|transformer)_`)
	hasDownOrUp    = lazy.Matcher(`[._]lora[._](linear_layer\.)?(down|up)\.weight$`)
)

// isNotOfPEFT reports whether only image adapters have such a name.
func isNotOfPEFT(name string) bool {
	mayBeDownOrUp := strings.HasSuffix(name, "down.weight") || strings.HasSuffix(name, "up.weight") // a quick test
	return hasKohyaPrefix(name) || mayBeDownOrUp && hasDownOrUp(name)
}

// otherMethods give the method of an adapter that is no plain LoRA, by how the last part of a name starts.
var otherMethods = []struct{ prefix, method string }{
	{"hada_", "LoHa"},
	{"lokr_", "LoKr"},
	{"oft_", "OFT"},
	{"lora_mid", "LoCon with a Tucker decomposition"},
	{"dora_scale", "LyCORIS's DoRA"},
	{"diff", "LyCORIS's full differences"},
}

// isImageAdapter reports whether an adapter is to be read as kohya and diffusers save them, without a file of settings.
func isImageAdapter(adapter *model.Model) bool {
	tensors := adapter.Header().Tensors
	if adapter.Header().Metadata[diffusersKey] != nil {
		return true
	}
	if slices.ContainsFunc(tensors, func(t tensor.Tensor) bool { return isNotOfPEFT(t.Name) }) {
		return true
	}
	_, hasSettings := adapter.SideFile(settingsName)
	hasPEFTPrefix := func(t tensor.Tensor) bool { return strings.Contains(t.Name, peftPrefix) }
	return !hasSettings && !slices.ContainsFunc(tensors, hasPEFTPrefix)
}

// An imageModule is what an image adapter holds for one module.
type imageModule struct {
	change
	component string // as a pipeline names it, or anyDenoiser, or "" if the adapter does not say
	alpha     *tensor.Tensor
}

// findImageChanges sets g.changes from an adapter of kohya or diffusers.
func (g *merger) findImageChanges(ctx context.Context) error {
	g.settings = &settings{}
	modules, err := imageModulesOf(g.adapter.Header().Tensors)
	if err != nil {
		return err
	}
	if err := g.setImageScales(ctx, modules); err != nil {
		return err
	}
	byComponent := map[string][]*imageModule{}
	for _, m := range modules {
		byComponent[m.component] = append(byComponent[m.component], m)
	}
	sections, err := g.sectionsFor(byComponent)
	if err != nil {
		return err
	}
	var absent []string
	for _, component := range sortedKeys(byComponent) {
		if sections[component] == nil {
			absent = append(absent, component)
		} else if err := g.addToSection(sections[component], byComponent[component]); err != nil {
			return err
		}
	}
	g.note(absent, "it has factors for components that the base does not hold, which need a merge of their own")
	return nil
}

func imageModulesOf(tensors []tensor.Tensor) ([]*imageModule, error) {
	byName := map[string]*imageModule{}
	var unused []string
	for i := range tensors {
		t := &tensors[i]
		found := imageName().FindStringSubmatch(t.Name)
		if found == nil {
			if method := methodOf(t.Name); method != "" {
				return nil, fault.Unsupported("it uses %s (%.200q), and only plain LoRAs can be merged", method, t.Name)
			}
			unused = append(unused, t.Name)
			continue
		}
		m := byName[found[1]]
		if m == nil {
			m = &imageModule{}
			m.component, m.module = cutComponent(found[1])
			byName[found[1]] = m
		}
		field := map[string]**tensor.Tensor{
			"down": &m.a, "A": &m.a, "up": &m.b, "B": &m.b,
			"alpha": &m.alpha, "lora_B.bias": &m.bias, "lora_magnitude_vector": &m.magnitude,
		}[cmp.Or(found[2:]...)]
		if *field != nil {
			unused = append(unused, t.Name)
		}
		*field = t
		m.from = append(m.from, t.Name)
	}
	if len(byName) == 0 {
		return nil, errNoSettings()
	}
	if unused != nil {
		return nil, fault.Unsupported("these are no tensors of kohya's or diffusers' LoRAs: %s", quoteFirst(unused))
	}
	var modules []*imageModule
	for _, name := range sortedKeys(byName) {
		m := byName[name]
		if m.a == nil || m.b == nil {
			return nil, fault.Misuse("%.200q is left unused: its module lacks a factor", m.from[0])
		}
		if err := m.checkFactors(); err != nil {
			return nil, err
		}
		modules = append(modules, m)
	}
	return modules, nil
}

func methodOf(name string) string {
	_, kind := cutParameter(strings.TrimSuffix(name, ".weight"))
	for _, other := range otherMethods {
		if strings.HasPrefix(kind, other.prefix) {
			return other.method
		}
	}
	return ""
}

// setImageScales takes each scale from the module's alpha, or else from diffusers' metadata. Without either it is 1.
func (g *merger) setImageScales(ctx context.Context, modules []*imageModule) error {
	metadata, err := g.diffusersMetadata()
	if err != nil {
		return err
	}
	denoiser := denoiserIn(metadata)
	stated := map[string]*settings{}
	_, hasSettingsFile := g.adapter.SideFile(settingsName)
	for _, m := range modules {
		component := m.statedComponent(denoiser)
		s, isRead := stated[component]
		if !isRead {
			if s, err = diffusersSettings(metadata, component); err != nil {
				return err
			}
			stated[component] = s
		}
		switch {
		case s != nil && m.alpha != nil:
			return fault.Unsupported("both %.200q and its %s give the scale", m.alpha.Name, diffusersKey)
		case s == nil && m.alpha == nil && hasSettingsFile:
			return fault.Unsupported("%.200q is not named as PEFT names factors, so diffusers would give it "+
				"the scale 1, whatever the %s beside it says; move that file away if 1 is right",
				m.from[0], settingsName)
		case s == nil && m.alpha == nil && !isNotOfPEFT(m.from[0]) && !g.isImageComponent(m.component):
			return errNoSettings()
		}
	}
	const readers = 16 // a remote adapter takes a request for each alpha
	return parallel.Each(len(modules), readers, func(i int) (err error) {
		m := modules[i]
		rank := m.a.Shape[0]
		switch s := stated[m.statedComponent(denoiser)]; {
		case s != nil:
			m.scale, err = s.scaleOf(m.module, rank)
		case m.alpha != nil:
			m.scale, err = g.readNumber(ctx, m.alpha)
			m.scale /= float64(rank)
		default:
			m.scale = 1
		}
		if err != nil {
			return inTensor(m.from[0], err)
		}
		return nil
	})
}

// isImageComponent reports whether factors under PEFT's names, with no settings, are diffusers'. They may also be a
// language model's whose adapter_config.json was lost, and GPT-2's start with "transformer." as those of Flux do.
func (g *merger) isImageComponent(component string) bool {
	if component == "" {
		return g.config.Has("_class_name")
	}
	return component != "transformer" || !g.config.Has("model_type") || g.config.Has("_class_name")
}

// diffusersMetadata returns the settings of all components, or nil if the adapter's header has none.
func (g *merger) diffusersMetadata() (*config.Object, error) {
	text, found := g.adapter.Header().Metadata[diffusersKey].(string)
	if !found {
		return nil, nil
	}
	all, err := config.Parse([]byte(text))
	if err != nil {
		return nil, fault.Malformed("its %s: %w", diffusersKey, err)
	}
	return all, nil
}

// denoiserIn returns the name under which the metadata has a denoiser's settings, or "".
func denoiserIn(metadata *config.Object) string {
	for _, key := range metadata.Keys() {
		if component, _, _ := strings.Cut(key, "."); component == "unet" || component == "transformer" {
			return component
		}
	}
	return ""
}

// statedComponent returns the name under which the metadata has the module's settings. A file whose tensors were
// renamed for ComfyUI keeps the denoiser's old name there, and diffusers goes by those settings.
func (m *imageModule) statedComponent(denoiser string) string {
	if m.alpha == nil && (m.component == anyDenoiser || m.component == "") {
		return cmp.Or(denoiser, m.component)
	}
	return m.component
}

// diffusersSettings returns the settings that the metadata has for a component, or nil.
func diffusersSettings(all *config.Object, component string) (*settings, error) {
	own := new(config.Object)
	for _, key := range all.Keys() {
		inner, hasPrefix := strings.CutPrefix(key, component+".")
		if hasPrefix || !strings.Contains(key, ".") {
			own.Set(inner, json.RawMessage(all.Text(key)))
		}
	}
	if len(own.Keys()) == 0 {
		return nil, nil
	}
	if !own.Has("peft_type") {
		own.Set("peft_type", "LORA")
	}
	return parseSettings(own)
}

func (g *merger) readNumber(ctx context.Context, t *tensor.Tensor) (float64, error) {
	number := array.Cast(values.Of(t), tensor.Float64)
	if number.Err == nil && number.Elements() != 1 {
		return 0, fault.Malformed("it is %v, and not one number", t.Shape)
	}
	data, err := g.adapter.Store().ReadAll(ctx, number, number.Size)
	if err != nil {
		return 0, err
	}
	return math.Float64frombits(binary.LittleEndian.Uint64(data)), nil
}
