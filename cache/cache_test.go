package cache

import (
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
)

func TestKeptBetweenHandles(t *testing.T) {
	dir := t.TempDir()
	c, later := newCache(t, dir, mib), newCache(t, dir, mib)
	for _, size := range []int64{0, 1, 4096, 4097} {
		key := strconv.FormatInt(size, 10)
		if !get(t, c, key, size) || get(t, c, key, size) || get(t, later, key, size) {
			t.Errorf("size %d: want one fill, then hits", size)
		}
	}
	want := Stats{Dir: dir, Limit: mib, Hits: 4, Misses: 4, BytesWritten: 8194}
	if got := c.Stats(); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if got := usage(t, c); got != (Usage{Entries: 4, Bytes: 16 * kib}) {
		t.Errorf("got %+v", got)
	}
	expectExactLedger(t, c)
}

func TestDefaultsTouchNoDisk(t *testing.T) {
	home := t.TempDir()
	t.Setenv("XDG_CACHE_HOME", home)
	t.Chdir(home)
	for dir, want := range map[string]string{"": "tensorfs", "relative": "relative"} {
		c := newCache(t, dir, 0)
		must(t, errors.Join(c.Tidy(), c.Clear()))
		if s := c.Stats(); s.Dir != filepath.Join(home, want) || s.Limit != 10<<30 || usage(t, c) != (Usage{}) {
			t.Errorf("got %+v", s)
		}
	}
	if made, _ := os.ReadDir(home); len(made) != 0 {
		t.Errorf("created %v", made)
	}
}

func TestPrivateAndNamedByHash(t *testing.T) {
	top := filepath.Join(t.TempDir(), "new")
	c := newCache(t, filepath.Join(top, "deeper"), mib)
	get(t, c, "../abc", 1)
	if len(files(c, strings.Repeat("[0-9a-f]", 64))) != 1 {
		t.Errorf("got %q", files(c, "*"))
	}
	must(t, filepath.Walk(top, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode() != 0o600 && info.Mode() != fs.ModeDir|0o700 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		return err
	}))
}

func TestRefusesFolderThatIsNotPrivate(t *testing.T) {
	for want, spoil := range map[string]func(*testing.T, string) error{
		"open to other users": func(_ *testing.T, path string) error { return os.Chmod(path, 0o710) },
		"a link": func(_ *testing.T, path string) error {
			return errors.Join(os.Rename(path, path+"2"), os.Symlink(path+"2", path))
		},
		"another user": func(t *testing.T, path string) error {
			if os.Geteuid() != 0 {
				t.Skip("needs root")
			}
			return os.Chown(path, 12345, 12345)
		},
	} {
		t.Run(want, func(t *testing.T) {
			c := newCache(t, t.TempDir(), mib)
			get(t, c, "a", 1)
			must(t, spoil(t, c.folderPath()))
			_, getErr := c.Get("a", 1, nil)
			_, usageErr := c.Usage()
			for _, err := range []error{getErr, usageErr, c.Tidy(), c.Clear()} {
				if err == nil || !strings.Contains(err.Error(), want) {
					t.Errorf("got %v", err)
				}
			}
			expectKept(t, c, "a")
		})
	}
}

func TestClearSparesOtherFilesReadersAndFills(t *testing.T) {
	c := newCache(t, t.TempDir(), mib)
	held, err := c.Get("a", kib, writes(content("a", kib)))
	must(t, err)
	others := []string{filepath.Join(c.dir, strings.Repeat("a", 64)), filepath.Join(c.folderPath(), "notes.part")}
	for _, path := range others {
		must(t, os.WriteFile(path, []byte("mine"), 0o600))
	}
	getDuring(t, c, "b", kib, func() { must(t, errors.Join(c.Tidy(), c.Clear())) })
	for _, path := range others {
		must(t, os.Remove(path))
	}
	expectKept(t, c, "b")
	if _, err := held.Write([]byte{1}); err == nil {
		t.Error("an entry can be written to")
	}
	expectContent(t, held, "a", kib)
}

func TestOneFillForManyGoroutines(t *testing.T) {
	const askers = 32
	for _, size := range []int64{kib, 64 * kib} { // under and over the limit
		c := newCache(t, t.TempDir(), 8*kib)
		allAsked := func() bool {
			c.flights.mu.Lock()
			defer c.flights.mu.Unlock()
			return c.flights.byID[entryID{hash: hashKey("a"), size: size}].references == askers
		}
		var group sync.WaitGroup
		for range askers {
			group.Go(func() { getDuring(t, c, "a", size, func() { eventually(t, "all ask", allAsked) }) })
		}
		group.Wait()
		if s := c.Stats(); s.Misses != 1 || s.Hits != askers-1 || len(c.flights.byID) != 0 {
			t.Errorf("size %d: got %+v", size, s)
		}
	}
}

