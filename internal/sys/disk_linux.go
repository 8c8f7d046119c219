//go:build linux && !portable

package sys

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func blockSize(stat *unix.Statfs_t) int64 {
	return int64(stat.Frsize) //nolint:unconvert // narrower on 32-bit machines
}

// FileSystemOf returns the kind of file system that holds file.
func FileSystemOf(file *os.File) FileSystem {
	const zfsMagic = 0x2fc12fc1
	var stat unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &stat) != nil {
		return OtherFileSystem
	}
	switch uint32(stat.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, zfsMagic,
		unix.BCACHEFS_SUPER_MAGIC, unix.TMPFS_MAGIC, unix.RAMFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC,
		unix.SQUASHFS_MAGIC, unix.EROFS_SUPER_MAGIC_V1, unix.MSDOS_SUPER_MAGIC, unix.EXFAT_SUPER_MAGIC:
		return LocalFileSystem
	case unix.FUSE_SUPER_MAGIC:
		return FUSEFileSystem
	}
	return OtherFileSystem
}

// Allocate is fallocate(2). Its error is a bare errno.
func Allocate(file *os.File, mode uint32, offset, length int64) error {
	return IgnoringEINTR(func() error { return unix.Fallocate(int(file.Fd()), mode, offset, length) })
}

// CopyRange has the kernel copy up to length bytes at offset in from to the current position of to.
// The two share their blocks where the file system can.
func CopyRange(to, from *os.File, offset, length int64) (int64, error) {
	n, err := unix.CopyFileRange(int(from.Fd()), &offset, int(to.Fd()), nil, int(length), 0)
	return int64(max(n, 0)), err
}

// CloneFrom makes the start of to a reflink of the bytes of from, from offset to its end.
func CloneFrom(to, from *os.File, offset int64) error {
	source := unix.FileCloneRange{Src_fd: int64(from.Fd()), Src_offset: uint64(offset)}
	return unix.IoctlFileCloneRange(int(to.Fd()), &source)
}

// StartWriteback starts to write a range of file to the disk, and does not wait. It is a hint.
func StartWriteback(file *os.File, offset, length int64) {
	_ = unix.SyncFileRange(int(file.Fd()), offset, length, unix.SYNC_FILE_RANGE_WRITE)
}

// CreateUnnamed creates a file in folder that has no name until [LinkUnnamed] gives it one. It is open for writing.
func CreateUnnamed(folder string, mode os.FileMode) (*os.File, error) {
	file, err := os.OpenFile(folder, os.O_WRONLY|unix.O_TMPFILE, mode)
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(procPath(file)); err != nil { // without /proc, it could never be linked
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// LinkUnnamed gives a file of [CreateUnnamed] a name, which must be free.
func LinkUnnamed(file *os.File, path string) error {
	return unix.Linkat(unix.AT_FDCWD, procPath(file), unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW)
}

// RenameNoReplace renames a file, or fails with EEXIST if the new name is taken.
func RenameNoReplace(from, to string) error {
	err := unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_NOREPLACE)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOSYS) { // NFS has no such flag
		return renameIfAbsent(from, to)
	}
	return err
}
