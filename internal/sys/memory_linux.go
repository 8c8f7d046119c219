package sys

import "golang.org/x/sys/unix"

// TotalMemory returns the size of the machine's memory in bytes.
// POSIX has no call for it, so each system has its own version, whatever the build tags.
func TotalMemory() (uint64, error) {
	var machine unix.Sysinfo_t
	err := unix.Sysinfo(&machine)
	return uint64(machine.Totalram) * uint64(machine.Unit), err //nolint:unconvert // narrower on 32-bit machines
}
