package source

import (
	"errors"
	"io"
	"os"
	"sync"
)

// content is the bytes of a remote file's block: an open entry of the cache, or else memory.
type content struct {
	file   *os.File
	data   []byte
	buffer *[dataBlockSize]byte // that data lies in, if it is from blockBuffers
}

var blockBuffers = sync.Pool{New: func() any { return new([dataBlockSize]byte) }}

func newMemoryContent(size int64) content {
	if size <= dataBlockSize/2 {
		return content{data: make([]byte, size)}
	}
	buffer := blockBuffers.Get().(*[dataBlockSize]byte)
	return content{data: buffer[:size], buffer: buffer}
}

func (c content) read(p []byte, offset int64) error {
	if c.file == nil {
		copy(p, c.data[offset:])
		return nil
	}
	_, err := c.file.ReadAt(p, offset)
	if errors.Is(err, io.EOF) {
		return errors.New("its entry in the cache was cut short")
	}
	return err
}

func (c content) free() {
	if c.file != nil {
		c.file.Close()
	}
	if c.buffer != nil {
		blockBuffers.Put(c.buffer)
	}
}
