// Package e2e tests the built binary on real mounts. The server is always
// another process, so the tests themselves can be its clients.
package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/internal/mount/status"
	"tensorfs/internal/sys"
	"tensorfs/internal/test/fixture"
)

var binary string

func TestMain(m *testing.M) {
	if err := buildAndRun(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func buildAndRun(m *testing.M) error {
	dir, err := os.MkdirTemp("", "tensorfs-e2e")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := os.Chmod(dir, 0o755); err != nil { // other users run the binary too
		return err
	}
	binary = filepath.Join(dir, "tensorfs")
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	tags := "-tags="
	if i := slices.IndexFunc(info.Settings, func(s debug.BuildSetting) bool { return s.Key == "-tags" }); i >= 0 {
		tags += info.Settings[i].Value
	}
	build := exec.Command("go", "build", fmt.Sprint("-race=", race), tags, "-o", binary, "tensorfs/cmd/tensorfs")
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, output)
	}
	// A background server has no standard error, so its races go to files.
	os.Setenv("GORACE", "atexit_sleep_ms=0 log_path="+filepath.Join(dir, "race"))
	os.Setenv("XDG_CACHE_HOME", filepath.Join(dir, "cache"))
	os.Setenv("XDG_STATE_HOME", filepath.Join(dir, "state"))
	// A shell has its background jobs ignore SIGINT. Children inherit an ignored signal, but not a caught one.
	if signal.Ignored(unix.SIGINT) {
		signal.Notify(make(chan os.Signal, 1), unix.SIGINT)
	}
	if m.Run() != 0 {
		return errors.New("tests failed")
	}
	if races, _ := filepath.Glob(filepath.Join(dir, "race.*")); len(races) > 0 {
		report, _ := os.ReadFile(races[0])
		return fmt.Errorf("the binary has a data race:\n%s", report)
	}
	return nil
}

// need skips a test that this machine cannot run. In CI that is a failure.
func need(t *testing.T, has bool, what string) {
	t.Helper()
	switch {
	case has:
	case os.Getenv("CI") != "":
		t.Fatal("needs " + what)
	default:
		t.Skip("needs " + what)
	}
}

func needFUSE(t *testing.T) {
	t.Helper()
	if !sys.CanMount {
		t.Skip("this build cannot mount")
	}
	need(t, unix.Access("/dev/fuse", unix.R_OK|unix.W_OK) == nil, "/dev/fuse")
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type result struct {
	status         int
	stdout, stderr string
}

// run captures output through pipes, so it hangs if a server keeps them open.
func run(t *testing.T, program string, args ...string) result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	command := exec.Command(program, args...)
	command.Stdout, command.Stderr = &stdout, &stderr
	if err := command.Run(); command.ProcessState == nil {
		t.Fatal(err)
	}
	return result{command.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

func succeed(t *testing.T, program string, args ...string) string {
	t.Helper()
	r := run(t, program, args...)
	if r.status != 0 {
		t.Fatalf("%s %q: status %d\n%s%s", program, args, r.status, r.stdout, r.stderr)
	}
	return r.stdout
}

func wantFailure(t *testing.T, r result, status int, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(r.stderr, word) {
			t.Errorf("%q lacks %q", r.stderr, word)
		}
	}
	if r.status != status || strings.Count(r.stderr, "\n") > 2 {
		t.Errorf("got status %d and %q, want %d and a line or two", r.status, r.stderr, status)
	}
}

// mountpoint returns a folder that does not exist yet, and is left unmounted.
func mountpoint(t *testing.T) string {
	t.Helper()
	needFUSE(t)
	dir := filepath.Join(t.TempDir(), "mnt")
	t.Cleanup(func() {
		if isMounted(t, dir) && run(t, binary, "unmount", dir).status != 0 {
			t.Error("the mount was left busy")
			succeed(t, binary, "unmount", "--lazy", dir)
		}
	})
	return dir
}

func isMounted(t *testing.T, dir string) bool {
	table, err := os.ReadFile("/proc/self/mountinfo")
	check(t, err)
	return strings.Contains(string(table), " "+dir+" ")
}

type mounted struct {
	t    *testing.T
	root string
}

// mount gives the mount a cache of its own, unless flags name one.
func mount(t *testing.T, source string, flags ...string) mounted {
	t.Helper()
	cache := t.TempDir()
	m := mounted{t, mountpoint(t)}
	succeed(t, binary, slices.Concat([]string{"mount", "--cache-dir", cache}, flags, []string{source, m.root})...)
	return m
}

func writeModel(t *testing.T, data []byte) string {
	return fixture.Write(t, data, t.TempDir(), "model")
}

func (m mounted) path(name string) string { return filepath.Join(m.root, name) }

func (m mounted) read(name string) []byte {
	m.t.Helper()
	data, err := os.ReadFile(m.path(name))
	if err != nil {
		m.t.Fatal(err, m.status().Errors)
	}
	return data
}

func (m mounted) open(name string) *os.File {
	m.t.Helper()
	file, err := os.Open(m.path(name))
	check(m.t, err)
	m.t.Cleanup(func() { file.Close() })
	return file
}

func (m mounted) decode(name string, into any) {
	m.t.Helper()
	text, err := os.ReadFile(m.path(name))
	check(m.t, err)
	check(m.t, json.Unmarshal(text, into))
}

func (m mounted) status() (report status.Report) {
	m.t.Helper()
	m.decode(status.Path, &report)
	return report
}

// awaitReleases waits until the server has no file open. The kernel reports a close only after close has returned.
func (m mounted) awaitReleases() {
	m.t.Helper()
	await(m.t, func() bool { return m.status().OpenFiles == 0 })
}

func (m mounted) wantBytes(name string, want []byte) {
	m.t.Helper()
	if got := m.read(name); !bytes.Equal(got, want) {
		m.t.Errorf("%s: wrong bytes (%d, want %d)", name, len(got), len(want))
	}
}

// wantRefused checks that open fails with errno, and that status says why.
func (m mounted) wantRefused(name string, errno unix.Errno, reason string) {
	m.t.Helper()
	file, err := os.Open(m.path(name))
	file.Close()
	if !errors.Is(err, errno) {
		m.t.Fatalf("open %s: got %v, want %v", name, err, errno)
	}
	recent := m.status().Errors
	if last := recent[len(recent)-1]; last.Path != name || !strings.Contains(last.Error, reason) {
		m.t.Errorf("status gives %+v, want %q for %s", last, reason, name)
	}
}
