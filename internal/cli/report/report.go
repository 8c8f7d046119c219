// Package report prints and draws what diff, stats and verify have found. All text from a model is escaped.
package report

// mapped applies f to each item. It never returns nil, which JSON would give as null.
func mapped[T, R any](list []T, f func(T) R) []R {
	results := make([]R, len(list))
	for i, item := range list {
		results[i] = f(item)
	}
	return results
}

// orEmpty returns a list that JSON gives as [] if it is empty.
func orEmpty[T any](list []T) []T { return append([]T{}, list...) }

// top returns a list's first n items, or all if n is 0.
func top[T any](list []T, n int) []T {
	if n == 0 {
		return list
	}
	return list[:min(n, len(list))]
}

// groupNames gathers the names of items under their headings, which it returns in the order of their first use.
func groupNames[T any](items []T, describe func(T) (heading, name string)) ([]string, map[string][]string) {
	var headings []string
	names := map[string][]string{}
	for _, item := range items {
		heading, name := describe(item)
		if names[heading] == nil {
			headings = append(headings, heading)
		}
		names[heading] = append(names[heading], name)
	}
	return headings, names
}
