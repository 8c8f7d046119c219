package zt

import (
	"tensorfs/formats/tensor"
	"tensorfs/internal/parse/sniff"
)

// HasSignature reports whether a file that starts with head is in any version of this format.
func HasSignature(head []byte, _ tensor.File) bool {
	return sniff.StartsWith(head, magic0, magic1, magic2)
}

// HasCanonicalIndices reports whether a model was read from a version of this format that requires
// sparse indices to be sorted and distinct, so that they can be written again as they are.
func HasCanonicalIndices(header *tensor.Model) bool {
	return header.Format == "zt" && header.Version == "2"
}
