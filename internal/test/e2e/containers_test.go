package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"tensorfs/internal/test/fixture"
)

func TestADescriptorThatAnotherHasMountedIsServed(t *testing.T) {
	needFUSE(t)
	need(t, os.Geteuid() == 0, "root")
	source, dir := writeModel(t, fixture.Safetensors(map[string][]byte{"w": {1, 2}})), t.TempDir()
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	check(t, err)
	defer device.Close()
	// mount(8) stands in for Apptainer, so that this file builds everywhere.
	mounter := exec.Command("mount", "-i", "-t", "fuse", "-o", "fd=3,rootmode=40000,user_id=0,group_id=0", "test", dir)
	mounter.ExtraFiles = []*os.File{device}
	check(t, mounter.Run())
	defer func() { _ = exec.Command("umount", "-l", dir).Run() }()

	server := exec.Command("setpriv", "--bounding-set=-all", "--inh-caps=-all", binary, "mount",
		"-f", source, "/dev/fd/3")
	server.ExtraFiles = []*os.File{device}
	check(t, server.Start())
	defer func() { _ = server.Process.Kill() }()
	device.Close()
	data, err := os.ReadFile(dir + "/w.bin")
	if err != nil || !bytes.Equal(data, []byte{1, 2}) {
		t.Errorf("got %v, %v", data, err)
	}
	if err := os.Remove(dir + "/w.bin"); !errors.Is(err, syscall.EROFS) {
		t.Errorf("removing a file gives %v", err)
	}
	check(t, exec.Command("umount", dir).Run())
	check(t, server.Wait())
}

func TestADescriptorOfSomethingElseIsRefused(t *testing.T) {
	needFUSE(t)
	source := writeModel(t, fixture.Safetensors(map[string][]byte{"w": {1}}))
	wantFailure(t, run(t, binary, "mount", "-f", source, "/dev/fd/1"), 4, "not one of /dev/fuse")
	wantFailure(t, run(t, binary, "mount", source, "/dev/fd/1"), 2, "add -f")
}

// The proxy enters the test's own mount namespace, where there is a /dev/fuse, and mounts there.
func TestAProxyForFusermountMountsWhereThereIsNoDevice(t *testing.T) {
	needFUSE(t)
	need(t, os.Geteuid() == 0, "root")
	helper, err := exec.LookPath("fusermount3")
	need(t, err == nil, "the fuse3 package")
	source, dir, tools := writeModel(t, fixture.Safetensors(map[string][]byte{"w": {7}})), t.TempDir(), t.TempDir()
	proxy := fmt.Sprintf("#!/bin/sh\nexec nsenter --mount=\"$PRIVILEGED\" %s \"$@\"\n", helper)
	check(t, os.WriteFile(tools+"/fusermount3", []byte(proxy), 0o755))

	server := exec.Command("unshare", "--mount", "sh", "-c", `mount -t tmpfs none /dev && exec "$@"`, "sh",
		binary, "mount", "-f", source, dir)
	server.Env = append(os.Environ(), "PATH="+tools+":"+os.Getenv("PATH"),
		fmt.Sprintf("PRIVILEGED=/proc/%d/ns/mnt", os.Getpid()))
	server.Stderr = t.Output()
	check(t, server.Start())
	defer func() { _ = exec.Command("umount", "-l", dir).Run() }()
	defer func() { _ = server.Process.Kill() }()
	await(t, func() bool { return isMounted(t, dir) })
	if data, err := os.ReadFile(dir + "/w.bin"); err != nil || !bytes.Equal(data, []byte{7}) {
		t.Errorf("got %v, %v", data, err)
	}
	check(t, exec.Command("umount", dir).Run())
	check(t, server.Wait())
}

func TestTheSameMountCanBeAskedForAgain(t *testing.T) {
	source := writeModel(t, fixture.Safetensors(map[string][]byte{"a": {1}, "b": {2}}))
	m := mount(t, source, "--drop", "a")
	server := m.status().PID
	again := func(flags ...string) result {
		command := []string{"mount", "--cache-dir", m.status().Cache.Dir, source, m.root}
		return run(t, binary, append(command, flags...)...)
	}
	if done := again("--drop=a"); done.status != 0 || m.status().PID != server {
		t.Errorf("got %+v", done)
	}
	for _, flags := range [][]string{{}, {"--drop=b"}, {"--drop=a", "--nest"}, {"--drop=a", "--no-verify"}} {
		wantFailure(t, again(flags...), 4, "already mounted there, with other flags or from before it changed")
	}
	wantFailure(t, run(t, binary, "mount", abc(t), m.root), 4, "already mounted there; run")
	check(t, os.WriteFile(source, fixture.Safetensors(map[string][]byte{"a": {1}, "b": {3}}), 0o644))
	wantFailure(t, again("--drop=a"), 4, "already mounted there, with other flags or from before it changed")
}

func TestAShardedViewHasTheFilesThatConvertWrites(t *testing.T) {
	source := writeModel(t, fixture.Safetensors(vectors(12, 1000)))
	out := t.TempDir() + "/out/"
	if done := run(t, binary, "convert", source, out, "--max-shard-size", "3500"); done.status != 0 {
		t.Fatalf("got %+v", done)
	}
	if written, _ := filepath.Glob(out + "*"); len(written) != 5 {
		t.Fatalf("convert wrote %q", written)
	}
	for _, flags := range [][]string{{}, {"--writable", "--overlay", t.TempDir()}} {
		m := mount(t, source, append(flags, "--max-shard-size=3500")...)
		output, err := exec.Command("diff", "-r", out, m.path(".tensorfs/safetensors")).CombinedOutput()
		if err != nil {
			t.Errorf("%q: %s", flags, output)
		}
	}
}
