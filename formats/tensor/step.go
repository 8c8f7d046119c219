package tensor

import "io"

// A Step is one transformation on the way from stored bytes to served ones,
// such as decompression or a byte swap.
type Step interface {
	// Name is the short name that users see as the encoding, such as "zstd".
	Name() string
	// Key differs between any two steps that give different output for the same
	// input. It names cache entries, so it is the same in every process.
	Key() string
	// Size is the length of the output.
	Size() int64
	// Decode writes each byte of the output exactly once, in any order, and in
	// memory that does not grow with Size. It keeps no reference to dst or src.
	Decode(dst io.WriterAt, src *io.SectionReader) error
}
