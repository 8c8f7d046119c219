//go:build linux && !portable

package fs_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"tensorfs/formats"
	"tensorfs/fs"
	"tensorfs/internal/mount/mounts"
	"tensorfs/internal/test/fixture"
)

func TestUnmountOfADetachedTreeInUseFails(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil && os.Getenv("CI") == "" {
		t.Skip("needs FUSE: ", err)
	}
	device.Close()
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	source, dir := t.TempDir()+"/model.safetensors", t.TempDir()
	check(os.WriteFile(source, fixture.Safetensors(map[string][]byte{"w": {1}}), 0o600))
	m, err := formats.Open(source, nil)
	check(err)
	defer m.Close()
	server, err := fs.Mount(m, dir, nil)
	check(err)
	defer func() { check(server.Unmount()) }()

	user := exec.Command("sh", "-c", `cd "$0" && echo && exec cat`, dir)
	input, err := user.StdinPipe()
	check(err)
	output, err := user.StdoutPipe()
	check(err)
	check(user.Start())
	defer func() { input.Close(); check(user.Wait()) }()
	_, err = output.Read(make([]byte, 1))
	check(err)

	mount, err := mounts.Find(dir)
	check(err)
	check(mount.Detach())
	if err := server.Unmount(); err == nil || !strings.Contains(err.Error(), "still in use") {
		t.Errorf("got %v", err)
	}
}
