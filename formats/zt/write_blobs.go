package zt

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"hash"
	"hash/crc32"
	"io"

	"github.com/zeebo/xxh3"

	"tensorfs/formats/tensor"
	"tensorfs/internal/write/payload"
)

const digestNone = "none"

var hashes = map[string]struct {
	start  func() hash.Hash
	format string
}{
	// The ztensor library skips a CRC that lacks the 0x.
	"crc32c": {func() hash.Hash { return crc32.New(crc32.MakeTable(crc32.Castagnoli)) }, "crc32c:0x%X"},
	"sha256": {sha256.New, "sha256:%x"},
	"xxh3":   {func() hash.Hash { return xxh3.New() }, "xxh3:%x"},
}

// A blobToWrite is one part's data. Its extent and digest are set when it is written.
type blobToWrite struct {
	owner string
	data  tensor.Array
	extent
	digest string
}

// A blobWriter writes blobs one after another, each at an aligned offset.
type blobWriter struct {
	file   payload.Counter // over a bufio.Writer, which keeps its first error
	v2     bool
	level  int
	zeros  []byte    // as many as the alignment
	hash   hash.Hash // of the current blob, or nil
	format string
}

func newBlobWriter(dst *bufio.Writer, w *Writer) *blobWriter {
	const alignmentV1 = 64
	out := &blobWriter{file: payload.Counter{Writer: dst}, v2: w.v2, level: w.level, zeros: make([]byte, alignmentV1)}
	magic := magic1
	if w.v2 {
		magic, out.zeros = magic2, make([]byte, alignment)
	}
	if digest, found := hashes[w.digest]; found {
		out.hash, out.format = digest.start(), digest.format
	}
	_, _ = io.WriteString(&out.file, magic)
	return out
}

func (b *blobWriter) pad() { _, _ = b.file.Write(b.zeros[:-b.file.N&int64(len(b.zeros)-1)]) }

func (b *blobWriter) begin(blob *blobToWrite) {
	b.pad()
	blob.offset = b.file.N
}

func (b *blobWriter) sum(p []byte) {
	if b.hash != nil {
		_, _ = b.hash.Write(p)
	}
}

// Write adds raw bytes to the current blob.
func (b *blobWriter) Write(p []byte) (int, error) {
	b.sum(p)
	return b.file.Write(p)
}

func (b *blobWriter) end(blob *blobToWrite) {
	blob.length = b.file.N - blob.offset
	if b.hash != nil {
		blob.digest = fmt.Sprintf(b.format, b.hash.Sum(nil))
		b.hash.Reset()
	}
}

func (b *blobWriter) storeRaw(blobs []*blobToWrite) error {
	for _, blob := range blobs {
		b.begin(blob)
		if err := payload.Copy(b, &blob.data); err != nil {
			return inTensor(blob.owner, err)
		}
		b.end(blob)
	}
	return nil
}