func TestBadFillLeavesNothing(t *testing.T) {
	for name, fill := range map[string]func(io.WriterAt) error{
		"error": func(w io.WriterAt) error { return errors.Join(writes(make([]byte, kib))(w), fs.ErrNotExist) },
		"panic": func(io.WriterAt) error { panic("fill") },
		"short": writes(make([]byte, kib-1)),
		"long":  writes(make([]byte, kib+1)),
	} {
		t.Run(name, func(t *testing.T) {
			c := newCache(t, t.TempDir(), mib)
			func() {
				defer func() {
					if panicked := recover() != nil; panicked != (name == "panic") {
						t.Errorf("panicked: %v", panicked)
					}
				}()
				if _, err := c.Get("a", kib, fill); err == nil || c.Stats().Misses != 1 {
					t.Errorf("got %v after %d fills", err, c.Stats().Misses)
				}
			}()
			expectKept(t, c)
			expectExactLedger(t, c)
			get(t, c, "a", kib)
		})
	}
}

func TestWriterIsBoundedAndConcurrent(t *testing.T) {
	const size = 64 * kib
	data := content("a", size)
	var leaked io.WriterAt
	file, err := newCache(t, t.TempDir(), mib).Get("a", size, func(w io.WriterAt) error {
		leaked = w
		for _, off := range []int64{-1, size - 1, size, math.MaxInt64} {
			if n, err := w.WriteAt([]byte{1, 2}, off); n != 0 || err == nil {
				t.Errorf("wrote at %d", off)
			}
		}
		var group sync.WaitGroup
		for off := int64(0); off < size; off += kib {
			group.Go(func() { _, _ = w.WriteAt(data[off:off+kib], off) })
		}
		group.Wait()
		return nil
	})
	must(t, err)
	if _, err := leaked.WriteAt([]byte{1}, 0); !errors.Is(err, fs.ErrClosed) {
		t.Errorf("late write: %v", err)
	}
	expectContent(t, file, "a", size)
}

func TestImpossibleSizes(t *testing.T) {
	c := newCache(t, t.TempDir(), math.MaxInt64)
	if _, err := c.Get("a", -1, nil); err == nil {
		t.Error("negative size accepted")
	}
	if _, err := c.Get("a", math.MaxInt64, nil); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("got %v", err)
	}
}

func TestDeletedDuringFill(t *testing.T) {
	c := newCache(t, t.TempDir(), mib)
	getDuring(t, c, "a", kib, func() { must(t, os.RemoveAll(c.dir)) })
	if !get(t, c, "a", kib) || get(t, c, "a", kib) {
		t.Error("the cache did not come back")
	}
}

func TestSuccessorsPartIsNotPublished(t *testing.T) {
	c := newCache(t, t.TempDir(), mib)
	getDuring(t, c, "a", kib, func() {
		part := files(c, "*.part")[0]
		must(t, errors.Join(os.Remove(part), os.WriteFile(part, make([]byte, kib), 0o600)))
	})
	if len(files(c, "*.part")) != 1 || !get(t, c, "a", kib) {
		t.Error("took another writer's part")
	}
}

func TestChurnWithDeletionLeaksNothing(t *testing.T) {
	dir := t.TempDir()
	descriptors := func() int {
		open, _ := os.ReadDir("/proc/self/fd")
		return len(open)
	}
	get(t, newCache(t, dir, mib), "a", 1)
	before := descriptors()
	var group sync.WaitGroup
	for worker := range 8 {
		c := newCache(t, dir, 32*kib)
		group.Go(func() {
			for i := range 150 {
				key := (i*7 + worker) % 13
				get(t, c, strconv.Itoa(key), int64(key)*3*kib)
				switch (i + worker*5) % 40 {
				case 0:
					_ = os.RemoveAll(dir)
				case 1:
					if err := errors.Join(c.Clear(), c.Tidy()); err != nil {
						t.Error(err)
					}
				}
			}
		})
	}
	group.Wait()
	eventually(t, "descriptors are closed", func() bool { return descriptors() <= before })
}
