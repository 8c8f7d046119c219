package sys

import (
	"os"

	"golang.org/x/sys/unix"
)

// Space is the free space of a file system, in bytes.
type Space struct {
	Available int64 // to an ordinary user
	Free      int64 // with the part that is reserved for root
}

// DiskSpace returns the free space of the file system that holds path. It is unknown if path cannot be reached,
// or if the file system states no size, as ramfs and mounts of object stores do.
func DiskSpace(path string) (space Space, known bool) {
	var stat unix.Statfs_t
	if unix.Statfs(path, &stat) != nil {
		return Space{}, false
	}
	return spaceOf(&stat)
}

// FileDiskSpace is [DiskSpace] for an open file.
func FileDiskSpace(file *os.File) (space Space, known bool) {
	var stat unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &stat) != nil {
		return Space{}, false
	}
	return spaceOf(&stat)
}

func spaceOf(stat *unix.Statfs_t) (space Space, known bool) {
	unit := blockSize(stat)
	return Space{Available: int64(stat.Bavail) * unit, Free: int64(stat.Bfree) * unit}, stat.Blocks > 0
}

// A FileSystem is a kind of file system.
type FileSystem int

// The kinds of file system that call for different treatment.
const (
	// OtherFileSystem may be shared with other machines, as NFS and Lustre are.
	OtherFileSystem FileSystem = iota
	// LocalFileSystem is written only through this kernel, so a [Watch] and a lease see every writer.
	LocalFileSystem
	// FUSEFileSystem may have to download or compute the bytes of any read.
	FUSEFileSystem
)

// KeepSize is the mode of [Allocate] that reserves blocks past the end of a file without making it longer.
const KeepSize = 1
