package atomicfile

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func wantFiles(t *testing.T, dir string, count int) []string {
	t.Helper()
	paths, _ := filepath.Glob(dir + "*")
	if len(paths) != count {
		t.Fatalf("got %q, want %d files", paths, count)
	}
	return paths
}

func TestSweepTakesOnlyWhatTheDeadLeft(t *testing.T) {
	dir := t.TempDir() + "/"
	live, dead := Batch{namedOnly: true}, Batch{namedOnly: true}
	draft, err := live.Prepare(dir+"out", strings.NewReader("live"))
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range wantFiles(t, dir, 2) { // as if it had been stopped for long
		if err := os.Chtimes(path, time.Time{}, time.Now().Add(-2*abandonedAfter)); err != nil {
			t.Fatal(err)
		}
	}
	for range 2 {
		if _, err := dead.Prepare(dir+"out", strings.NewReader("dead")); err != nil {
			t.Fatal(err)
		}
	}
	dead.claim.lock.Close() // which is all that a kill does
	wantFiles(t, dir, 5)
	Sweep(dir)
	wantFiles(t, dir, 2)
	if err := draft.Publish(false); err != nil {
		t.Fatal(err)
	}
	live.Close()
	if got, _ := os.ReadFile(wantFiles(t, dir, 1)[0]); string(got) != "live" {
		t.Errorf("got %q", got)
	}
}

func TestSweepWaitsWhereALockProvesNothing(t *testing.T) {
	dir := t.TempDir() + "/"
	const usersOwn = ".tensorfs-notes.tmp"
	names := []string{".tensorfs-00000000-AB.1.tmp", ".tensorfs-00000000-AB.lock", ".tensorfs-ABCDEFGHIJKLMNOPQRSTUVWXYZ.tmp", usersOwn}
	for _, name := range names {
		if err := os.WriteFile(dir+name, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	Sweep(dir)
	for _, path := range wantFiles(t, dir, len(names)) {
		if err := os.Chtimes(path, time.Time{}, time.Now().Add(-2*abandonedAfter)); err != nil {
			t.Fatal(err)
		}
	}
	if err := Write(dir+"out", strings.NewReader("x")); err != nil {
		t.Fatal(err)
	}
	if left := wantFiles(t, dir, 2); !slices.Contains(left, dir+usersOwn) {
		t.Errorf("got %q", left)
	}
}
