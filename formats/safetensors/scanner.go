package safetensors

import (
	"math"

	"tensorfs/internal/fault/limit"
)

// tensorRecord is one tensor as the header gives it. Its slices are reused for the next tensor.
type tensorRecord struct {
	name, dtype    []byte
	shape, offsets []int64
}

// scanner is the fast path for the simple JSON that tensor records are made of. It does not allocate. With
// encoding/json alone, mounting and listing 100,000 tensors takes twice as long.
//
// A method that reports false leaves pos undefined. The caller then rewinds, and lets encoding/json read the text or
// report what is wrong with it.
type scanner struct {
	text []byte
	pos  int
}

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\t' || c == '\r' }

// more skips white space and reports whether any text is left.
func (s *scanner) more() bool {
	for s.pos < len(s.text) && isSpace(s.text[s.pos]) {
		s.pos++
	}
	return s.pos < len(s.text)
}

// take consumes c if it is next.
func (s *scanner) take(c byte) bool {
	if !s.more() || s.text[s.pos] != c {
		return false
	}
	s.pos++
	return true
}

// plainString reads a string without escapes. Invalid UTF-8 stays as it is.
func (s *scanner) plainString() ([]byte, bool) {
	if !s.take('"') {
		return nil, false
	}
	rest := s.text[s.pos:]
	for i, c := range rest {
		if c == '"' {
			s.pos += i + 1
			return rest[:i], true
		}
		if c < ' ' || c == '\\' {
			break
		}
	}
	return nil, false
}

// natural reads an integer from 0 to [math.MaxInt64].
func (s *scanner) natural() (int64, bool) {
	const maxDigits = 19 // this many cannot overflow a uint64
	s.more()
	start, n := s.pos, uint64(0)
	for ; s.pos < len(s.text) && s.text[s.pos]-'0' <= 9; s.pos++ {
		n = n*10 + uint64(s.text[s.pos]-'0')
	}
	digits := s.pos - start
	if digits == 0 || digits > maxDigits || n > math.MaxInt64 {
		return 0, false
	}
	return int64(n), digits == 1 || s.text[start] != '0'
}

// naturals reads an array no longer than the longest shape, reusing buffer.
func (s *scanner) naturals(buffer []int64) ([]int64, bool) {
	list := buffer[:0]
	if !s.take('[') {
		return list, false
	}
	if s.take(']') {
		return list, true
	}
	for int64(len(list)) < limit.Rank.Max {
		n, ok := s.natural()
		if !ok {
			break
		}
		list = append(list, n)
		if !s.take(',') {
			return list, s.take(']')
		}
	}
	return list, false
}

// plainFields reads an object of just the three fields, in any order.
func (s *scanner) plainFields(e *tensorRecord) bool {
	var hasDType, hasShape, hasOffsets bool
	for _, before := range [...]byte{'{', ',', ','} {
		if !s.take(before) {
			return false
		}
		key, ok := s.plainString()
		if !ok || !s.take(':') {
			return false
		}
		switch string(key) {
		case dtypeKey:
			e.dtype, ok = s.plainString()
			hasDType = true
		case shapeKey:
			e.shape, ok = s.naturals(e.shape)
			hasShape = true
		case offsetsKey:
			e.offsets, ok = s.naturals(e.offsets)
			hasOffsets = true
		default:
			return false
		}
		if !ok {
			return false
		}
	}
	return hasDType && hasShape && hasOffsets && len(e.offsets) == 2 && s.take('}')
}
