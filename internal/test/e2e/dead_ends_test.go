package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/internal/test/fixture"
)

func TestUnmountFreesTheReadersOfAStuckMount(t *testing.T) {
	need(t, os.Geteuid() == 0, "root")
	m := mount(t, writeModel(t, rawAndZstd([]byte("hello"))))
	suspend(t, m.status().PID)
	reader := exec.Command("cat", m.path("raw.bin"))
	check(t, reader.Start())
	succeed(t, binary, "unmount", m.root)
	if reader.Wait() == nil || isMounted(t, m.root) {
		t.Error("the reader did not fail, or the mount is still there")
	}
}

func TestAnOrdinaryUserFreesAStuckMountOrIsToldHow(t *testing.T) {
	_, err := exec.LookPath("fusermount3")
	need(t, err == nil, "the fuse3 package")
	const script = `"$0" mount a,b.zt m
		server=$(sed -n 's/.*"pid": *\([0-9]*\).*/\1/p' m/.tensorfs/status.json)
		kill -STOP "$server"; trap 'kill "$server"; kill -CONT "$server"' EXIT
		while grep -sh '^State:' /proc/"$server"/task/*/status | grep -qv stopped; do sleep 0.01; done # as in suspend
		"$0" unmount m; test ! -e m`
	const hideControls = "mount -t tmpfs none /sys/fs/fuse"
	wantFailure(t, asOrdinaryUser(t, hideControls, script), 4, "sudo umount -f")
	const showControls = hideControls +
		"; mkdir /sys/fs/fuse/connections; mount -t fusectl none /sys/fs/fuse/connections"
	if r := asOrdinaryUser(t, showControls, script); r.status != 0 {
		t.Errorf("%+v", r)
	}
}

// withoutHome leaves the program no folder for its cache or its log, and returns its empty temporary folder.
func withoutHome(t *testing.T) (temporary string) {
	temporary = t.TempDir()
	t.Setenv("HOME", fixture.Write(t, nil, t.TempDir(), "a file"))
	t.Setenv("XDG_CACHE_HOME", "")
	t.Setenv("XDG_STATE_HOME", "")
	t.Setenv("TMPDIR", temporary)
	return temporary
}

func TestAServerWithoutAHomeLogsToATemporaryFile(t *testing.T) {
	source, dir := writeModel(t, rawAndZstd([]byte("hello"))), mountpoint(t)
	temporary := withoutHome(t)
	r := run(t, binary, "mount", source, dir)
	logs, _ := filepath.Glob(temporary + "/*.log")
	if r.status != 0 || len(logs) != 1 || r.stderr != "" {
		t.Fatalf("got %+v, and the logs %q", r, logs)
	}
	if text, _ := os.ReadFile(logs[0]); !strings.Contains(string(text), "mounted") {
		t.Errorf("the log holds %q", text)
	}
	succeed(t, binary, "unmount", dir)
	await(t, func() bool { return isEmptyFolder(temporary) })
}

func TestWithoutAHomeTheCacheIsTemporary(t *testing.T) {
	source, dir := writeModel(t, rawAndZstd([]byte("hello"))), mountpoint(t)
	out := filepath.Join(t.TempDir(), "out.safetensors")
	temporary := withoutHome(t)
	for _, args := range [][]string{
		{"cat", source, "zstd"}, {"stats", source}, {"diff", source, source}, {"verify", source},
		{"convert", source, out},
	} {
		succeed(t, binary, args...)
		if !isEmptyFolder(temporary) {
			t.Fatalf("%s leaves temporary files", args[0])
		}
	}
	succeed(t, binary, "mount", source, dir)
	m := mounted{t, dir}
	m.wantBytes("zstd.bin", []byte("hello"))
	m.open("zstd.bin") // a busy mount ends in another way than an idle one
	check(t, unix.Kill(m.status().PID, unix.SIGTERM))
	await(t, func() bool { return isEmptyFolder(temporary) })
}

func isEmptyFolder(dir string) bool {
	entries, err := os.ReadDir(dir)
	return err == nil && len(entries) == 0
}
