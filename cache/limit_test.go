package cache

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

const gib = 1 << 30

func expectLimit(t *testing.T, c *Cache, want int64) {
	t.Helper()
	if got := c.Stats().Limit; got != want {
		t.Errorf("the limit is %d, want %d", got, want)
	}
}

func TestOnlyALargerLimitIsRemembered(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	follower, small := newCache(t, dir, 0), newCache(t, dir, mib)
	must(t, small.Tidy())
	get(t, small, "a", 1)
	expectLimit(t, follower, 10*gib)
	must(t, errors.Join(os.RemoveAll(dir), newCache(t, dir, 200*gib).Tidy(), newCache(t, dir, 100*gib).Tidy()))
	expectLimit(t, follower, 200*gib)
	expectLimit(t, small, mib)
	get(t, newCache(t, dir, 300*gib), "a", 1)
	must(t, follower.Clear())
	expectLimit(t, follower, 300*gib)
}

func TestARunningCacheFollowsTheFolder(t *testing.T) {
	dir := t.TempDir()
	c := newCache(t, dir, 0)
	for _, key := range []string{"a", "b", "c"} {
		get(t, c, key, 1)
	}
	must(t, newCache(t, dir, 0).SetLimit(8*kib))
	expectKept(t, c, "b", "c")
	get(t, c, "d", 1)
	expectKept(t, c, "c", "d")
	must(t, newCache(t, dir, 12*kib).Tidy())
	get(t, c, "e", 1)
	expectKept(t, c, "c", "d", "e")
	must(t, newCache(t, dir, 0).SetLimit(0))
	get(t, c, "f", 0)
	expectKept(t, c)
	expectLimit(t, c, 0)
}

func TestARunningCacheDoesNotUndoSetLimit(t *testing.T) {
	for _, own := range []int64{gib, 200 * gib} {
		dir := t.TempDir()
		c, follower := newCache(t, dir, own), newCache(t, dir, 0)
		must(t, errors.Join(c.Tidy(), follower.SetLimit(mib)))
		get(t, c, "a", 2*mib)
		expectKept(t, c, "a")
		expectLimit(t, follower, mib)
		must(t, os.RemoveAll(dir))
		get(t, c, "a", 1)
		expectLimit(t, follower, max(own, 10*gib))
	}
}

func TestACacheThatKeepsNothingEvictsNothing(t *testing.T) {
	dir := t.TempDir()
	get(t, newCache(t, dir, 0), "a", 1)
	c := newCache(t, dir, 1)
	must(t, c.Tidy())
	get(t, c, "empty", 0)
	get(t, c, "b", 1)
	expectKept(t, c, "a")
}

func TestADamagedLimitIsTheDefault(t *testing.T) {
	c := newCache(t, t.TempDir(), 0)
	get(t, c, "a", 1)
	for _, text := range []string{"", "-1", "a text that is longer than any number"} {
		must(t, os.WriteFile(filepath.Join(c.folderPath(), limitName), []byte(text), 0o600))
		expectLimit(t, c, 10*gib)
	}
	must(t, c.SetLimit(mib))
	expectLimit(t, c, mib)
}
