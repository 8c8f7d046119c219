package source

import (
	"os"
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/internal/sys"
)

// canCopyStrided is false on other systems than Linux, and in sandboxes that forbid the system call.
var canCopyStrided = sync.OnceValue(func() bool {
	return sys.CopyStrided(make([]byte, 1), []byte{1}, 1, 1) == nil
})

// A StridedReader reads many short runs of a file in one system call, by having the kernel copy them from the mapping.
type StridedReader struct {
	file    *localFile
	mapping []byte
}

// NewStridedReader returns nil if the file is not local and mapped, or the system cannot copy so.
func NewStridedReader(file tensor.File) *StridedReader {
	local, isLocal := file.(*localFile)
	if !isLocal || !canCopyStrided() {
		return nil
	}
	mapping := local.MappedRange(0, local.Size())
	if mapping == nil {
		return nil
	}
	return &StridedReader{file: local, mapping: mapping}
}

// Read fills p with whole runs of run bytes, which start stride bytes apart from offset on and lie within the file.
// Like ReadAt, it fails if the file has changed.
func (r *StridedReader) Read(p []byte, offset, run, stride int64) error {
	err := Use(r.file, func(*os.File) error { // the file is not unmapped while it is in use
		return sys.CopyStrided(p, r.mapping[offset:], int(run), int(stride))
	})
	if err == nil {
		return nil
	}
	// The kernel reports every failure of a mapping as a bad address. Plain reads give the cause.
	for ; len(p) > 0; p = p[run:] {
		if _, err := r.file.ReadAt(p[:run], offset); err != nil {
			return err
		}
		offset += stride
	}
	return nil
}
