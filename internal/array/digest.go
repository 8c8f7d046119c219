package array

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"hash/crc32"
	"io"

	"github.com/zeebo/xxh3"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

var hashes = map[string]func() hash.Hash{
	"crc32":  func() hash.Hash { return crc32.NewIEEE() },
	"crc32c": func() hash.Hash { return crc32.New(crc32.MakeTable(crc32.Castagnoli)) },
	"sha256": sha256.New,
	"xxh3":   func() hash.Hash { return xxh3.New() },
}

// Checkable reports whether the digest's algorithm is known.
func Checkable(digest *tensor.Digest) bool { return digest != nil && hashes[digest.Algorithm] != nil }

// withDigest lets write fill dst, in order, and then compares what it wrote with digest.
func withDigest(digest *tensor.Digest, dst io.WriterAt, write func(io.WriterAt) error) error {
	w := &hashingWriter{dst: dst, sum: hashes[digest.Algorithm]()}
	if err := write(w); err != nil {
		return err
	}
	if got := hex.EncodeToString(w.sum.Sum(nil)); got != digest.Sum {
		return fault.Corrupt("%s digest mismatch: the data gives %s, the file says %.80s",
			digest.Algorithm, got, digest.Sum)
	}
	return nil
}

type hashingWriter struct {
	dst  io.WriterAt
	sum  hash.Hash
	next int64
}

func (w *hashingWriter) WriteAt(p []byte, offset int64) (int, error) {
	if offset != w.next {
		return 0, errors.New("a step whose output has a digest wrote out of order")
	}
	w.sum.Write(p)
	w.next += int64(len(p))
	return w.dst.WriteAt(p, offset)
}

type discard struct{}

func (discard) WriteAt(p []byte, _ int64) (int, error) { return len(p), nil }
