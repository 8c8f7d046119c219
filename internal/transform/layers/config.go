package layers

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"tensorfs/internal/arch"
	"tensorfs/internal/model/config"
)

// A configLink is one of the nested configs that lead to the language model's.
type configLink struct {
	key      string // in the one before
	settings *config.Object
}

// languageConfigs returns a config, and each one within it that describes the language model.
// Some models repeat the language model's settings at the top.
func languageConfigs(settings *config.Object) []configLink {
	const maxDepth = 4
	chain := []configLink{{settings: settings}}
	for len(chain) < maxDepth {
		i := slices.IndexFunc(arch.LanguageConfigKeys, func(key string) bool { return settings.Object(key) != nil })
		if i < 0 {
			break
		}
		key := arch.LanguageConfigKeys[i]
		settings = settings.Object(key)
		chain = append(chain, configLink{key: key, settings: settings})
	}
	return chain
}

// integer returns 0 for a key that is missing or is no integer.
func integer(settings *config.Object, key string) (value int) {
	_ = settings.Get(key, &value)
	return value
}

// countIn returns the number of layers that a config gives a stack, or 0. Of several, it prefers one that fits.
func countIn(settings *config.Object, s *stack) (count int) {
	for _, key := range arch.LayerCountKeysOf(s.name) {
		value := max(integer(settings, key), 0)
		if value == s.end() {
			return value
		}
		count = cmp.Or(count, value)
	}
	return count
}

// editConfig makes a config.json describe the selected layers, or says why it cannot.
func (s *selection) editConfig(settings *config.Object) error {
	chain := languageConfigs(settings)
	if len(chain) > 1 && !arch.IsLanguageStack(s.stack.name) {
		return errors.New("they are not those of the language model")
	}
	for i, link := range slices.Backward(chain) {
		isInnermost := i == len(chain)-1
		if isInnermost || countIn(link.settings, s.stack) > 0 {
			modelType := cmp.Or(link.settings.String("model_type"), settings.String("model_type")+"_text")
			if err := s.editLayerSettings(link.settings, modelType, isInnermost); err != nil {
				return err
			}
		}
		if err := s.renumberQuantisation(link.settings); err != nil {
			return err
		}
		if i > 0 {
			chain[i-1].settings.Set(link.key, link.settings)
		}
	}
	return nil
}

// A configEdit changes the settings of one stack.
type configEdit struct {
	order       order
	count       int // of the layers that the config describes
	isKnownType bool
	// kinds has, for each old layer, all that the config says about it in particular.
	kinds []string
}

// editLayerSettings edits one config of the chain. The innermost one must explain how the layers differ.
func (s *selection) editLayerSettings(settings *config.Object, modelType string, isInnermost bool) error {
	count := countIn(settings, s.stack)
	isKnownType := arch.Find(modelType) != nil
	if count == 0 && arch.MayCountLayers(settings, s.count) && !isKnownType {
		return errors.New("the key that counts its layers is not known")
	}
	count = cmp.Or(count, s.count)
	if highest := slices.Max(s.order); highest >= count || count > maxLayers {
		return fmt.Errorf("it counts %d layers, and the model has %s", count, s.stack.describe(s.count))
	}
	e := &configEdit{order: s.order, count: count, isKnownType: isKnownType, kinds: make([]string, count)}
	if role, reason := arch.RoleOfType(settings, modelType); !e.allows(role) {
		return errors.New(reason)
	}
	implied := arch.ImpliedLists(settings, modelType, count)
	for _, key := range slices.Sorted(maps.Keys(implied)) {
		settings.Set(key, implied[key])
	}
	if err := e.editKeys(settings); err != nil {
		return err
	}
	for _, key := range arch.LayerSettingsKeys {
		if inner := settings.Object(key); inner != nil {
			if err := e.editKeys(inner); err != nil {
				return err
			}
			settings.Set(key, inner)
		}
	}
	e.setCount(settings, arch.LayerCountKeysOf(s.stack.name))
	e.editDerivedKeys(settings)
	if !isInnermost {
		return nil
	}
	return cmp.Or(s.checkParallelLists(), s.checkModules(e.kinds))
}

// allows reports whether the selection suits a setting that is Positional or Fixed, or has no role.
func (e *configEdit) allows(role arch.LayerRole) bool {
	return role == arch.Unrelated || role == arch.Positional && e.order.keepsNumbers()
}

func (e *configEdit) setCount(settings *config.Object, keys []string) {
	counting := slices.DeleteFunc(slices.Clone(keys), func(key string) bool {
		return integer(settings, key) != e.count
	})
	if len(counting) == 0 {
		counting = []string{"num_hidden_layers"} // the config relied on its class's default
	}
	for _, key := range counting {
		settings.Set(key, len(e.order))
	}
}

// editDerivedKeys edits the settings of single architectures that no role describes.
func (e *configEdit) editDerivedKeys(settings *config.Object) {
	// GPT-Neo makes attention_layers anew from attention_types, a list of patterns and their repeats.
	var attention []string
	if settings.Has("attention_types") && settings.Get("attention_layers", &attention) == nil && attention != nil {
		settings.Set("attention_types", []any{[]any{attention, 1}})
	}
	// MiniCPM divides each layer's output by the root of their number.
	var scale float32
	if settings.Get("scale_depth", &scale) == nil && scale != 0 {
		settings.Set("scale_depth", float64(scale)*math.Sqrt(float64(len(e.order))/float64(e.count)))
	}
	// ERNIE names the last layer that has experts. -1 is the last of all.
	if end := integer(settings, "moe_layer_end_index"); end >= 0 && settings.Has("moe_layer_end_index") {
		withExperts, _ := e.order.countLeading(end + 1)
		settings.Set("moe_layer_end_index", withExperts-1)
	}
}

