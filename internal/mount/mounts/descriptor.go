package mounts

import (
	"strconv"
	"strings"
)

// Descriptor returns N if a mount point is "/dev/fd/N", which stands for a FUSE descriptor that is mounted already.
func Descriptor(dir string) (fd int, isDescriptor bool) {
	number, hasPrefix := strings.CutPrefix(dir, "/dev/fd/")
	fd, err := strconv.Atoi(number)
	return fd, hasPrefix && err == nil && fd > 0
}
