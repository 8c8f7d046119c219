package names

import "strconv"

// Free returns the first of "name~2", "name~3" and so on that is not taken, and its number.
// It starts past the number after, so that many of one name need not try them all again.
func Free(name string, after int, taken func(string) bool) (free string, number int) {
	for number = max(after, 1) + 1; ; number++ {
		free = name + "~" + strconv.Itoa(number)
		if !taken(free) {
			return free, number
		}
	}
}

// Unique makes names valid UTF-8, and gives each that is reserved or repeated a [Free] one.
func Unique(names []string, reserved ...string) []string {
	unique := make([]string, len(names))
	wanted := make(map[string]bool, len(names))
	for i, name := range names {
		unique[i] = string([]rune(name))
		wanted[unique[i]] = true
	}
	last := make(map[string]int, len(names)) // the number that each name has reached
	for _, name := range reserved {
		last[name] = 1
	}
	for i, name := range unique {
		if last[name] == 0 {
			last[name] = 1
		} else {
			unique[i], last[name] = Free(name, last[name], func(other string) bool { return wanted[other] })
		}
	}
	return unique
}
