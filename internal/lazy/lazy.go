// Package lazy has regular expressions that are compiled at their first use.
//
// A command needs few of the program's patterns. Compiling them all as it starts would cost
// a small one a fifth of its memory, and every one several milliseconds.
package lazy

import (
	"os"
	"regexp"
	"strings"
	"sync"
)

// Regexp stands for regexp.MustCompile in a package's variables.
func Regexp(expr string) func() *regexp.Regexp {
	compiled := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expr) })
	if strings.HasSuffix(os.Args[0], ".test") { // so that any test of its package finds a bad pattern
		compiled()
	}
	return compiled
}

// Matcher is [Regexp] for a pattern that only says yes or no.
func Matcher(expr string) func(string) bool {
	compiled := Regexp(expr)
	return func(text string) bool { return compiled().MatchString(text) }
}
