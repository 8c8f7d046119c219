package gguf

import (
	"tensorfs/formats/tensor"
	"tensorfs/internal/parse/sniff"
)

// HasSignature reports whether a file that starts with head is in this format.
func HasSignature(head []byte, _ tensor.File) bool { return sniff.StartsWith(head, Magic) }
