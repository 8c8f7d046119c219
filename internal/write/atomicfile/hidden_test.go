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
	live, dead := Batch{Folder: dir, namedOnly: true}, Batch{Folder: dir, namedOnly: true}
	draft, err := live.Prepare(dir+"out", text("live"))
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range wantFiles(t, dir, 2) { // as if it had been stopped for long
		if err := os.Chtimes(path, time.Time{}, time.Now().Add(-2*abandonedAfter)); err != nil {
			t.Fatal(err)
		}
	}
	for range 2 {
		if _, err := dead.Prepare(dir+"out", text("dead")); err != nil {
			t.Fatal(err)
		}
	}
	dead.claim.lock.Close() // which is all that a kill does
	wantFiles(t, dir, 5)
	(&Batch{Folder: dir}).Sweep()
	wantFiles(t, dir, 2)
	if err := draft.Publish(false); err != nil {
		t.Fatal(err)
	}
	live.Close()
	if got, _ := os.ReadFile(wantFiles(t, dir, 1)[0]); string(got) != "live" {
		t.Errorf("got %q", got)
	}
}

func TestATaskSweepsOnlyItsOwnEarlierTries(t *testing.T) {
	dir := t.TempDir() + "/"
	for _, task := range []string{"", "1/2", "2/2"} {
		batch := Batch{Folder: dir, Task: task, namedOnly: true}
		if _, err := batch.Prepare(dir+"out", text(task)); err != nil {
			t.Fatal(err)
		}
		batch.claim.lock.Close() // killed, or alive behind a mount that keeps its locks to itself
	}
	(&Batch{Folder: dir, Task: "1/2"}).Sweep()
	for _, path := range wantFiles(t, dir, 4) {
		if got, _ := os.ReadFile(path); string(got) == "1/2" {
			t.Errorf("%s is left", path)
		}
	}
}

func TestSweepWaitsWhereALockProvesNothing(t *testing.T) {
	dir := t.TempDir() + "/"
	const usersOwn = ".tensorfs-notes.tmp"
	names := []string{".tensorfs-00000000-AB.1.tmp", ".tensorfs-00000000-AB.lock",
		".tensorfs-ABCDEFGHIJKLMNOPQRSTUVWXYZ.tmp", usersOwn}
	for _, name := range names {
		if err := os.WriteFile(dir+name, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	(&Batch{Folder: dir}).Sweep()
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
