package cache

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

const otherBoot = "00000000-0000-4000-8000-000000000000"

func TestEntriesBecomeLasting(t *testing.T) {
	dir := t.TempDir()
	earlier, c := newCache(t, dir, 64*mib), newCache(t, dir, 64*mib)
	earlier.settler.delay, c.settler.delay = time.Hour, time.Millisecond
	get(t, earlier, "left fresh", kib)
	if len(files(c, identify("left fresh", 0).hash)) != 0 {
		t.Fatal("lasting before it was flushed")
	}
	must(t, c.Tidy())
	get(t, c, "own", flushStep+1)
	eventually(t, "the settler goes idle", func() bool {
		c.settler.mu.Lock()
		defer c.settler.mu.Unlock()
		return !c.settler.armed
	})
	if len(files(c, "*.*")) != 0 || get(t, c, "left fresh", kib) || get(t, c, "own", flushStep+1) {
		t.Errorf("got %q", files(c, "*"))
	}
	expectExactLedger(t, c)
}

func TestAClosedCacheLeavesTheFolderAlone(t *testing.T) {
	c := newCache(t, t.TempDir(), mib)
	c.settler.delay = time.Hour
	get(t, c, "a", kib)
	c.Close()
	c.settler.queue[0].due = time.Now()
	c.settleDue()
	if _, err := c.Get("b", 1, nil); !errors.Is(err, os.ErrClosed) || len(files(c, "*.*")) != 1 {
		t.Errorf("got %v and %q", err, files(c, "*"))
	}
}

func TestOtherBootsEntryIsNotServed(t *testing.T) {
	c := newCache(t, t.TempDir(), mib)
	must(t, os.MkdirAll(c.folderPath(), 0o700))
	for _, key := range []string{"a", "b"} {
		path := filepath.Join(c.folderPath(), identify(key, 0).hash+"."+otherBoot)
		must(t, os.WriteFile(path, make([]byte, kib), 0o600))
	}
	get(t, c, "a", kib)
	expectKept(t, c, "a")
}
