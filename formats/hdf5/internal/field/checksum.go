package field

import (
	"encoding/binary"
	"math/bits"
)

// ChecksumSize is the bytes of a stored [Checksum].
const ChecksumSize = 4

// EndsInChecksum reports whether the last bytes of block are the checksum of the others.
func EndsInChecksum(block []byte) bool {
	end := len(block) - ChecksumSize
	return end >= 0 && Checksum(block[:end]) == binary.LittleEndian.Uint32(block[end:])
}

// Checksum returns the hash that ends HDF5's newer structures: Jenkins's lookup3, seeded with 0.
func Checksum(data []byte) uint32 {
	start := 0xdeadbeef + uint32(len(data))
	s := [3]uint32{start, start, start}
	for len(data) > 0 {
		var block [12]byte
		data = data[copy(block[:], data):]
		for i := range s {
			s[i] += binary.LittleEndian.Uint32(block[4*i:])
		}
		if len(data) > 0 {
			for i, turn := range [...]int{4, 6, 8, 16, 19, 4} {
				x, y, z := &s[i%3], &s[(i+1)%3], &s[(i+2)%3]
				*x = (*x - *z) ^ bits.RotateLeft32(*z, turn)
				*z += *y
			}
			continue
		}
		for i, turn := range [...]int{14, 11, 25, 16, 4, 14, 24} {
			x, y := &s[(i+2)%3], s[(i+1)%3]
			*x = (*x ^ y) - bits.RotateLeft32(y, turn)
		}
	}
	return s[2]
}
