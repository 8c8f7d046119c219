package cache

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func mounted(t *testing.T, kind, options string) string {
	dir := t.TempDir()
	if err := unix.Mount(kind, dir, kind, 0, options); err != nil {
		if os.Getenv("CI") == "true" && os.Geteuid() == 0 {
			t.Fatal(err)
		}
		t.Skipf("cannot mount %s: %v", kind, err)
	}
	t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

func TestFullDisk(t *testing.T) {
	c := newCache(t, mounted(t, "tmpfs", "size=1m"), 1536*kib)
	held, err := c.Get("held", 300*kib, writes(content("held", 300*kib)))
	must(t, err)
	get(t, c, "b", 300*kib)
	get(t, c, "c", 300*kib)
	// 800 KiB would fit only if removing an open file freed its blocks.
	for size, text := range map[int64]string{800 * kib: "800 KiB", 1280 * kib: "1.3 MiB", 2 * mib: "2.0 MiB"} {
		_, err := c.Get("large", size, nil)
		if !errors.Is(err, unix.ENOSPC) || !strings.Contains(err.Error(), c.dir+`": `+text+" needed, 120 KiB free") {
			t.Errorf("got %v", err)
		}
		expectKept(t, c, "held", "b", "c")
	}
	get(t, c, "d", 300*kib)
	expectKept(t, c, "held", "c", "d")
	expectExactLedger(t, c)
	expectContent(t, held, "held", 300*kib)
}

func TestScansAreRareOnAFullDisk(t *testing.T) {
	const capacity = 640 // and a block for the ledger
	c := newCache(t, mounted(t, "tmpfs", "nr_blocks="+strconv.Itoa(capacity+1)), 0)
	held, err := c.Get("held", 1, writes(content("held", 1)))
	must(t, err)
	scans := countScans(t, c, capacity+99, func(i int) { get(t, c, strconv.Itoa(i), 1) })
	if entries := usage(t, c).Entries; scans != 5 || entries < capacity-20 || !c.Has("held") {
		t.Errorf("%d scans, %d entries; want one scan for 21 inserts once full", scans, entries)
	}
	expectContent(t, held, "held", 1)
	scans = countScans(t, c, 10, func(int) {
		if _, err := c.Get("large", 4*mib, nil); !errors.Is(err, unix.ENOSPC) {
			t.Errorf("got %v", err)
		}
	})
	if scans != 0 {
		t.Errorf("%d scans for what could never fit", scans)
	}
}

func TestALimitCanBeSetOnAFullDisk(t *testing.T) {
	c := newCache(t, mounted(t, "tmpfs", "nr_blocks=3"), 0)
	get(t, c, "a", 1)
	get(t, c, "b", 1)
	must(t, c.SetLimit(blockSize))
	expectKept(t, c, "b")
}

func TestSpaceIsReservedBeforeTheFill(t *testing.T) {
	c := newCache(t, mounted(t, "tmpfs", "size=1m"), mib)
	getDuring(t, c, "a", 512*kib, func() {
		if err := os.WriteFile(filepath.Join(c.dir, "other"), make([]byte, mib), 0o600); !errors.Is(err, unix.ENOSPC) {
			t.Errorf("the disk did not fill: %v", err)
		}
	})
	expectKept(t, c, "a")
}

func TestWithoutFallocateOrStatedSize(t *testing.T) {
	c := newCache(t, mounted(t, "ramfs", ""), mib)
	get(t, c, "a", 5*kib)
	expectKept(t, c, "a")
}

// BenchmarkFill reports the speed of a miss as a ratio to writing a plain file, which has no fallocate.
func BenchmarkFill(b *testing.B) {
	chunk := content("chunk", mib)
	for _, size := range []int64{mib, 64 * mib} {
		b.Run(strconv.FormatInt(size/mib, 10)+"MiB", func(b *testing.B) {
			fill := func(w io.WriterAt) (err error) {
				for off := int64(0); off < size && err == nil; off += mib {
					_, err = w.WriteAt(chunk, off)
				}
				return err
			}
			c := newCache(b, b.TempDir(), 0)
			plain := filepath.Join(c.dir, "plain")
			var plainTime, cacheTime float64
			timed := func(total *float64, open func() (*os.File, error)) {
				start := b.Elapsed()
				file, err := open()
				must(b, errors.Join(err, file.Close()))
				*total += (b.Elapsed() - start).Seconds()
			}
			for b.Loop() {
				timed(&plainTime, func() (*os.File, error) {
					file, err := os.Create(plain)
					return file, errors.Join(err, fill(file))
				})
				must(b, os.Remove(plain))
				timed(&cacheTime, func() (*os.File, error) { return c.Get("a", size, fill) })
				must(b, os.Remove(files(c, "*")[0]))
			}
			b.ReportMetric(plainTime/cacheTime, "x-plain")
		})
	}
}
