package layers

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"

	"tensorfs/internal/arch"
)

// Keys of a GGUF, without the architecture in front.
const (
	blockCountKey      = "block_count" // it includes the layers for multi-token prediction
	predictionCountKey = "nextn_predict_layers"
	windowKey          = "attention.sliding_window"
	patternKey         = "attention.sliding_window_pattern"
)

// ggufKeys is a GGUF's metadata, whose settings are named after its architecture.
type ggufKeys struct {
	metadata     map[string]any
	architecture string
}

func ggufKeysOf(metadata map[string]any) ggufKeys {
	architecture, _ := metadata["general.architecture"].(string)
	return ggufKeys{metadata: metadata, architecture: architecture}
}

func (k ggufKeys) fullName(key string) string { return k.architecture + "." + key }

func (k ggufKeys) has(key string) bool {
	_, found := k.metadata[k.fullName(key)]
	return found
}

// integer returns 0 for a key that is missing, or is no integer of a likely size.
func (k ggufKeys) integer(key string) int {
	switch value := reflect.ValueOf(k.metadata[k.fullName(key)]); {
	case value.CanUint() && value.Uint() <= math.MaxInt32:
		return int(value.Uint())
	case value.CanInt() && value.Int() >= 0 && value.Int() <= math.MaxInt32:
		return int(value.Int())
	}
	return 0
}

// setInteger gives an integer key a new value of the type that it has.
func (k ggufKeys) setInteger(key string, value int) error {
	name := k.fullName(key)
	k.metadata[name] = reflect.ValueOf(value).Convert(reflect.TypeOf(k.metadata[name])).Interface()
	if k.integer(key) != value {
		return fmt.Errorf("%d does not fit the type of %.100s", value, name)
	}
	return nil
}

// editGGUFKeys makes a GGUF's keys describe the selected layers. It edits all that it can, also if it fails.
func (s *selection) editGGUFKeys(metadata map[string]any) (err error) {
	keys := ggufKeysOf(metadata)
	blocks := keys.integer(blockCountKey)
	if highest := slices.Max(s.withExtras); highest >= blocks {
		return fmt.Errorf("%.100s does not count layer %d", keys.fullName(blockCountKey), highest)
	}
	// A file may count layers for multi-token prediction that it does not store, or store more than it counts.
	running := min(max(blocks-keys.integer(predictionCountKey), s.count), blocks)
	newBlocks := len(s.order) + blocks - running
	err = s.checkAssumedSettings(keys, blocks, newBlocks)
	for _, name := range slices.Sorted(maps.Keys(metadata)) {
		key, isSetting := strings.CutPrefix(name, keys.fullName(""))
		if !isSetting && !strings.HasPrefix(name, "xielu.") { // Apertus has its activations' parameters there
			continue
		}
		value := reflect.ValueOf(metadata[name])
		isArray := value.Kind() == reflect.Slice
		role := arch.GGUFRole(key, isArray)
		if isArray && role == arch.Positional && value.Len() > 0 && !s.order.keepsNumbers() {
			err = cmp.Or(err, fmt.Errorf("the file has %.100s, %w", name, errMoved))
		}
		if isArray && role != arch.Unrelated && (value.Len() == blocks || value.Len() == running) {
			itemOf := func(number int) string { return fmt.Sprint(value.Index(number)) }
			if reason := s.order.checkReuse(key, itemOf); reason != nil {
				err = cmp.Or(err, fmt.Errorf("the file has %.100s, %w", name, reason))
			}
			metadata[name] = s.pickFromArray(value, running)
		} else if key != patternKey {
			err = cmp.Or(err, s.editGGUFNumber(keys, key, role))
		}
	}
	return cmp.Or(keys.setInteger(blockCountKey, newBlocks), err)
}

// pickFromArray is [pick] for a slice of any type.
func (s *selection) pickFromArray(array reflect.Value, count int) any {
	picked := reflect.MakeSlice(array.Type(), 0, len(s.order))
	for _, number := range s.order {
		picked = reflect.Append(picked, array.Index(number))
	}
	return reflect.AppendSlice(picked, array.Slice(count, array.Len())).Interface()
}

func (s *selection) editGGUFNumber(keys ggufKeys, key string, role arch.LayerRole) error {
	value := keys.integer(key)
	var reason error
	switch {
	case value == 0:
	case role == arch.Leading:
		count, areFirst := s.order.countLeading(value)
		if areFirst {
			return keys.setInteger(key, count)
		}
		reason = errNotFirst
	case (role == arch.Period || role == arch.LastOfPeriod) && !s.order.keepsPeriod(role, value):
		reason = errMoved
	case role == arch.Positional && !s.order.keepsNumbers():
		reason = errMoved
	case role == arch.Fixed:
		reason = errFixed
	}
	if reason != nil {
		return fmt.Errorf("the file has %.100s=%d, %w", keys.fullName(key), value, reason)
	}
	return nil
}

// checkAssumedSettings fails if the selection upsets what llama.cpp derives from the numbers of the layers.
func (s *selection) checkAssumedSettings(keys ggufKeys, blocks, newBlocks int) error {
	if what := arch.GGUFDependsOnCount(keys.architecture, blocks, newBlocks, keys.has); what != "" {
		return fmt.Errorf("it takes %s from the number of layers, and that differs between a %.100s of %d layers "+
			"and one of %d", what, keys.architecture, blocks, newBlocks)
	}
	if arch.GGUFNumbersMatter(keys.architecture, keys.integer("context_length"), keys.has) && !s.order.keepsNumbers() {
		return fmt.Errorf("it ties the attention of each layer of a %s to its number", keys.architecture)
	}
	hasWindow := keys.integer(windowKey) > 0
	period, role := arch.GGUFPeriod(keys.architecture, hasWindow)
	if keys.has(patternKey) {
		period = keys.integer(patternKey) // 0 for an array, which follows the layers
		role = cmp.Or(role, arch.Period)
	}
	ropePeriod, ropeRole := arch.GGUFRopePeriod(keys.architecture, hasWindow)
	return cmp.Or(s.checkPeriod(role, period), s.checkPeriod(ropeRole, ropePeriod))
}

func (s *selection) checkPeriod(role arch.LayerRole, period int) error {
	if s.order.keepsPeriod(role, period) {
		return nil
	}
	return fmt.Errorf("the kinds of attention repeat every %d layers; remove or repeat whole groups of %d",
		period, period)
}
