//go:build linux && !portable

package fs

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/internal/mount/mounts"
)

// The device number of /dev/fuse.
const fuseMajor, fuseMinor = 10, 229

// adoptDescriptor readies a descriptor of /dev/fuse that another process has mounted.
func adoptDescriptor(fd int) error {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return fmt.Errorf("descriptor %d is not open", fd)
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFCHR || stat.Rdev != unix.Mkdev(fuseMajor, fuseMinor) {
		return fmt.Errorf("descriptor %d is not one of /dev/fuse", fd)
	}
	return unix.SetNonblock(fd, false)
}

// mountThroughProxy has fusermount3 mount on dir, and returns the descriptor that it sends back.
// That program may be a proxy for a privileged one. A proxy needs this process's environment, which go-fuse
// would withhold, and may mount in another namespace, where go-fuse would look for the mount in vain.
func mountThroughProxy(dir string, settings *fuse.MountOptions) (fd int, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(pair[0])
	helperEnd := os.NewFile(uintptr(pair[1]), "fusermount3's socket")

	var message bytes.Buffer
	helper := exec.Command(mounts.Helper(), "-o", helperOptions(settings), "--", dir)
	helper.Env = append(os.Environ(), "_FUSE_COMMFD=3")
	helper.ExtraFiles = []*os.File{helperEnd}
	helper.Stdin = os.Stdin
	helper.Stdout, helper.Stderr = &message, &message
	err = helper.Start()
	helperEnd.Close()
	if err != nil {
		return 0, err
	}
	fd, err = receiveDescriptor(pair[0])
	if err == nil {
		go func() { _ = helper.Wait() }() // a proxy may stay for as long as the mount
		return fd, nil
	}
	_ = helper.Wait()
	return 0, fmt.Errorf("%w: %s", err, strings.TrimSpace(message.String()))
}

func helperOptions(settings *fuse.MountOptions) string {
	escape := strings.NewReplacer(`\`, `\\`, ",", `\,`)
	options := []string{"subtype=" + settings.Name, "fsname=" + escape.Replace(settings.FsName)}
	if settings.AllowOther {
		options = append(options, "allow_other")
	}
	return strings.Join(append(options, settings.Options...), ",")
}

func receiveDescriptor(socket int) (int, error) {
	control := make([]byte, unix.CmsgSpace(4))
	_, length, _, _, err := unix.Recvmsg(socket, make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return 0, err
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:length]); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) == 1 {
			return fds[0], nil
		}
	}
	return 0, errors.New("fusermount3 did not mount")
}
