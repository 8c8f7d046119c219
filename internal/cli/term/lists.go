package term

// GroupNames gathers the names of items under their headings, which it returns in the order of their first use.
func GroupNames[T any](items []T, describe func(T) (heading, name string)) (headings []string, names map[string][]string) {
	names = map[string][]string{}
	for _, item := range items {
		heading, name := describe(item)
		if names[heading] == nil {
			headings = append(headings, heading)
		}
		names[heading] = append(names[heading], name)
	}
	return headings, names
}

// AndOthers names the first of count things, and counts the rest: "a and 2 others".
func AndOthers(first string, count int) string {
	if count == 1 {
		return first
	}
	return first + " and " + Count(count-1, "other", "others")
}
