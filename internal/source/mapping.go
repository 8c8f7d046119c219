package source

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// Mapping is a file that is mapped when a slice of it is first needed.
//
// Touching a slice raises SIGBUS once the file is cut short, so slices go
// only to the kernel, which answers EFAULT instead. Go code uses ReadAt.
type Mapping struct {
	*os.File
	size int64
	once sync.Once
	data []byte
}

// NewMapping takes over file, of which it maps the first size bytes.
// With a size of 0 it never maps.
func NewMapping(file *os.File, size int64) *Mapping { return &Mapping{File: file, size: size} }

// Slice returns part of the mapping, valid until Close, or nil if the file is not mapped.
func (m *Mapping) Slice(offset, length int64) []byte {
	m.once.Do(func() {
		// Some filesystems cannot map, and some jobs have little address space. Reading still works.
		m.data, _ = unix.Mmap(int(m.Fd()), 0, int(m.size), unix.PROT_READ, unix.MAP_SHARED)
	})
	if m.data == nil {
		return nil
	}
	return m.data[offset : offset+length : offset+length]
}

// Close unmaps and closes the file.
func (m *Mapping) Close() error {
	m.once.Do(func() {})
	if m.data != nil {
		if err := unix.Munmap(m.data); err != nil {
			return err
		}
		m.data = nil
	}
	return m.File.Close()
}
