package numeric

// Unpack fills dst with fields of 1 to 8 bits. src is one stream, the lowest bit first, of which skip bits are passed over.
func Unpack(dst, src []byte, bits, skip uint) {
	window, held, next := uint(src[0])>>skip, 8-skip, 1
	for i := range dst {
		if held < bits {
			window |= uint(src[next]) << held
			held += 8
			next++
		}
		dst[i] = byte(window & (1<<bits - 1))
		window >>= bits
		held -= bits
	}
}
