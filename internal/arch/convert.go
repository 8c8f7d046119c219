package arch

import (
	"slices"
	"strconv"
	"strings"

	"github.com/dlclark/regexp2"

	"tensorfs/internal/lazy"
)

// A Form says how transformers makes loaded tensors from stored ones. Any form but these constants is the list of
// transformers' own operations, for messages.
type Form string

// The forms that only move whole rows or matrices. Rows are the first axis, or the second of stacked experts.
const (
	// Renamed keeps the tensor as it is.
	Renamed Form = ""
	// Stacked joins the rows of each expert's stored matrices, and stacks the experts.
	Stacked Form = "stack"
	// Joined joins the rows of several stored tensors.
	Joined Form = "join"
	// Chunked cuts a stored tensor's rows into equal parts.
	Chunked Form = "chunk"
	// Split cuts them into parts whose sizes only the model's code knows.
	Split Form = "split"
	// Transposed swaps the last two axes.
	Transposed Form = "transpose"
	// TransposedToFit swaps them unless the tensor already has the shape that the model needs.
	TransposedToFit Form = "transpose-to-fit"
)

// Loaded says what becomes of a stored tensor.
type Loaded struct {
	// Names are the loaded tensors that it goes into, in the order of its rows.
	Names []string
	Form  Form
	// It is number Index of the Count tensors whose rows are joined.
	Index, Count int
	// Expert is its position in the stack, if the form is Stacked.
	Expert int
	// Deinterleave, unless it is nil, applies before the form.
	Deinterleave *Deinterleave
}

// Deinterleave says that the even rows of a matrix are put before the odd ones.
type Deinterleave struct {
	// ByHead says that this is done within each attention head, as for rotary embeddings.
	ByHead bool
	// ConfigKey names the inner config that counts the heads, and Parts is how many of the first Names have them.
	ConfigKey string
	Parts     int
}

// A rule is one item of transformers' conversion mapping.
type rule struct {
	From         []string // Python's regular expressions, with look-around
	To           []string // \1 stands for the first group
	Form         Form
	Deinterleave *Deinterleave
	// Group says that From and To are pairs, which apply only to a checkpoint that has a name like the first.
	Group bool

	patterns []*regexp2.Regexp
	scopes   []string // if any, a name must start with one, and the patterns see the rest
}

func readRules(name string) []*rule {
	var record struct{ Rules []*rule }
	readRecord(conversionTable, name, &record)
	return record.Rules
}

func (r *rule) stacks() bool {
	return r.Form != Renamed && strings.Contains(r.From[0], `experts..*\.`)
}

// A ruleMatch cuts a name around the text that a rule's pattern has matched.
type ruleMatch struct {
	before, text, after string
	group               string
	index               int // of the pattern
}

// match finds the leftmost match, and among those the one of the longest pattern.
func (r *rule) match(name string) (best ruleMatch, found bool) {
	scope := ""
	if r.scopes != nil {
		i := slices.IndexFunc(r.scopes, func(each string) bool { return strings.HasPrefix(name, each) })
		if i < 0 {
			return best, false
		}
		scope = r.scopes[i]
	}
	name = name[len(scope):]
	bestStart := len(name) + 1
	for i, pattern := range r.patterns {
		m, _ := pattern.FindStringMatch(name) // it fails only on a timeout, and has none
		if m == nil || m.Index > bestStart || m.Index == bestStart && len(r.From[i]) <= len(r.From[best.index]) {
			continue
		}
		bestStart = m.Index
		before, after, _ := strings.Cut(name, m.String())
		best = ruleMatch{before: scope + before, text: m.String(), after: after, index: i}
		if group := m.GroupByNumber(1); group != nil {
			best.group = group.String()
		}
		found = true
	}
	return best, found
}

func (m ruleMatch) replace(with string) string {
	return m.before + strings.ReplaceAll(with, `\1`, m.group) + m.after
}

// A Converter gives stored names their loaded ones. It is not safe for concurrent use.
type Converter struct {
	renames, reshapes []*rule
	known             map[string]Loaded // by the name with expert 0
}

// maxNameLength bounds the time that a backtracking pattern takes. No real name comes near it.
const maxNameLength = 300

// Converter returns the class's converter for a checkpoint that has these names.
func (class *Class) Converter(stored []string) *Converter {
	c := &Converter{known: map[string]Loaded{}}
	for _, conversion := range append(slices.Clone(class.Conversions), Conversion{Name: "legacy"}) {
		for _, r := range readRules(conversion.Name) {
			r.compile(class.Prefix, conversion.Scope)
			switch {
			case r.Form != Renamed || r.Deinterleave != nil:
				c.reshapes = append(c.reshapes, r)
			case !r.Group || slices.ContainsFunc(stored, func(name string) bool { return c.isFirstOfGroup(r, name) }):
				c.renames = append(c.renames, r)
			}
		}
	}
	return c
}

func (r *rule) compile(prefix string, scope *string) {
	for _, pattern := range r.From {
		r.patterns = append(r.patterns, regexp2.MustCompile(pattern, regexp2.None))
	}
	if scope != nil {
		inner := strings.TrimPrefix(*scope+".", ".")
		r.scopes = []string{strings.TrimPrefix(prefix+".", ".") + inner, inner}
	}
}

func (c *Converter) isFirstOfGroup(group *rule, name string) bool {
	if len(name) > maxNameLength || expertNumber().MatchString(name) {
		return false
	}
	m, found := group.match(c.rename(name))
	return found && m.index == 0
}

var expertNumber = lazy.Regexp(`\.experts\.(\d{1,6})\.`)

// Convert applies every rename in turn, and then the first rule that reshapes.
func (c *Converter) Convert(name string) Loaded {
	if len(name) > maxNameLength {
		return Loaded{Names: []string{name}, Count: 1}
	}
	at := expertNumber().FindStringSubmatchIndex(name)
	if at == nil {
		return c.reshape(c.rename(name))
	}
	// Most of a large model's names differ only in the expert's number, which no rule looks at.
	const placeholder = ".experts.0."
	key := name[:at[0]] + placeholder + name[at[1]:]
	number := name[at[2]:at[3]]
	loaded, isKnown := c.known[key]
	if !isKnown {
		loaded = c.reshape(c.rename(key))
		c.known[key] = loaded
	}
	loaded.Expert, _ = strconv.Atoi(number) // at most six digits
	loaded.Names = slices.Clone(loaded.Names)
	for i, each := range loaded.Names {
		loaded.Names[i] = strings.Replace(each, placeholder, ".experts."+number+".", 1)
	}
	return loaded
}

func (c *Converter) rename(name string) string {
	for _, r := range c.renames {
		m, found := r.match(name)
		switch {
		case found && r.Group:
			name = m.replace(r.To[m.index])
		case found:
			name = m.replace(r.To[0])
		}
	}
	return name
}

func (c *Converter) reshape(name string) Loaded {
	for _, r := range c.reshapes {
		if m, found := r.match(name); found {
			loaded := Loaded{Form: r.Form, Index: m.index, Count: len(r.From), Deinterleave: r.Deinterleave}
			for _, target := range r.To {
				loaded.Names = append(loaded.Names, m.replace(target))
			}
			return loaded
		}
	}
	return Loaded{Names: []string{name}, Count: 1}
}
