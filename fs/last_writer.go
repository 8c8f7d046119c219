//go:build linux && !portable

package fs

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// A lastWriter is the process that has last written through an open file, or else the one that opened it.
// Others may hold the file only because they were forked, as the workers of a pool do, and their end means nothing.
type lastWriter struct {
	mu      sync.Mutex
	thread  uint32
	process string
}

// record notes that a thread, which is waiting for its answer, has opened or changed the file.
func (w *lastWriter) record(thread uint32) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if thread != w.thread {
		w.thread = thread
		w.process = readThreadStatus(thread).field("Tgid")
	}
}

// wasKilled reports whether a thread that is closing the file belongs to the writer, and a signal has ended it.
func (w *lastWriter) wasKilled(thread uint32) bool {
	status := readThreadStatus(thread)
	w.mu.Lock()
	isWriter := w.process != "" && w.process == status.field("Tgid")
	w.mu.Unlock()
	// A thread that exits gives up its memory before its files. Any other may be closing files for exec,
	// and then reading its stat would wait for the answer to this request.
	isExiting := status.field("VmSize") == ""
	return isWriter && isExiting && exitStatus(thread).Signaled()
}

// exitStatus returns that of an exiting thread, or 0 if this process may not see it.
func exitStatus(thread uint32) syscall.WaitStatus {
	const exitCodeField = 52 - 3 // proc_pid_stat(5) counts from 1, and the name is field 2
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", thread))
	text := string(stat)
	fields := strings.Fields(text[strings.LastIndexByte(text, ')')+1:])
	if len(fields) <= exitCodeField {
		return 0
	}
	code, _ := strconv.ParseUint(fields[exitCodeField], 10, 32)
	return syscall.WaitStatus(code)
}
