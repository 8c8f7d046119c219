package mounts

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func scratch(t *testing.T) string {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	t.Chdir(dir)
	return dir
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func TestResolve(t *testing.T) {
	root := scratch(t)
	must(t, os.MkdirAll("a/b", 0o755))
	for link, target := range map[string]string{"link": "a/b", "dangling": "a/new", "loop": "loop"} {
		must(t, os.Symlink(target, link))
	}
	for path, want := range map[string]string{
		".": "", "a//b/./": "a/b", "link/": "a/b", "link/..": "a", "link/x/y": "a/b/x/y",
		"dangling": "a/new", "loop": "loop",
	} {
		if got, err := Resolve(path); err != nil || got != filepath.Join(root, want) {
			t.Errorf("Resolve(%q) = %q, %v; want %q", path, got, err, want)
		}
	}
}

func TestWithin(t *testing.T) {
	if !Within("/a", "/a") || !Within("/a/b", "/a") || !Within("/a", "/") || Within("/ab", "/a") || Within("/", "/a") {
		t.Error("Within does not go by whole names")
	}
}

func TestReleaseRemovesOnlyWhatClaimMade(t *testing.T) {
	root := scratch(t)
	must(t, os.Mkdir("old", 0o755))
	for _, dir := range []string{"old", "old/a/b", "shared/m"} {
		point, err := Claim(filepath.Join(root, dir))
		must(t, err)
		if dir == "shared/m" {
			must(t, os.WriteFile("shared/file", nil, 0o600))
		}
		point.Release()
	}
	for path, want := range map[string]bool{"old": true, "old/a": false, "shared/file": true, "shared/m": false} {
		if exists(path) != want {
			t.Errorf("%s exists: %v, want %v", path, !want, want)
		}
	}
}

func TestFailedClaimLeavesNothing(t *testing.T) {
	root := scratch(t)
	if _, err := Claim(filepath.Join(root, "a/b", strings.Repeat("x", 300))); err == nil || exists("a") {
		t.Errorf("error %v; parents left: %v", err, exists("a"))
	}
}

func TestLateReleaseSparesTheNextFolder(t *testing.T) {
	dir := filepath.Join(scratch(t), "m")
	old, err := Claim(dir)
	must(t, err)
	_, _ = old.Mounted() // only to unlock
	if err := Unmount(dir, false); err == nil || exists(dir) {
		t.Fatalf("error %v; folder left: %v", err, exists(dir))
	}
	next, err := Claim(dir)
	must(t, err)
	defer next.Release()
	old.Release()
	if !exists(dir) {
		t.Error("the old server removed the new folder")
	}
}

func TestFindRefusesOtherFilesystems(t *testing.T) {
	if _, err := Find("/proc"); err == nil || !strings.Contains(err.Error(), "not a tensorfs mount") {
		t.Errorf("got %v", err)
	}
}
