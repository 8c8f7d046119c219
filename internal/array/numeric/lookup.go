package numeric

import "math"

// A Codebook gives the value of each code.
type Codebook struct {
	entries []float32
	planes  [4][16]byte // for the vector code: byte i of each of 16 entries is in planes[i]
}

// NewCodebook keeps entries.
func NewCodebook(entries []float32) *Codebook {
	c := &Codebook{entries: entries}
	for code, entry := range entries[:min(len(entries), 16)] {
		for plane := range c.planes {
			c.planes[plane][code] = byte(math.Float32bits(entry) >> (8 * plane))
		}
	}
	return c
}

// LookUp fills dst with the values of codes, and reports whether each has one.
func (c *Codebook) LookUp(dst []float32, codes []byte) bool {
	codes = codes[:len(dst)]
	if vector.lookUp != nil && len(c.entries) == 16 {
		done := vector.lookUp(dst, codes, &c.planes)
		dst, codes = dst[done:], codes[done:]
	}
	entries := c.entries
	for i, code := range codes {
		if int(code) >= len(entries) {
			return false
		}
		dst[i] = entries[code]
	}
	return true
}
