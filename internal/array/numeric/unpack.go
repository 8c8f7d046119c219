package numeric

// Unpack fills dst with fields of 1 to 8 bits. src is one stream of bits, the lowest first.
// Its first skip bits, at most 7, are ignored.
func Unpack(dst, src []byte, bits, skip uint) {
	if vector.unpack != nil && bits < 8 {
		done := vector.unpack(dst, src, bits, &unpackPlans[bits][skip])
		dst, src = dst[done:], src[done/8*int(bits):]
	}
	if len(dst) == 0 {
		return
	}
	window, windowBits, next := uint(src[0])>>skip, 8-skip, 1
	for i := range dst {
		if windowBits < bits {
			window |= uint(src[next]) << windowBits
			windowBits += 8
			next++
		}
		dst[i] = byte(window & (1<<bits - 1))
		window >>= bits
		windowBits -= bits
	}
}

// An unpackPlan has, for each of 16 fields, the two bytes that hold it,
// and the factor that moves it to their top. The factors repeat after 8 fields.
type unpackPlan struct {
	bytes   [16][2]byte
	factors [8]uint16
}

var unpackPlans = func() (plans [8][8]unpackPlan) {
	for bits := range plans {
		for skip := range plans[bits] {
			plan := &plans[bits][skip]
			for field := range plan.bytes {
				start := skip + field*bits
				plan.bytes[field] = [2]byte{byte(start / 8), byte(start/8 + 1)}
				plan.factors[field%8] = 1 << (16 - bits - start%8)
			}
		}
	}
	return plans
}()

// Field fills dst with the field of each word that starts at the bit shift, and has at most 8 bits.
func Field(dst []byte, words []uint32, shift, bits uint32) {
	words, mask, done := words[:len(dst)], uint32(1)<<bits-1, 0
	if vector.field != nil {
		done = vector.field(dst, words, shift, mask)
	}
	for i := done; i < len(dst); i++ {
		dst[i] = byte(words[i] >> shift & mask)
	}
}