func (e *configEdit) editKeys(settings *config.Object) error {
	for _, key := range settings.Keys() {
		var value any
		if settings.Get(key, &value) != nil || value == nil {
			continue
		}
		if err := e.editKey(settings, key, value); err != nil {
			return fmt.Errorf("it has %s=%.60s, %w", key, settings.Text(key), err)
		}
	}
	return nil
}

var (
	errMoved    = errors.New("which ties a layer's kind to its number")
	errFixed    = errors.New("which depends on the number of layers")
	errNotFirst = errors.New("and those layers would no longer come first")
	errShort    = errors.New("which does not cover all layers")
)

func (e *configEdit) editKey(settings *config.Object, key string, value any) error {
	isSuperseded := arch.HasList(settings, arch.SupersedingList(key))
	switch role := arch.ConfigRole(key, value, e.count, e.isKnownType); role {
	case arch.Unrelated:
	case arch.PerLayer:
		return e.editList(settings, key, false)
	case arch.Cycle:
		if !isSuperseded {
			return e.editList(settings, key, true)
		}
	case arch.ByNumber:
		e.editByNumber(settings, key)
	case arch.Numbers:
		return e.editNumbers(settings, key, 0)
	case arch.NumbersFromOne:
		return e.editNumbers(settings, key, 1)
	case arch.Leading:
		return e.editLeading(settings, key, isSuperseded)
	case arch.Period, arch.LastOfPeriod:
		if isSuperseded {
			return nil
		}
		period := integer(settings, key)
		e.describe(func(number int) any { return phaseOf(role, period, number) })
		if !e.order.keepsPeriod(role, period) {
			return errMoved
		}
	case arch.Positional:
		if isOn(settings, key) && !e.allows(role) {
			return errMoved
		}
	case arch.Fixed:
		if isOn(settings, key) {
			return errFixed
		}
	}
	return nil
}

func isOn(settings *config.Object, key string) bool {
	return !slices.Contains([]string{"false", "0", "[]", `""`}, settings.Text(key))
}

// describe adds what one setting says about each layer to its kind.
func (e *configEdit) describe(valueOf func(number int) any) {
	for number := range e.kinds {
		e.kinds[number] += fmt.Sprint(valueOf(number), "\n")
	}
}

// editList edits a list or a text that has an item for each layer or, if it is a cycle, repeats.
// It leaves a single value, which holds for all layers.
func (e *configEdit) editList(settings *config.Object, key string, isCycle bool) error {
	var list []json.RawMessage
	text := settings.String(key)
	if text == "" && settings.Get(key, &list) != nil {
		return nil
	}
	for _, letter := range text {
		list = append(list, json.RawMessage(string(letter)))
	}
	switch {
	case len(list) == 0:
		return nil
	case isCycle:
		list = slices.Repeat(list, e.count/len(list)+1)[:e.count]
	case len(list) < e.count && strings.HasSuffix(key, "_size"): // such as one size for each modality
		return nil
	case len(list) < e.count:
		return errShort
	}
	if err := e.order.checkReuse(key, func(number int) string { return string(list[number]) }); err != nil {
		return err
	}
	e.describe(func(number int) any { return string(list[number]) })
	picked := pick(e.order, list, e.count)
	if text == "" {
		settings.Set(key, picked)
		return nil
	}
	var letters []byte
	for _, letter := range picked {
		letters = append(letters, letter...)
	}
	settings.Set(key, string(letters))
	return nil
}

func (e *configEdit) editByNumber(settings *config.Object, key string) {
	old, renumbered := settings.Object(key), new(config.Object)
	values := map[int]json.RawMessage{}
	for _, name := range old.Keys() {
		if number, err := strconv.Atoi(name); err == nil {
			values[number] = old.Raw(name)
		}
	}
	e.describe(func(number int) any { return string(values[number]) })
	for position, number := range e.order {
		if values[number] != nil {
			renumbered.Set(strconv.Itoa(position), values[number])
		}
	}
	settings.Set(key, renumbered)
}

// editNumbers edits a list of the layers of some kind. first is the number that it gives the first layer.
func (e *configEdit) editNumbers(settings *config.Object, key string, first int) error {
	var old []int
	if settings.Get(key, &old) != nil {
		return errMoved
	}
	isListed := func(number int) bool { return slices.Contains(old, number+first) }
	e.describe(func(number int) any { return isListed(number) })
	renumbered := []int{}
	for position, number := range e.order {
		if isListed(number) {
			renumbered = append(renumbered, position+first)
		}
	}
	settings.Set(key, renumbered)
	return nil
}

func (e *configEdit) editLeading(settings *config.Object, key string, isSuperseded bool) error {
	if key == "max_window_layers" && !arch.UsesSlidingWindow(settings) {
		return nil
	}
	old := integer(settings, key)
	e.describe(func(number int) any { return number < old })
	count, areFirst := e.order.countLeading(old)
	switch {
	case areFirst:
		settings.Set(key, count)
	case !isSuperseded:
		return errNotFirst
	}
	return nil
}
