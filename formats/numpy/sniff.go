package numpy

import (
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/parse/sniff"
)

// HasSignature reports whether a file that starts with head is a .npy file.
func HasSignature(head []byte, _ tensor.File) bool { return sniff.StartsWith(head, magic) }

// IsArchive reports whether a zip archive with these members is a .npz file. An empty one is.
func IsArchive(members []string) bool {
	isArray := func(member string) bool { return strings.HasSuffix(member, ".npy") }
	return len(members) == 0 || slices.ContainsFunc(members, isArray)
}
