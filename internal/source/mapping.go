package source

import (
	"os"
	"runtime"
	"runtime/debug"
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

	warming sync.RWMutex // keeps Close from unmapping under Warm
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

// Warm brings part of the mapping into the page tables and the processor's
// cache, so that the kernel copies from it faster.
// It may be called at any time, also after Close.
func (m *Mapping) Warm(offset, length int64) {
	const cacheLine = 64
	m.warming.RLock()
	defer m.warming.RUnlock()
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { _ = recover() }() // the file was cut: the read that follows will say so
	var sum byte
	skew := offset % int64(os.Getpagesize())
	data := m.Slice(offset-skew, length+skew)
	// Wait for the disk in a system call: a page fault would hold up the garbage collector, and with it every request.
	if unix.Madvise(data, unix.MADV_POPULATE_READ) != nil {
		return
	}
	for i := 0; i < len(data); i += cacheLine {
		sum += data[i]
	}
	runtime.KeepAlive(sum)
}

// Close unmaps and closes the file.
func (m *Mapping) Close() error {
	m.warming.Lock()
	defer m.warming.Unlock()
	m.once.Do(func() {})
	if m.data != nil {
		if err := unix.Munmap(m.data); err != nil {
			return err
		}
		m.data = nil
	}
	return m.File.Close()
}
