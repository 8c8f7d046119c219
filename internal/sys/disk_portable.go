//go:build !linux || portable

package sys

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func blockSize(stat *unix.Statfs_t) int64 {
	return int64(stat.Bsize) //nolint:unconvert // its type differs between systems
}

// FileSystemOf cannot tell the kinds apart.
func FileSystemOf(*os.File) FileSystem { return OtherFileSystem }

// Allocate is not supported.
func Allocate(_ *os.File, _ uint32, _, _ int64) error { return unix.EOPNOTSUPP }

// CopyRange is not supported.
func CopyRange(_, _ *os.File, _, _ int64) (int64, error) { return 0, errors.ErrUnsupported }

// CloneFrom is not supported.
func CloneFrom(_, _ *os.File, _ int64) error { return errors.ErrUnsupported }

// StartWriteback does nothing.
func StartWriteback(_ *os.File, _, _ int64) {}

// CreateUnnamed is not supported.
func CreateUnnamed(string, os.FileMode) (*os.File, error) { return nil, errors.ErrUnsupported }

// LinkUnnamed is not supported.
func LinkUnnamed(*os.File, string) error { return errors.ErrUnsupported }

// RenameNoReplace renames a file, or fails with EEXIST if the new name was taken an instant before.
func RenameNoReplace(from, to string) error { return renameIfAbsent(from, to) }
