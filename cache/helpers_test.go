package cache

import (
	"bytes"
	"crypto/sha256"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

const kib, mib = 1 << 10, 1 << 20

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newCache(t testing.TB, dir string, limit int64) *Cache {
	c := New(dir, limit)
	t.Cleanup(c.Close)
	return c
}

func content(key string, size int64) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(key))).Read(data)
	return data
}

func writes(data []byte) func(io.WriterAt) error {
	return func(w io.WriterAt) error {
		_, err := w.WriteAt(data, 0)
		return err
	}
}

// expectContent reads the whole file and closes it.
func expectContent(t testing.TB, file *os.File, key string, size int64) {
	t.Helper()
	defer func() { _ = file.Close() }()
	got, err := io.ReadAll(io.NewSectionReader(file, 0, size+1))
	if err != nil || !bytes.Equal(got, content(key, size)) {
		t.Errorf("%s: wrong bytes (%d of %d, error %v)", key, len(got), size, err)
	}
}

// getDuring checks key's bytes and reports whether it was filled. It calls during halfway through the fill.
func getDuring(t testing.TB, c *Cache, key string, size int64, during func()) (filled bool) {
	t.Helper()
	file, err := c.Get(key, size, func(w io.WriterAt) error {
		filled = true
		data := content(key, size)
		if _, err := w.WriteAt(data[size/2:], size/2); err != nil {
			return err
		}
		during()
		return writes(data[:size/2])(w)
	})
	if err != nil {
		t.Errorf("%s: %v", key, err)
		return filled
	}
	expectContent(t, file, key, size)
	return filled
}

func get(t testing.TB, c *Cache, key string, size int64) (filled bool) {
	t.Helper()
	return getDuring(t, c, key, size, func() {})
}

// files returns the paths of the entries and parts that match.
func files(c *Cache, pattern string) []string {
	paths, _ := filepath.Glob(filepath.Join(c.folderPath(), pattern))
	return slices.DeleteFunc(paths, func(p string) bool {
		name := filepath.Base(p)
		return name == ledgerName || name == limitName || checksumFileName().MatchString(name)
	})
}

// expectKept checks, without touching them, that the folder holds these keys and nothing else.
func expectKept(t *testing.T, c *Cache, keys ...string) {
	t.Helper()
	for _, key := range keys {
		if len(files(c, hashKey(key)+"*")) != 1 {
			t.Errorf("%s is not kept", key)
		}
	}
	if got := files(c, "*"); len(got) != len(keys) {
		t.Errorf("folder holds %q, want only %q", got, keys)
	}
}

func usage(t *testing.T, c *Cache) Usage {
	t.Helper()
	u, err := c.Usage()
	must(t, err)
	return u
}

func expectExactLedger(t *testing.T, c *Cache) {
	t.Helper()
	must(t, c.withExistingLedger(func(l *ledger) error {
		if want := usage(t, c).Bytes; !l.known || l.total != want {
			t.Errorf("ledger has %d (known: %v), folder has %d", l.total, l.known, want)
		}
		return nil
	}))
}

// countScans returns in how many of the steps the folder was scanned.
// A scan shows itself by removing a part that nobody has locked.
func countScans(t *testing.T, c *Cache, steps int, step func(int)) (scans int) {
	marker := filepath.Join(c.folderPath(), hashKey("marker")+partSuffix)
	for i := range steps {
		must(t, os.WriteFile(marker, nil, 0o600))
		step(i)
		if os.Remove(marker) != nil {
			scans++
		}
	}
	return scans
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Errorf("never happened: %s", what)
			return
		}
	}
}
