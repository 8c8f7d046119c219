package source

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"sync/atomic"
	"time"

	"tensorfs/formats/tensor"
)

// MemoryName is the name of a model that is in memory.
const MemoryName = "model"

// InMemory returns a folder that holds only data, as [MemoryName].
func InMemory(data []byte) *Folder {
	identity := "memory(" + rand.Text() + ")"
	file := &memoryFile{name: MemoryName, data: data, identity: identity, opened: time.Now()}
	return newFolder(memory{file: file})
}

// Made returns a small file that tensorfs has written itself, such as an edited config.json.
func Made(name string, data []byte) File {
	return &memoryFile{name: name, data: data, identity: fmt.Sprintf("made(%x)", sha256.Sum256(data))}
}

// memory is a backend with one file.
type memory struct{ file *memoryFile }

func (memory) path(name string) string              { return name }
func (memory) list(string) (_, _ []string, _ error) { return nil, nil, fs.ErrNotExist }

func (m memory) up() (backend, string) { return m, "" }

func (m memory) abandon() { m.file.Close() }

func (m memory) open(relative, _ string) (ownedFile, error) {
	if relative != MemoryName {
		return nil, fs.ErrNotExist
	}
	return m.file, nil
}

type memoryFile struct {
	name     string
	data     []byte
	identity string
	opened   time.Time
	closed   atomic.Bool
}

func (f *memoryFile) Name() string                          { return f.name }
func (f *memoryFile) Path() string                          { return f.name }
func (f *memoryFile) Size() int64                           { return int64(len(f.data)) }
func (f *memoryFile) Identity() string                      { return f.identity }
func (f *memoryFile) ModTime() time.Time                    { return f.opened }
func (f *memoryFile) Prefetch(_, _ int64)                   {}
func (f *memoryFile) headersRead(func(tensor.File) []int64) {}

func (f *memoryFile) MappedRange(offset, length int64) []byte {
	return f.data[offset : offset+length : offset+length]
}

func (f *memoryFile) ReadAt(p []byte, offset int64) (int, error) {
	if err := f.Check(); err != nil {
		return 0, err
	}
	return bytes.NewReader(f.data).ReadAt(p, offset)
}

func (f *memoryFile) ReadFull(_ context.Context, p []byte, offset int64) error {
	_, err := f.ReadAt(p, offset)
	return err
}

func (f *memoryFile) Check() error {
	if f.closed.Load() {
		return fs.ErrClosed
	}
	return nil
}

func (f *memoryFile) Close() error {
	f.closed.Store(true)
	return nil
}
