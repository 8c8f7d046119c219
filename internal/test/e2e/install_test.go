package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestMountHelperForm(t *testing.T) {
	m, home := mounted{t, mountpoint(t)}, t.TempDir()
	call := func(options string) result {
		return run(t, "env", "-i", "HOME="+home, "GORACE="+os.Getenv("GORACE"), binary, example, m.root, "-o", options)
	}
	wantFailure(t, call("rw,uid=me"), 2, "uid=me")
	wantFailure(t, call("rw,cache_sise=1G"), 2, "cache_sise")
	r := call("rw,defaults,noauto,nofail,user=a,_netdev,x-systemd.automount,uid=12,gid=34,cache_size=3M,dev,suid")
	if r.status != 0 {
		t.Fatal(r)
	}
	var stat unix.Stat_t
	check(t, unix.Stat(m.root, &stat))
	cache := m.status().Cache
	if stat.Uid != 12 || stat.Gid != 34 || cache.Limit != 3<<20 || !strings.HasPrefix(cache.Dir, home) {
		t.Errorf("owner %d:%d, cache %+v", stat.Uid, stat.Gid, cache)
	}
}

func TestErrorsAndACrashAreLogged(t *testing.T) {
	state := t.TempDir()
	t.Setenv("XDG_STATE_HOME", state)
	data, err := os.ReadFile(example)
	check(t, err)
	source := writeModel(t, data)
	m := mount(t, source)
	files, _ := filepath.Glob(m.path("*.bin"))
	check(t, os.Truncate(source, 1))
	if _, err := os.ReadFile(files[0]); err == nil {
		t.Fatal("read a tensor of a cut source")
	}
	report := m.status()
	check(t, unix.Kill(report.PID, unix.SIGABRT))
	var text []byte
	for range 1000 {
		text, _ = os.ReadFile(filepath.Join(state, "tensorfs", "server.log"))
		if strings.Contains(string(text), "goroutine ") {
			break
		}
		time.Sleep(10 * time.Millisecond)
	}
	for _, want := range []string{m.root, report.Errors[0].Error, "goroutine "} {
		if !strings.Contains(string(text), want) {
			t.Errorf("the log lacks %q:\n%s", want, text)
		}
	}
}
