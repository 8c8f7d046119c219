package source

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// maxMappings stays well below the kernel's usual limit of 65,530, at which the runtime itself could map no more.
const maxMappings = 1 << 14

// mappings counts those of the whole process.
var mappings atomic.Int64

// pages are a file's bytes, mapped when a slice of them is first needed. They outlast its descriptor.
//
// Touching a slice raises SIGBUS once the file is cut short, so slices go
// only to the kernel, which answers EFAULT instead. Go code uses ReadAt.
type pages struct {
	size int64 // or 0, to map nothing
	once sync.Once
	data []byte
}

func (p *pages) mappedRange(file fileUser, offset, length int64) []byte {
	p.once.Do(func() {
		// Some filesystems cannot map, and some jobs have little address space. Reading still works.
		if mappings.Load() >= maxMappings {
			return
		}
		if err := file.use(p.mapFile); err == nil {
			mappings.Add(1)
		}
	})
	if p.data == nil {
		return nil
	}
	return p.data[offset : offset+length : offset+length]
}

func (p *pages) mapFile(file *os.File) (err error) {
	p.data, err = unix.Mmap(int(file.Fd()), 0, int(p.size), unix.PROT_READ, unix.MAP_SHARED)
	return err
}

func (p *pages) unmap() error {
	p.once.Do(func() {}) // waits for a mapping under way, and prevents a later one
	data := p.data
	if data == nil {
		return nil
	}
	p.data = nil
	mappings.Add(-1)
	return unix.Munmap(data)
}

// A fileUser runs work on an open file.
type fileUser interface {
	use(work func(*os.File) error) error
}

// Mapping is a file that stays open, with its pages.
type Mapping struct {
	*os.File
	pages pages
}

// NewMapping takes over file, of which it maps the first size bytes.
// With a size of 0 it never maps.
func NewMapping(file *os.File, size int64) *Mapping {
	return &Mapping{File: file, pages: pages{size: size}}
}

func (m *Mapping) use(work func(*os.File) error) error { return work(m.File) }

// MappedRange returns part of the mapping, valid until Close, or nil if the file is not mapped.
func (m *Mapping) MappedRange(offset, length int64) []byte {
	return m.pages.mappedRange(m, offset, length)
}

// Prefetch reads part of the file into the page cache. It is a hint, which may be given at any time.
func (m *Mapping) Prefetch(offset, length int64) { prefetch(m, offset, length) }

// Close unmaps and closes the file.
func (m *Mapping) Close() error { return errors.Join(m.pages.unmap(), m.File.Close()) }
