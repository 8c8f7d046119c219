//go:build linux && !portable

package fs

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"tensorfs/internal/lazy"
)

// smallReaders take a few KiB at a time, whatever block size stat suggests.
var smallReaders = []string{"head", "tail", "tar"}

// Blocks of 64K or more. dd's default is 512 bytes.
var largeBlocks = lazy.Regexp(`\x00i?bs=(\d+[MG]|(\d{3,}|[7-9]\d|6[4-9])[kK]|\d{6,}|65536)`)

// readsSmall reports whether the program that a thread runs is known for small reads.
// A file cannot change from direct to cached while it is open, and such a program opens it only once.
func readsSmall(thread uint32) bool {
	comm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", thread))
	if name := strings.TrimSpace(string(comm)); name != "dd" {
		return slices.Contains(smallReaders, name)
	}
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", thread))
	return !largeBlocks().Match(line)
}
