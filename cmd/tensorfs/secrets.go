package main

import (
	"os"
	"strings"
	"unsafe"

	"tensorfs/internal/source/remote"
)

// hideSecrets returns the program's arguments.
// It also blanks the secrets of addresses in the process's command line, which every user can read.
func hideSecrets() (args []string) {
	for _, arg := range os.Args[1:] {
		args = append(args, strings.Clone(arg))
		if shown := remote.Redact(arg); len(shown) < len(arg) {
			// These strings lie in the memory that /proc/PID/cmdline shows.
			copy(unsafe.Slice(unsafe.StringData(arg), len(arg)), shown+strings.Repeat(" ", len(arg)))
		}
	}
	return args
}
