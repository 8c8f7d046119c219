package cache

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// withHome sets the home, and returns an empty folder that is now the temporary one.
func withHome(t *testing.T, home string) (tmp string) {
	tmp = t.TempDir()
	t.Setenv("XDG_CACHE_HOME", "")
	t.Setenv("HOME", home)
	t.Setenv("TMPDIR", tmp)
	return tmp
}

func expectFolders(t *testing.T, tmp string, want int) {
	t.Helper()
	found, err := os.ReadDir(tmp)
	if err != nil || len(found) != want {
		t.Fatalf("%s holds %v (%v), want %d folders", tmp, found, err, want)
	}
	for _, entry := range found {
		if info, err := entry.Info(); err != nil || info.Mode() != fs.ModeDir|0o700 {
			t.Errorf("%s is not private: %v, %v", entry.Name(), info, err)
		}
	}
}

func TestWithoutAWritableHomeTheCacheIsTemporary(t *testing.T) {
	dangling := filepath.Join(t.TempDir(), "link")
	must(t, os.Symlink("missing/home", dangling))
	homes := map[string]string{"unset": "", "a file": os.DevNull, "a dangling link": dangling, "in /proc": "/proc/home"}
	for name, home := range homes {
		t.Run(name, func(t *testing.T) {
			tmp := withHome(t, home)
			c := newCache(t, "", 0)
			must(t, c.Tidy())
			usage(t, c)
			expectFolders(t, tmp, 0)
			if !get(t, c, "a", kib) || get(t, c, "a", kib) {
				t.Error("want one fill, and then a hit")
			}
			expectFolders(t, tmp, 1)
			if dir := c.Stats().Dir; filepath.Dir(dir) != tmp {
				t.Errorf("the cache is said to be in %s", dir)
			}
			if err := c.SetLimit(mib); err == nil {
				t.Error("a limit was set that nothing will remember")
			}
			c.Close()
			if _, err := c.Get("b", 1, nil); !errors.Is(err, fs.ErrClosed) {
				t.Errorf("got %v", err)
			}
			expectFolders(t, tmp, 0)
		})
	}
}

func TestOnlyAbandonedTemporaryFoldersAreRemoved(t *testing.T) {
	tmp := withHome(t, "")
	live := newCache(t, "", 0)
	get(t, live, "a", kib)
	must(t, os.MkdirAll(filepath.Join(tmp, temporaryPrefix()+"KILLED", "entry"), 0o700))
	get(t, newCache(t, "", 0), "b", kib)
	expectFolders(t, tmp, 2)
	expectKept(t, live, "a")
	RemoveTemporary()
	expectFolders(t, tmp, 0)
}

func TestANamedFolderHasNoStandIn(t *testing.T) {
	tmp := withHome(t, "")
	if _, err := newCache(t, os.DevNull+"/cache", 0).Get("a", 1, nil); err == nil {
		t.Error("no error")
	}
	expectFolders(t, tmp, 0)
}

func TestWithNowhereToWriteTheErrorNamesTheRemedy(t *testing.T) {
	t.Setenv("TMPDIR", withHome(t, "")+"/missing")
	if _, err := newCache(t, "", 0).Get("a", 1, nil); err == nil || !strings.Contains(err.Error(), "--cache-dir") {
		t.Errorf("got %v", err)
	}
}
