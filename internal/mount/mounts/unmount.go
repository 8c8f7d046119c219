package mounts

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/internal/names"
	"tensorfs/internal/sys"
)

// Unmount removes the tensorfs mount on dir, and dir itself if it was made for
// the mount. A lazy unmount succeeds while files are open, and leaves them readable.
// Any other unmounts a stuck mount by force.
func Unmount(dir string, lazy bool) error {
	dir, err := Resolve(dir)
	if err != nil {
		return err
	}
	// Also when nothing is mounted: a killed server and fusermount3 leave the folder.
	defer removeMadeFolder(dir)
	mount, err := Find(dir)
	if err != nil {
		return err
	}
	health := mount.probe()
	if health.State == Stuck && !lazy {
		return mount.unmountByForce()
	}
	err = mount.unmount(lazy || health.State == Dead) // a dead mount's users can read nothing more
	if errors.Is(err, unix.EBUSY) {
		// A writable mount is busy until it has published a file that was just closed.
		time.Sleep(100 * time.Millisecond)
		err = mount.unmount(false)
	}
	if err == nil && !lazy && health.State == Live {
		// The server must let go of the source, whose disk the user may unmount next.
		sys.AwaitExit(health.PID, time.Second)
	}
	if errors.Is(err, unix.EBUSY) {
		return fmt.Errorf("%s: the mount is busy: a program has a file open or its working folder there; "+
			"close it, or run `tensorfs unmount --lazy %s`", dir, names.ShellWord(dir))
	}
	return err
}

// unmountByForce fails the requests that wait for a stuck server, which frees their processes, and detaches the mount.
func (m Mount) unmountByForce() error {
	err := sys.Unmount(m.Dir, sys.UnmountByForce|sys.UnmountLazily)
	if err == nil || !m.Current() {
		return nil
	}
	if err := m.abortConnection(); err == nil {
		return m.unmount(true)
	}
	return fmt.Errorf("%s: the mount is stuck: its server does not answer, and unmounting by force needs root; "+
		"run `sudo umount -f %s`", m.Dir, names.ShellWord(m.Dir))
}

// abortConnection cuts the kernel's connection to the server. The user who mounted may do that, if fusectl is mounted.
func (m Mount) abortConnection() error {
	control, err := os.OpenFile(fmt.Sprintf("/sys/fs/fuse/connections/%d/abort", m.minor), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = control.WriteString("1")
	return errors.Join(err, control.Close())
}

// Detach unmounts lazily, unless another mount has taken the folder.
func (m Mount) Detach() error {
	if !m.Current() {
		return nil
	}
	return m.unmount(true)
}

// Unmount unmounts, unless the mount is busy.
func (m Mount) Unmount() error { return m.unmount(false) }

// Current reports whether the folder still shows this mount. It assumes so if the table cannot be read.
func (m Mount) Current() bool {
	table, err := readTable()
	return err != nil || table[m.Dir] == m
}

func (m Mount) unmount(lazy bool) error {
	var how sys.UnmountMode
	if lazy {
		how = sys.UnmountLazily
	}
	err := sys.Unmount(m.Dir, how)
	if errors.Is(err, unix.EPERM) {
		err = fusermount(m.Dir, lazy)
	}
	if err != nil && m.Current() { // otherwise someone else was quicker
		return fmt.Errorf("%s: cannot unmount: %w", m.Dir, err)
	}
	return nil
}

// Helper returns the program that go-fuse mounts with for an ordinary user, or "" if there is none.
func Helper() string {
	for _, name := range []string{"fusermount3", "/bin/fusermount3", "fusermount", "/bin/fusermount"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	return ""
}

// fusermount unmounts through the setuid helper, as an ordinary user must.
func fusermount(dir string, lazy bool) error {
	flags := "-u"
	if lazy {
		flags = "-uz"
	}
	helper := exec.Command(cmp.Or(Helper(), "fusermount3"), flags, "--", dir)
	helper.Env = append(os.Environ(), "LC_ALL=C") // its message is all that tells why it failed
	output, err := helper.CombinedOutput()
	message := strings.TrimSpace(string(output))
	switch {
	case err == nil:
		return nil
	case errors.Is(err, exec.ErrNotFound):
		return errors.New("fusermount3 is missing; install the fuse3 package")
	case strings.HasSuffix(strings.ToLower(message), "resource busy"):
		return unix.EBUSY
	case strings.Contains(message, "not found in"):
		return errors.New("only the user who mounted it, or root, can")
	case message != "":
		return errors.New(message)
	}
	return fmt.Errorf("fusermount3: %w", err)
}
