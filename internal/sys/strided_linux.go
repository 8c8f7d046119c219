//go:build !portable

package sys

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// CopyStrided fills dst with runs of run bytes that start stride bytes apart in src. It takes whole runs.
// The kernel copies, so src may be the mapping of a file that is cut meanwhile: that gives an error, and no SIGBUS.
func CopyStrided(dst, src []byte, run, stride int) error {
	var runs [256]unix.Iovec
	for offset := 0; len(dst) > 0; {
		count := min(len(dst)/run, len(runs))
		for i := range count {
			runs[i].Base = &src[offset : offset+run][0]
			runs[i].SetLen(run)
			offset += stride
		}
		if err := copyRuns(dst[:count*run], runs[:count]); err != nil {
			return os.NewSyscallError("process_vm_writev", err)
		}
		dst = dst[count*run:]
	}
	return nil
}

// copyRuns writes to this process as if it were another. The runs are the local side, since Linux pins
// the pages of each remote range, which takes longer than copying a short one.
func copyRuns(dst []byte, runs []unix.Iovec) error {
	remote := unix.Iovec{Base: &dst[0]} // unlike a RemoteIovec it holds a pointer, which follows a stack that moves
	remote.SetLen(len(dst))
	copied, _, errno := unix.Syscall6(unix.SYS_PROCESS_VM_WRITEV, uintptr(unix.Getpid()),
		uintptr(unsafe.Pointer(&runs[0])), uintptr(len(runs)), uintptr(unsafe.Pointer(&remote)), 1, 0)
	switch {
	case errno != 0:
		return errno
	case int(copied) < len(dst):
		return unix.EFAULT
	}
	return nil
}
