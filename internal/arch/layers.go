package arch

import (
	"slices"
	"strconv"
	"strings"

	"tensorfs/internal/lazy"
	"tensorfs/internal/model/config"
)

// A LayerName is the name of a tensor that belongs to a numbered layer, split around that number.
type LayerName struct {
	// Stack is what all layers of one list have in front of their numbers, such as "model.layers." or "blk.".
	Stack  string
	Number int
	Rest   string // with its leading separator
}

// layerName matches the first number that follows a word for a list of layers. Experts, heads and the
// states of an optimizer are numbered too, but under other words.
var layerName = lazy.Regexp(`^((?:.*?[./])??(?:\w*(?:layers?|blocks?)|h|blk)[./])(0|[1-9]\d{0,5})([./].*)$`)

// SplitLayerName splits a tensor's name, if it belongs to a layer.
func SplitLayerName(name string) (_ LayerName, isInLayer bool) {
	match := layerName().FindStringSubmatch(name)
	if match == nil {
		return LayerName{}, false
	}
	number, _ := strconv.Atoi(match[2]) // it has at most six digits
	return LayerName{Stack: match[1], Number: number, Rest: match[3]}, true
}

// layerCountKeys are the keys by which configs count the layers of a whole stack, the most usual first.
var layerCountKeys = []string{
	"num_hidden_layers", "n_layer", "n_layers", "num_layers", "depth", "num_blocks", "layers",
	"encoder_layers", "num_encoder_layers", "encoder_num_hidden_layers",
	"decoder_layers", "num_decoder_layers", "decoder_num_hidden_layers", "num_single_layers",
}

// A LayerCount is a config's statement of how many layers a stack has.
type LayerCount struct {
	Key   string // with those of the enclosing configs, such as "text_config.num_hidden_layers"
	Count int
}

// LayerCounts returns the counts in a config.json and in the configs of the model's sub-models.
func LayerCounts(settings *config.Object) (counts []LayerCount) {
	eachConfig(settings, func(prefix string, object *config.Object) {
		for _, key := range layerCountKeys {
			var count int
			if object.Get(key, &count) == nil && count > 0 {
				counts = append(counts, LayerCount{Key: prefix + key, Count: count})
			}
		}
	})
	return counts
}

// MayCountLayers reports whether any key about layers has that number, or a list of that length, as its value.
// Unlike [LayerCounts], it allows for the keys of architectures that it does not know.
func MayCountLayers(settings *config.Object, count int) (found bool) {
	eachConfig(settings, func(_ string, object *config.Object) {
		found = found || slices.ContainsFunc(object.Keys(), func(key string) bool {
			var list []any
			hasCount := object.Text(key) == strconv.Itoa(count) || object.Get(key, &list) == nil && len(list) == count
			return hasCount && isAboutLayers(key)
		})
	})
	return found
}

var isAboutLayers = lazy.Matcher(`layer|block|depth`)

// eachConfig visits a config and those of the model's sub-models, each with the keys that lead to it.
func eachConfig(settings *config.Object, visit func(prefix string, object *config.Object)) {
	const maxDepth = 3
	var walk func(prefix string, object *config.Object)
	walk = func(prefix string, object *config.Object) {
		visit(prefix, object)
		if strings.Count(prefix, ".") >= maxDepth {
			return
		}
		for _, key := range append(object.SubConfigs(), "encoder", "decoder") {
			if inner := object.Object(key); inner != nil {
				walk(prefix+key+".", inner)
			}
		}
	}
	walk("", settings)
}
