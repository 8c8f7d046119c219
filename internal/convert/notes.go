package convert

import (
	"fmt"

	"tensorfs/internal/phrase"
)

const renamed = "renamed, since the name repeats or is not allowed"

// A note is one way in which the output differs from the source, and the names that it concerns.
type note struct {
	what      string
	firstName string
	count     int
}

type notes []*note

// add records that what, a clause such as "written as float32", holds for the tensor, key or file of that name.
func (all *notes) add(name, what string) {
	for _, n := range *all {
		if n.what == what {
			n.count++
			return
		}
	}
	*all = append(*all, &note{what: what, firstName: name, count: 1})
}

func (all *notes) lines() (lines []string) {
	for _, n := range *all {
		lines = append(lines, phrase.AndOthers(fmt.Sprintf("%.100q", n.firstName), n.count)+": "+n.what)
	}
	return lines
}
