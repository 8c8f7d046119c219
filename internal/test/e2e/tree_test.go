package e2e

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"

	"tensorfs/internal/test/fixture"
)

type indexEntry struct {
	Name, Path, Error string
	Parts             map[string]indexEntry
}

func (m mounted) index() []indexEntry {
	var index struct{ Tensors []indexEntry }
	m.decode("__index__.json", &index)
	return index.Tensors
}

func TestKnownAnswers(t *testing.T) {
	for _, c := range fixture.Cases(t) {
		for _, flag := range []string{"--nest=false", "--no-mmap"} {
			t.Run(c.Name+flag, func(t *testing.T) {
				if flag == "--no-mmap" {
					fixture.Large(t)
				}
				checkCase(mount(t, c.Source, flag), c)
			})
		}
	}
}

func checkCase(m mounted, c fixture.Case) {
	entries := m.index()
	for _, want := range c.Tensors {
		i := slices.IndexFunc(entries, func(e indexEntry) bool { return e.Name == want.Name })
		if i < 0 {
			m.t.Fatalf("no tensor %q", want.Name)
		}
		checkTensor(m, entries[i], want, slices.Contains(c.Unreadable, want.Name))
		entries = slices.Delete(entries, i, i+1)
	}
	if extra := slices.DeleteFunc(entries, func(e indexEntry) bool { return e.Error != "" }); len(extra) > 0 {
		m.t.Errorf("extra tensors: %v", extra)
	}
	var metadata map[string]any
	m.decode("__metadata__.json", &metadata)
	for key, want := range c.Metadata {
		if !reflect.DeepEqual(metadata[key], want) {
			m.t.Errorf("metadata %s = %v, want %v", key, metadata[key], want)
		}
	}
	m.wantBytes("__index__.json", []byte(succeed(m.t, binary, "ls", "--json", c.Source)))
}

func checkTensor(m mounted, entry indexEntry, want fixture.Answer, unreadable bool) {
	var got fixture.Answer
	m.decode(entry.Path+".json", &got)
	if got.Name != want.Name || got.Layout != want.Layout || !slices.Equal(got.Shape, want.Shape) ||
		len(got.Parts) != len(want.Parts) {
		m.t.Errorf("sidecar %+v, want %+v", got, want)
	}
	if want.Float32 != "" && fixture.SHA256(m.read(".tensorfs/float32/"+entry.Path+".bin")) != want.Float32 {
		m.t.Errorf("%s: wrong values as float32", entry.Path)
	}
	if entry.Parts == nil {
		entry.Parts = map[string]indexEntry{"": entry}
		want.Parts = map[string]fixture.Answer{"": want}
	}
	failed := false
	for name, part := range entry.Parts {
		data, err := os.ReadFile(m.path(part.Path + ".bin"))
		failed = failed || errors.Is(err, unix.EIO)
		m.decode(part.Path+".json", &got)
		want := want.Parts[name]
		isRight := err == nil && got.DType == want.DType && got.NBytes == want.NBytes &&
			fixture.SHA256(data) == want.SHA256
		if !unreadable && !isRight {
			m.t.Errorf("%s: %s, %d bytes, %v; want %+v", part.Path, got.DType, got.NBytes, err, want)
		}
	}
	if failed != unreadable {
		m.t.Errorf("%s: unreadable is %t", entry.Path, failed)
	}
}

func layers(count int) map[string][]byte {
	vectors := map[string][]byte{"empty": {}, "zeros": make([]byte, 300_000), "a/b.large": fixture.Random(0, 3<<20+5)}
	for i := range count {
		vectors[fmt.Sprintf("layers.%d.weight", i)] = fixture.Random(byte(i), i)
	}
	return vectors
}

func TestBehavesAsAFileSystem(t *testing.T) {
	tensors := map[string][]byte{"a.b": []byte("abc"), "a/c": {1}, "none": {}}
	m := mount(t, writeModel(t, fixture.Safetensors(tensors)), "--nest")
	check(t, fstest.TestFS(os.DirFS(m.root), "a/b.bin", "a/b.json", "a/c.bin", "none.bin",
		"__index__.json", "__metadata__.json"))
}

func TestLongListingsRepeatAndResume(t *testing.T) {
	source := writeModel(t, fixture.Safetensors(layers(3000)))
	first, second := mount(t, source), mount(t, source)
	folder := first.open(".")
	_, err := folder.Readdirnames(10)
	check(t, err)
	_, err = folder.Seek(0, io.SeekStart)
	check(t, err)
	names, err := folder.Readdirnames(-1)
	check(t, err)
	slices.Sort(names)
	if want := 2*3002 + 3; len(names) != want || len(slices.Compact(names)) != want {
		t.Errorf("%d entries, want %d different ones", len(names), want)
	}
	if succeed(t, "ls", "-i", first.root) != succeed(t, "ls", "-i", second.root) {
		t.Error("inode numbers differ between mounts")
	}
}

func TestCopiesAreWhole(t *testing.T) {
	vectors := layers(20)
	source := writeModel(t, fixture.Safetensors(vectors))
	m, scratch := mount(t, source), t.TempDir()
	succeed(t, "cp", "-r", m.root, scratch+"/copied")
	succeed(t, "sh", "-c", `mkdir "$2" && tar -S -C "$1" -cf - . | tar -C "$2" -xf -`, "-", m.root, scratch+"/unpacked")
	for _, dir := range []string{"copied", "unpacked"} {
		succeed(t, "diff", "-r", m.root, filepath.Join(scratch, dir))
		for name, want := range vectors {
			mounted{t, filepath.Join(scratch, dir)}.wantBytes(name+".bin", want)
		}
	}
	origin, err := os.Stat(source)
	check(t, err)
	check(t, filepath.Walk(m.root, func(path string, info fs.FileInfo, err error) error {
		check(t, err)
		blocks := info.Sys().(*syscall.Stat_t).Blocks
		if strings.Contains(path, ".tensorfs") || !info.ModTime().Equal(origin.ModTime()) ||
			blocks != (info.Size()+511)/512 {
			t.Errorf("%s: %d bytes in %d blocks, from %v", path, info.Size(), blocks, info.ModTime())
		}
		return nil
	}))
}

func TestReadOnly(t *testing.T) {
	m := mount(t, writeModel(t, fixture.Safetensors(layers(0))))
	file := m.path("zeros.bin")
	for i, err := range []error{
		os.WriteFile(file, nil, 0o644),
		os.WriteFile(m.path("new"), nil, 0o644),
		os.Truncate(file, 0),
		unix.Unlink(file),
		os.Chmod(file, 0o600),
		os.Mkdir(m.path("new"), 0o755),
		os.Rename(file, m.path("new")),
		os.Symlink("a", m.path("new")),
	} {
		if !errors.Is(err, unix.EROFS) {
			t.Errorf("change %d: got %v, want EROFS", i, err)
		}
	}
}
