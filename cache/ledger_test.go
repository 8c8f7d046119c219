package cache

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"
)

const otherBoot = "00000000-0000-4000-8000-000000000000"

func TestLeastRecentlyUsedGoesFirst(t *testing.T) {
	dir := t.TempDir()
	c := newCache(t, dir, 12*kib)
	for _, key := range []string{"a", "b", "c", "a", "d"} {
		get(t, c, key, 1)
	}
	expectKept(t, c, "c", "a", "d")
	get(t, newCache(t, dir, 12*kib), "c", 1)
	get(t, c, "e", 1)
	expectKept(t, c, "d", "c", "e")
	if got := c.Stats().Evictions; got != 2 {
		t.Errorf("%d evictions", got)
	}
	must(t, newCache(t, dir, 4*kib).Tidy())
	expectKept(t, c, "e")
	expectExactLedger(t, c)
}

func TestFillsUnderWayCount(t *testing.T) {
	c := newCache(t, t.TempDir(), 16*kib)
	getDuring(t, c, "outer", 12*kib, func() {
		get(t, c, "a", 4*kib)
		get(t, c, "b", 4*kib)
		get(t, c, "does not fit beside outer", 8*kib)
	})
	expectKept(t, c, "outer", "b")
	expectExactLedger(t, c)
}

func TestLargerThanLimit(t *testing.T) {
	c := newCache(t, t.TempDir(), 8*kib)
	get(t, c, "small", kib)
	getDuring(t, c, "large", 8*kib+1, func() { expectKept(t, c, "small") })
	expectKept(t, c, "small")
	expectExactLedger(t, c)
}

func TestUntrustedLedgerIsRecounted(t *testing.T) {
	for _, text := range []string{"", "junk", otherBoot + " 0\n"} {
		c := newCache(t, t.TempDir(), 4*kib)
		get(t, c, "a", 1)
		must(t, os.WriteFile(filepath.Join(c.folderPath(), ledgerName), []byte(text), 0o600))
		get(t, c, "b", 1)
		expectKept(t, c, "b")
	}
}

func TestScansAreRare(t *testing.T) {
	const capacity = 640
	c := newCache(t, t.TempDir(), capacity*blockSize)
	get(t, c, "first", 1)
	scans := countScans(t, c, capacity+99, func(i int) { get(t, c, strconv.Itoa(i), 1) })
	if entries := usage(t, c).Entries; scans != 5 || entries > capacity || entries < capacity-20 {
		t.Errorf("%d scans, %d entries; want one scan for 21 inserts once full", scans, entries)
	}
}
