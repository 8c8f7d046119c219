package hdf5

import (
	"tensorfs/formats/tensor"
	"tensorfs/internal/parse/sniff"
)

// HasSignature reports whether a file that starts with head is an HDF5 file without a user block.
func HasSignature(head []byte, _ tensor.File) bool { return sniff.StartsWith(head, signature) }

// HasUserBlock looks for the signature behind a user block, whose size is a power of two from 512.
func HasUserBlock(_ []byte, file tensor.File) bool {
	var found [len(signature)]byte
	for offset := int64(512); offset < file.Size() && offset > 0; offset *= 2 {
		n, _ := file.ReadAt(found[:], offset) // the caller watches for failed reads
		if string(found[:n]) == signature {
			return true
		}
	}
	return false
}

// IsKerasArchive reports whether a zip archive with these members is a .keras file.
func IsKerasArchive(members []string) bool { return sniff.HasMember(members, kerasWeights) }
