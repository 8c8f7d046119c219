// Package source gives the bytes and the identity of a model's files.
//
// Files come from the disk, from memory or from a server, and a [Folder] owns those of one model.
//
// A local file is held open, so deleting it or renaming over it changes nothing, unless
// there are more than the process may keep open: see [Descriptors].
// Once it is cut or rewritten in place, every read fails with tensor.ErrChanged.
//
// A remote file is pinned to one version, and is read in blocks through the cache.
package source

import (
	"context"
	"time"

	"tensorfs/formats/tensor"
)

// File is a model file. Its ReadAt never returns bytes of another version.
type File interface {
	tensor.File
	// Path is the file's path or address as the user would write it, for messages.
	Path() string
	// Identity differs between any two versions of any two files.
	Identity() string
	ModTime() time.Time
	// ReadFull fills p, which lies within the file. It waits for a server only as long as ctx lasts.
	ReadFull(ctx context.Context, p []byte, offset int64) error
	// Check fails once the file is no longer what was opened.
	Check() error
	// MappedRange returns those bytes of the file's memory mapping, or nil if it has none. Only the kernel may touch
	// them, since they raise SIGBUS once the file is cut. The caller calls Check first.
	MappedRange(offset, length int64) []byte
	// Prefetch is a hint that those bytes will be read soon.
	Prefetch(offset, length int64)
}
