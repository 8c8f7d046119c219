package content

import (
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"hash/crc32"
	"io"
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

var hashes = map[string]func() hash.Hash{
	"crc32c": func() hash.Hash { return crc32.New(crc32.MakeTable(crc32.Castagnoli)) },
	"sha256": sha256.New,
}

// Checkable reports whether the digest's algorithm is known.
func Checkable(digest *tensor.Digest) bool { return digest != nil && hashes[digest.Algorithm] != nil }

// The buffer stays in the processor's cache between the read and the hash.
var hashBuffers = sync.Pool{New: func() any { return new([256 << 10]byte) }}

func checkDigest(digest *tensor.Digest, data Reader) error {
	buffer := hashBuffers.Get().(*[256 << 10]byte)
	defer hashBuffers.Put(buffer)
	sum := hashes[digest.Algorithm]()
	if _, err := io.CopyBuffer(sum, io.NewSectionReader(data, 0, data.Size()), buffer[:]); err != nil {
		return err
	}
	if got := hex.EncodeToString(sum.Sum(nil)); got != digest.Sum {
		return fault.Corrupt("%s digest mismatch: the data gives %s, the file says %s", digest.Algorithm, got, digest.Sum)
	}
	return nil
}
