package cache

import (
	"bytes"
	"errors"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

func TestPiecesInAnyOrderGiveTheCRCOfTheWhole(t *testing.T) {
	for _, size := range []int64{0, 1, 255, 64*kib + 1, 17*mib + 3} {
		data := content("a", size)
		want := ^crc32.Update(^uint32(0), crc32.MakeTable(crc32.Castagnoli), data)
		sum := checksum{size: size}
		pieceSize := size/7 + 1
		for _, i := range rand.Perm(7) {
			start := min(int64(i)*pieceSize, size)
			sum.add(data[start:min(start+pieceSize, size)], start)
		}
		read, err := checksumOf(bytes.NewReader(data), size)
		if got := sum.value.Load(); got != want || read != want || err != nil {
			t.Errorf("%d bytes: written %08x, read %08x (%v), want %08x", size, got, read, err, want)
		}
	}
}

func editFile(path string, edit func(data []byte)) error {
	data, err := os.ReadFile(path)
	edit(data)
	return errors.Join(err, os.WriteFile(path, data, 0o600))
}

// damages are ways to spoil the entry at path, given another of the same size.
var damages = map[string]func(path, other string) error{
	"one bit": func(path, _ string) error { return editFile(path, func(data []byte) { data[len(data)-1] ^= 1 }) },
	"zeros":   func(path, _ string) error { return editFile(path, func(data []byte) { clear(data) }) },
	"cut":     func(path, _ string) error { return os.Truncate(path, 5) },
	"grown":   func(path, _ string) error { return os.Truncate(path, 9*kib) },
	"swapped": func(path, other string) error { return os.Rename(other, path) },
	"linked":  func(path, other string) error { return errors.Join(os.Remove(path), os.Symlink(other, path)) },
	"folder":  func(path, _ string) error { return errors.Join(os.Remove(path), os.Mkdir(path, 0o700)) },
	"no checksum": func(path, _ string) error {
		sums, err := filepath.Glob(filepath.Dir(path) + "/sum-" + filepath.Base(path) + "*")
		return errors.Join(err, os.Remove(sums[0]))
	},
}

func TestADamagedEntryIsFilledAgain(t *testing.T) {
	for name, damage := range damages {
		for _, reader := range []string{"its writer", "another process"} {
			t.Run(name+"/"+reader, func(t *testing.T) {
				c := newCache(t, t.TempDir(), mib)
				get(t, c, "a", 8*kib)
				get(t, c, "b", 8*kib)
				must(t, damage(files(c, hashKey("a"))[0], files(c, hashKey("b"))[0]))
				if reader == "another process" {
					c = newCache(t, c.dir, mib)
				}
				if !get(t, c, "a", 8*kib) || get(t, newCache(t, c.dir, mib), "a", 8*kib) {
					t.Error("want one fill, and then a hit")
				}
				expectExactLedger(t, c)
			})
		}
	}
}

func TestADamagedValueIsAbsentUntilItIsStoredAgain(t *testing.T) {
	for name, damage := range damages {
		t.Run(name, func(t *testing.T) {
			c := newCache(t, t.TempDir(), mib)
			must(t, errors.Join(c.Store("a", content("a", kib)), c.Store("b", content("b", kib))))
			must(t, damage(files(c, hashKey("a"))[0], files(c, hashKey("b"))[0]))
			if got := c.Load("a"); got != nil {
				t.Errorf("loaded %d bytes", len(got))
			}
			must(t, c.Store("a", content("a", kib)))
			if !bytes.Equal(c.Load("a"), content("a", kib)) {
				t.Error("the value did not come back")
			}
		})
	}
}

func TestBytesThatAreWrittenTwiceStillVerify(t *testing.T) {
	c := newCache(t, t.TempDir(), mib)
	file, err := c.Get("a", kib, func(w io.WriterAt) error {
		return errors.Join(writes([]byte("draft"))(w), writes(content("a", kib))(w))
	})
	must(t, err)
	expectContent(t, file, "a", kib)
	if get(t, newCache(t, c.dir, mib), "a", kib) {
		t.Error("filled again")
	}
}

func TestChecksumsGoWithTheirEntries(t *testing.T) {
	c := newCache(t, t.TempDir(), 8*kib)
	expectChecksums := func(want int) {
		t.Helper()
		if got, _ := filepath.Glob(filepath.Join(c.folderPath(), "sum-*")); len(got) != want {
			t.Errorf("got %q, want %d", got, want)
		}
	}
	must(t, errors.Join(c.Store("value", []byte("old")), c.Store("value", []byte("new"))))
	if got := string(c.Load("value")); got != "new" {
		t.Errorf("loaded %q", got)
	}
	expectChecksums(1)
	get(t, c, "a", 1)
	get(t, c, "b", 1)
	expectChecksums(2)
	must(t, errors.Join(os.Remove(files(c, hashKey("a"))[0]), c.Tidy())) // as a release without checksums evicts
	expectChecksums(1)
	must(t, c.Clear())
	expectChecksums(0)
}

func TestEntriesOfReleasesWithoutChecksumsAreCountedButNotServed(t *testing.T) {
	const hashOfABC = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
	c := newCache(t, t.TempDir(), 12*kib)
	must(t, os.MkdirAll(c.folderPath(), 0o700))
	for _, name := range []string{hashOfABC, hashOfABC + "." + otherBoot} {
		must(t, os.WriteFile(filepath.Join(c.folderPath(), name), make([]byte, kib), 0o600))
	}
	get(t, c, "abc", kib)
	if got := usage(t, c); got != (Usage{Entries: 3, Bytes: 12 * kib}) {
		t.Errorf("got %+v", got)
	}
	get(t, c, "b", 8*kib)
	expectKept(t, c, "abc", "b")
}
