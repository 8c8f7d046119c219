package numpy

import (
	"strconv"
	"strings"

	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

type (
	list  []any
	tuple []any
)

// literal holds the unread rest of a Python literal.
type literal struct{ rest string }

// parseLiteral parses the subset of Python that a header needs. It returns strings, int64s, bools, lists, tuples and
// maps with string keys.
func parseLiteral(text string) (any, error) {
	l := literal{text}
	value, err := l.value(0)
	l.skipSpace()
	if err == nil && l.rest != "" {
		return nil, l.unexpected()
	}
	return value, err
}

func (l *literal) skipSpace() { l.rest = strings.TrimLeft(l.rest, " \t\r\n") }

// take moves past token, if it comes next.
func (l *literal) take(token string) (found bool) {
	l.skipSpace()
	l.rest, found = strings.CutPrefix(l.rest, token)
	return found
}

func (l *literal) unexpected() error {
	if l.rest == "" {
		return fault.Malformed("its header ends in the middle of a value")
	}
	return fault.Malformed("its header is no plain Python literal at %.20q", l.rest)
}

func (l *literal) value(depth uint64) (any, error) {
	if err := limit.Nesting.Check(depth); err != nil {
		return nil, err
	}
	switch {
	case l.take("{"):
		return l.dict(depth + 1)
	case l.take("["):
		items, err := l.sequence("]", depth+1)
		return list(items), err
	case l.take("("):
		items, err := l.sequence(")", depth+1)
		return tuple(items), err
	case l.take("True"):
		return true, nil
	case l.take("False"):
		return false, nil
	case l.rest != "" && strings.IndexByte(`'"u`, l.rest[0]) >= 0:
		return l.text()
	}
	return l.integer()
}

// each calls item for every item up to and including end.
func (l *literal) each(end string, item func() error) error {
	for !l.take(end) {
		if err := item(); err != nil {
			return err
		}
		if !l.take(",") && !strings.HasPrefix(l.rest, end) {
			return l.unexpected()
		}
	}
	return nil
}

func (l *literal) sequence(end string, depth uint64) ([]any, error) {
	var items []any
	err := l.each(end, func() error {
		item, err := l.value(depth)
		items = append(items, item)
		return err
	})
	return items, err
}

func (l *literal) dict(depth uint64) (map[string]any, error) {
	dict := map[string]any{}
	return dict, l.each("}", func() error {
		key, err := l.text()
		if err != nil {
			return err
		}
		if !l.take(":") {
			return l.unexpected()
		}
		dict[key], err = l.value(depth)
		return err
	})
}

func (l *literal) text() (string, error) {
	l.take("u") // Python 2
	quote := `"`
	if l.take("'") {
		quote = "'"
	} else if !l.take(quote) {
		return "", l.unexpected()
	}
	var text strings.Builder
	for !strings.HasPrefix(l.rest, quote) {
		char, _, rest, err := strconv.UnquoteChar(l.rest, quote[0])
		if err != nil {
			return "", l.unexpected()
		}
		text.WriteRune(char)
		l.rest = rest
	}
	l.take(quote)
	return text.String(), nil
}

func (l *literal) integer() (int64, error) {
	rest := strings.TrimLeft(l.rest, "-0123456789")
	number, err := strconv.ParseInt(l.rest[:len(l.rest)-len(rest)], 10, 64)
	if err != nil {
		return 0, l.unexpected()
	}
	l.rest = strings.TrimPrefix(rest, "L") // Python 2
	return number, nil
}
