package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/internal/sys"
	"tensorfs/internal/test/fixture"
)

var example = fixture.Path("zt1/example.zt")

func wantGone(t *testing.T, dir string) {
	t.Helper()
	if _, err := os.Lstat(dir); isMounted(t, dir) || !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%s is left behind: %v", dir, err)
	}
}

// await polls until happened reports true, for at most a minute.
func await(t *testing.T, happened func() bool) {
	t.Helper()
	for start := time.Now(); !happened(); {
		if time.Since(start) > time.Minute {
			t.Fatal("gave up waiting")
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func TestBadSourcesLeaveNothingMounted(t *testing.T) {
	whole := rawAndZstd(weights)
	for cause, source := range map[string]string{
		"truncated":    writeModel(t, whole[:len(whole)/2]),
		"not a model":  writeModel(t, []byte("some notes\n")),
		"no such file": filepath.Join(t.TempDir(), "missing"),
		"gone":         writeModel(t, []byte(`{"weight_map": {"a": "gone"}}`)),
	} {
		dir := mountpoint(t)
		wantFailure(t, run(t, binary, "mount", source, dir), 3, source, cause)
		wantGone(t, dir)
	}
}

func TestFailedMounts(t *testing.T) {
	m, dir := mount(t, example), mountpoint(t)
	wantFailure(t, run(t, binary, "mount", example, m.root), 4, m.root)
	wantFailure(t, run(t, binary, "mount", example, example), 4, example)
	wantFailure(t, run(t, binary, "unmount", t.TempDir()), 4)
	wantFailure(t, run(t, binary, "mount", "-o", "nonsense", example, dir), 2, "nonsense")
	wantGone(t, dir)
}

func TestStatusAndUnmount(t *testing.T) {
	m := mount(t, example)
	if listed := succeed(t, binary, "status"); !strings.Contains(listed, m.root) {
		t.Errorf("status lacks the mount:\n%s", listed)
	}
	line, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", m.status().PID))
	if !bytes.Contains(line, []byte(example)) || !bytes.Contains(line, []byte(m.root)) {
		t.Errorf("the server's command line is %q, %v", line, err)
	}
	held := m.open("__index__.json")
	wantFailure(t, run(t, binary, "unmount", m.root), 4, "busy", "--lazy")
	held.Close()
	succeed(t, binary, "umount", m.root)
	wantGone(t, m.root)
}

func TestAFolderThatExistedIsKept(t *testing.T) {
	dir := mountpoint(t)
	check(t, os.Mkdir(dir, 0o755))
	succeed(t, binary, "mount", example, dir)
	succeed(t, binary, "unmount", dir)
	if entries, err := os.ReadDir(dir); err != nil || len(entries) > 0 {
		t.Errorf("%v, %v", entries, err)
	}
}

// kill returns once the server has closed all its files. Its connection ends sooner than its lock on an overlay.
func (m mounted) kill() {
	server := m.status().PID
	check(m.t, unix.Kill(server, unix.SIGKILL))
	sys.AwaitExit(server, time.Minute)
	await(m.t, func() bool { return errors.Is(unix.Statfs(m.root, &unix.Statfs_t{}), unix.ENOTCONN) })
}

func TestAKilledServerIsClearedUp(t *testing.T) {
	m := mount(t, example)
	m.kill()
	succeed(t, binary, "mount", example, m.root)
	m.kill()
	succeed(t, binary, "unmount", m.root)
	wantGone(t, m.root)
}

func TestSignalsUnmountAForegroundServer(t *testing.T) {
	for _, signal := range []os.Signal{unix.SIGINT, unix.SIGTERM} {
		dir := mountpoint(t)
		server := exec.Command(binary, "mount", "-f", example, dir)
		check(t, server.Start())
		await(t, func() bool { return unix.Access(dir+"/__index__.json", unix.R_OK) == nil })
		check(t, server.Process.Signal(signal))
		check(t, server.Wait())
		wantGone(t, dir)
	}
}

func TestAPathIsNeverReadAsAMountOption(t *testing.T) {
	source := fixture.Write(t, rawAndZstd(weights), t.TempDir(), "a,allow_other,b\\ c\n.zt")
	m := mount(t, source)
	m.wantBytes("raw.bin", weights)
	if options := succeed(t, "findmnt", "-no", "OPTIONS", m.root); strings.Contains(options, "allow_other") {
		t.Error(options)
	}
}

const nobody = 65534

// openFolder returns a scratch folder that any user may enter and write to.
func openFolder(t *testing.T) string {
	need(t, os.Geteuid() == 0, "root, to act as another user")
	dir := t.TempDir()
	check(t, errors.Join(os.Chmod(filepath.Dir(dir), 0o755), os.Chmod(dir, 0o777)))
	return dir
}

func TestOtherUsersNeedAllowOther(t *testing.T) {
	openFolder(t)
	for flag, allowed := range map[string]bool{
		"--allow-other=false": false, "--allow-other": true, "-oallow_other": true,
	} {
		cat := exec.Command("cat", mount(t, example, flag).path("__index__.json"))
		cat.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		if err := cat.Run(); (err == nil) != allowed {
			t.Errorf("%s: %v", flag, err)
		}
	}
}

// asOrdinaryUser runs script as nobody, in a mount namespace of its own whose
// /dev is a fresh one. prepare runs there first, as root.
func asOrdinaryUser(t *testing.T, prepare, script string) result {
	needFUSE(t)
	dir := openFolder(t)
	fixture.Write(t, rawAndZstd([]byte("hello")), dir, "a,b.zt")
	setUp := `cd "$1"; mount -t tmpfs -o mode=755 none /dev
		mknod -m 666 /dev/null c 1 3; mknod -m 666 /dev/fuse c 10 229
		` + prepare + `
		exec env XDG_CACHE_HOME="$1/cache" setpriv --reuid=65534 --regid=65534 --clear-groups sh -ec "$3" "$2"`
	return run(t, "unshare", "--mount", "sh", "-ec", setUp, "-", dir, binary, script)
}

func TestAnOrdinaryUserMountsThroughFusermount(t *testing.T) {
	_, err := exec.LookPath("fusermount3")
	need(t, err == nil, "the fuse3 package")
	r := asOrdinaryUser(t, "", `"$0" mount a,b.zt m; cat m/raw.bin m/zstd.bin || true; "$0" unmount m; test ! -e m`)
	if r.status != 0 || r.stdout != "hellohello" {
		t.Errorf("%+v", r)
	}
	hide := `for name in fusermount3 fusermount; do
		helper=$(command -v $name) || continue
		mount --bind /dev/null "$helper"
	done`
	wantFailure(t, asOrdinaryUser(t, hide, `"$0" mount a,b.zt m`), 4, "install", "fuse3")
	wantFailure(t, asOrdinaryUser(t, "rm /dev/fuse", `"$0" mount a,b.zt m`), 4, "--device /dev/fuse")
}

func TestAHeatMapNeverReplacesTheModel(t *testing.T) {
	data := fixture.Safetensors(map[string][]byte{"w": {1}})
	source := writeModel(t, data)
	wantFailure(t, run(t, binary, "stats", source, "w", "--png", source), 2, ".png")
	mounted{t, filepath.Dir(source)}.wantBytes("model", data)
}

func TestStringsAreSkippedByName(t *testing.T) {
	source := fixture.Path("onnx/string-tensor.onnx")
	for _, args := range [][]string{{"stats", "--json", source}, {"diff", "--json", source, source}} {
		if report := succeed(t, binary, args...); !strings.Contains(report, "\"skipped\": [\n") {
			t.Errorf("%s:\n%s", args[0], report)
		}
	}
}
