package quant

import (
	"slices"

	"tensorfs/internal/fault"
	"tensorfs/internal/model/config"
)

// options describe the keys of a scheme's settings. Any other key that is not null is refused, since it may change
// what the codes mean. Each key has one of:
//
//	a pointer  the value is read into it; it keeps its default if the key is missing or null
//	oneOf      the values that are understood, as JSON
//	anything   the key has no bearing on the stored weights
type options map[string]any

type oneOf []string

var anything = oneOf(nil)

func (known options) read(settings *config.Object) error {
	for _, key := range settings.Keys() {
		option, isKnown := known[key]
		understood, isList := option.(oneOf)
		switch {
		case key == "quant_method" || !settings.Has(key):
		case isList && (understood == nil || slices.Contains(understood, settings.Text(key))):
		case !isKnown:
			return fault.Unsupported("the option %.100q is not known", key)
		case isList:
			return refuse(settings, key)
		default:
			if err := settings.Get(key, option); err != nil {
				return err
			}
		}
	}
	return nil
}

// refuse is the error for a value of an option that is not supported.
func refuse(settings *config.Object, key string) error {
	return fault.Unsupported("%q is %.100s, which is not supported", key, settings.Text(key))
}
