package companion

import "slices"

// IsConfigOrTokenizer reports whether loaders read a model's settings or its tokenizer from a file of that name.
func IsConfigOrTokenizer(name string) bool {
	return slices.Contains(configNames, name) || slices.Contains(tokenizerNames, name)
}
