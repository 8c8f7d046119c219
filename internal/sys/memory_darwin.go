package sys

import "golang.org/x/sys/unix"

// TotalMemory returns the size of the machine's memory in bytes.
func TotalMemory() (uint64, error) { return unix.SysctlUint64("hw.memsize") }
