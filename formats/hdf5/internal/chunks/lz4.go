package chunks

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/pierrec/lz4/v4"

	"tensorfs/internal/fault/limit"
)

// Writers make one LZ4 block of a chunk, and a block can only be decoded whole.
var lz4ChunkBytes = limit.Limit{Max: 1 << 28, Unit: "bytes in an lz4 chunk"}

// One byte of LZ4 data decodes to at most this many bytes.
const lz4MaxRatio = 255

// lz4Chunk holds one decoded chunk, for all the readers of it.
type lz4Chunk struct {
	decoded bool
	data    []byte
	stored  bytes.Buffer
}

// decode reads the filter's framing: the total size, the block size, and then each block, preceded by its stored size.
func (c *lz4Chunk) decode(src io.Reader, size int64) error {
	var header struct {
		Size      int64
		BlockSize uint32
	}
	if err := binary.Read(src, binary.BigEndian, &header); err != nil {
		return err
	}
	if header.Size != size || header.BlockSize == 0 {
		return fmt.Errorf("its lz4 data claims %d bytes in blocks of %d, and should have %d",
			header.Size, header.BlockSize, size)
	}
	for c.data = c.data[:0]; len(c.data) < int(size); {
		if err := c.appendBlock(src, min(int(header.BlockSize), int(size)-len(c.data))); err != nil {
			return err
		}
	}
	c.decoded = true
	return expectEnd(src)
}

func (c *lz4Chunk) appendBlock(src io.Reader, size int) error {
	var length uint32
	if err := binary.Read(src, binary.BigEndian, &length); err != nil {
		return err
	}
	if int(length) > lz4.CompressBlockBound(size) || int(length) < size/lz4MaxRatio {
		return fmt.Errorf("an lz4 block of %d bytes cannot be stored in %d", size, length)
	}
	c.stored.Reset()
	if _, err := io.CopyN(&c.stored, src, int64(length)); err != nil {
		return err
	}
	start := len(c.data)
	c.data = slices.Grow(c.data, size)[:start+size]
	if int(length) == size { // an incompressible block is stored as it is
		copy(c.data[start:], c.stored.Bytes())
		return nil
	}
	n, err := lz4.UncompressBlock(c.stored.Bytes(), c.data[start:])
	if err == nil && n != size {
		return fmt.Errorf("an lz4 block decodes to %d bytes, not %d", n, size)
	}
	return err
}
