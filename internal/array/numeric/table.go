package numeric

// table holds the value of each code of a type of at most 8 bits.
// It repeats to fill a byte, so the bits above a code need no masking.
type table[T number] [256]T

// byTable returns the converter of a type of 2, 4, 6 or 8 bits.
func byTable[T number](bits int, value func(code byte) T) func([]T, []byte) {
	values := new(table[T])
	for i := range values {
		values[i] = value(byte(i % (1 << bits)))
	}
	switch bits {
	case 8:
		return values.lookUpBytes
	case 4:
		return values.lookUpNibbles
	}
	return func(dst []T, src []byte) { values.lookUpPacked(dst, src, uint(bits)) }
}

func (t *table[T]) lookUpBytes(dst []T, src []byte) {
	for ; len(dst) >= 4 && len(src) >= 4; dst, src = dst[4:], src[4:] {
		dst[0], dst[1], dst[2], dst[3] = t[src[0]], t[src[1]], t[src[2]], t[src[3]]
	}
	t.lookUpPacked(dst, src, 8)
}

func (t *table[T]) lookUpNibbles(dst []T, src []byte) {
	for ; len(dst) >= 4 && len(src) >= 2; dst, src = dst[4:], src[2:] {
		dst[0], dst[1], dst[2], dst[3] = t[src[0]], t[src[0]>>4], t[src[1]], t[src[1]>>4]
	}
	t.lookUpPacked(dst, src, 4)
}

// lookUpPacked reads src as one stream of bits, the lowest first.
func (t *table[T]) lookUpPacked(dst []T, src []byte, bits uint) {
	var window, windowBits, next uint
	for i := range dst {
		if windowBits < bits {
			window |= uint(src[next]) << windowBits
			windowBits += 8
			next++
		}
		dst[i] = t[byte(window)]
		window >>= bits
		windowBits -= bits
	}
}
