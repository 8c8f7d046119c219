//go:build linux && !portable

package fs

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/internal/lazy"
	"tensorfs/internal/mount/mounts"
)

const containerHint = "start a container with `--device /dev/fuse --cap-add SYS_ADMIN` " +
	"(and, under AppArmor, `--security-opt apparmor=unconfined`)"

var allowsOthers = lazy.Regexp(`(?m)^\s*user_allow_other\s*(#.*)?$`)

// findObstacle returns why neither this process nor the usual fusermount3 can mount here, or nil.
func findObstacle() error {
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	switch {
	case err == nil:
		defer device.Close()
		// Containers that use a proxy often have an empty file here, to satisfy libfuse.
		if info, err := device.Stat(); err == nil && info.Mode().IsRegular() {
			return errors.New("/dev/fuse is an ordinary file: " + containerHint)
		}
	case errors.Is(err, unix.EACCES):
		if mounts.Helper() != "" {
			return errors.New("/dev/fuse is closed to this user: run `sudo chmod 666 /dev/fuse`")
		}
		return errors.New(
			"/dev/fuse is closed to this user: install the fuse3 package, or run `sudo chmod 666 /dev/fuse`")
	default:
		return fmt.Errorf("/dev/fuse: %w: run `sudo modprobe fuse`, or %s", errors.Unwrap(err), containerHint)
	}
	if os.Geteuid() == 0 && !hasSysAdmin() {
		return errors.New("root lacks CAP_SYS_ADMIN here: " + containerHint)
	}
	return nil
}

// chooseMounter decides whether fusermount3 is needed. It also finds what
// would make that program fail, since go-fuse reports only its exit status.
func chooseMounter(settings *fuse.MountOptions) error {
	if hasSysAdmin() {
		settings.DirectMountStrict = true
		return nil
	}
	if mounts.Helper() == "" {
		return errors.New(
			"fusermount3 is missing: install the fuse3 package (`sudo apt install fuse3` or `sudo dnf install fuse3`)")
	}
	if settings.AllowOther {
		if configuration, _ := os.ReadFile("/etc/fuse.conf"); !allowsOthers().Match(configuration) {
			return errors.New("letting other users in needs the line `user_allow_other` in /etc/fuse.conf")
		}
	}
	return nil
}

// hasSysAdmin reports whether this process has CAP_SYS_ADMIN.
func hasSysAdmin() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0
}

// explainRefusal adds the likely fix to a failed mount.
func explainRefusal(err error, dir string) error {
	switch {
	case errors.Is(err, os.ErrPermission):
		return fmt.Errorf("%w: %s", err, containerHint)
	case hasSysAdmin():
		return err
	case unix.Access(dir, unix.W_OK) != nil:
		return errors.New("an ordinary user can mount only on a folder that they may write to")
	}
	return fmt.Errorf("%s: mount on a folder of your own, or %s", strings.TrimSpace(err.Error()), containerHint)
}
