package arch

import (
	"slices"
	"strings"
)

// Variants returns a name as it is, without the class's Prefix, and with it.
func (class *Class) Variants(name string) []string {
	if class.Prefix == "" {
		return []string{name}
	}
	prefix := class.Prefix + "."
	return []string{name, strings.TrimPrefix(name, prefix), prefix + name}
}

// TiedTo returns the other names of a loaded tensor, and whether it is tied at all. A name that it shares with other
// layers keeps a * for their numbers.
func (class *Class) TiedTo(name string) (others []string, isTied bool) {
	for _, variant := range class.Variants(name) {
		pattern, numbers := WithoutNumbers(variant)
		for _, group := range class.Ties {
			if !slices.Contains(group, pattern) {
				continue
			}
			if len(group) == 1 {
				return group, true
			}
			for _, other := range group {
				if other != pattern {
					others = append(others, withNumbers(other, numbers))
				}
			}
			return others, true
		}
	}
	return nil, false
}

// CanUntie reports whether tie_word_embeddings=false does nothing to a class but give its Head a weight of its own.
func (a *Architecture) CanUntie(class *Class) bool {
	if a.Family == nil || a.Family.ReadsTieKey || len(class.Ties) != 1 {
		return false
	}
	group := class.Ties[0]
	return len(group) == 2 && slices.Contains(group, class.Embedding) && slices.Contains(group, class.Head)
}

// WithoutNumbers puts a * for each part of a name that is a number.
func WithoutNumbers(name string) (pattern string, numbers []string) {
	parts := strings.Split(name, ".")
	for i, part := range parts {
		if part != "" && strings.Trim(part, "0123456789") == "" {
			numbers = append(numbers, part)
			parts[i] = "*"
		}
	}
	return strings.Join(parts, "."), numbers
}

func withNumbers(pattern string, numbers []string) string {
	for _, number := range numbers {
		pattern = strings.Replace(pattern, "*", number, 1)
	}
	return pattern
}
