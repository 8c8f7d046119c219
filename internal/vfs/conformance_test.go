package vfs_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"
	"time"

	"tensorfs/internal/model/load"
	"tensorfs/internal/mount/status"
	"tensorfs/internal/recipe"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/vfs"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var savedAt = time.Date(2020, 1, 2, 3, 4, 5, 0, time.UTC)

func save(t *testing.T, data []byte, dir, name string) string {
	path := fixture.Write(t, data, dir, name)
	if err := os.Chtimes(path, savedAt, savedAt); err != nil {
		t.Fatal(err)
	}
	return path
}

// A subject is one model in one kind of file system.
type subject struct {
	*testing.T
	fs     *vfs.FS
	root   string // the path of the model's tree
	source string
}

var kinds = map[string]func(t *testing.T, source string, r recipe.Recipe) (_ *vfs.FS, root string){
	"plain": func(t *testing.T, source string, r recipe.Recipe) (*vfs.FS, string) {
		m := must(r.Open(t.Context(), source, load.Options{CacheDir: t.TempDir()}))
		t.Cleanup(func() { m.Close() })
		return vfs.New(m, vfs.Options{}), "."
	},
	"writable": func(t *testing.T, source string, r recipe.Recipe) (*vfs.FS, string) {
		m := must(r.Open(t.Context(), source, load.Options{CacheDir: t.TempDir()}))
		t.Cleanup(func() { m.Close() })
		f, err := vfs.NewWritable(t.Context(), m, t.TempDir(), vfs.Options{})
		return must(f, err), "."
	},
	"all": func(t *testing.T, source string, r recipe.Recipe) (*vfs.FS, string) {
		models := r.Models(filepath.Dir(source), load.Options{CacheDir: t.TempDir()})
		return must(vfs.NewAll(t.Context(), models, vfs.Options{})), filepath.Base(source)
	},
}

// forEachKind runs a check on a .zt model in each kind of file system.
func forEachKind(t *testing.T, blobs map[string]fixture.Blob, r recipe.Recipe, check func(subject)) {
	for name, open := range kinds {
		t.Run(name, func(t *testing.T) {
			source := save(t, fixture.ZT(blobs), t.TempDir(), "m.zt")
			f, root := open(t, source, r)
			t.Cleanup(f.Close)
			check(subject{T: t, fs: f, root: root, source: source})
		})
	}
}

func (s subject) ref(name string) vfs.Ref { return vfs.Ref{Path: path.Join(s.root, name)} }

func (s subject) read(name string) ([]byte, error) {
	return fs.ReadFile(standardFS{s.Context(), s.fs, s.root}, name)
}

func (s subject) status() (report status.Report) {
	if err := json.Unmarshal(must(s.read(status.Path)), &report); err != nil {
		s.Fatal(err)
	}
	return report
}

func TestTheTreeIsAStandardFileSystem(t *testing.T) {
	blobs := map[string]fixture.Blob{"raw": {Data: []byte("raw")}, "a/b/zstd": {Data: []byte("zstd"), Zstd: true}}
	forEachKind(t, blobs, recipe.Recipe{}, func(s subject) {
		err := fstest.TestFS(standardFS{s.Context(), s.fs, s.root},
			"raw.bin", "raw.json", "a/b/zstd.bin", "a/b/zstd.json", "__index__.json", "__metadata__.json")
		if err != nil {
			s.Error(err)
		}
	})
}

func TestTensorsAndViewsHaveTheRightBytes(t *testing.T) {
	data := fixture.Random(1, 3<<20+5)
	var widened []byte
	for _, b := range data {
		widened, _ = binary.Append(widened, binary.LittleEndian, float32(b))
	}
	blobs := map[string]fixture.Blob{"raw": {Data: data}, "a/zstd": {Data: data, Zstd: true}}
	forEachKind(t, blobs, recipe.Recipe{}, func(s subject) {
		for name, want := range map[string][]byte{
			"raw.bin": data, "a/zstd.bin": data,
			".tensorfs/float32/a/zstd.bin":            widened,
			".tensorfs/npy/raw.npy":                   data,
			".tensorfs/safetensors/model.safetensors": slices.Concat(data, data),
		} {
			got := must(s.read(name))
			info := must(s.fs.Stat(s.Context(), s.ref(name)))
			if !bytes.HasSuffix(got, want) || info.Size != int64(len(got)) {
				s.Errorf("%s: wrong bytes, or %d of them for a size of %d", name, len(got), info.Size)
			}
		}
	})
}

func TestRefusalsAreErrnosAndFailuresAreNot(t *testing.T) {
	damage := func(stored []byte, _, _ map[string]any) { stored[0]++ }
	blobs := map[string]fixture.Blob{"a/damaged": {Data: []byte("data"), Digest: true, Edit: damage}}
	forEachKind(t, blobs, recipe.Recipe{}, func(s subject) {
		errnoOf := func(_ any, err error) syscall.Errno {
			errno, isOrdinary := vfs.Errno(err)
			if !isOrdinary {
				s.Errorf("%v is no ordinary error", err)
			}
			return errno
		}
		got := []syscall.Errno{
			errnoOf(s.fs.Stat(s.Context(), s.ref("missing.bin"))),
			errnoOf(s.fs.Open(s.Context(), s.ref("a"))),
			errnoOf(s.fs.OpenDir(s.Context(), s.ref("a/damaged.bin"))),
		}
		if want := []syscall.Errno{syscall.ENOENT, syscall.EISDIR, syscall.ENOTDIR}; !slices.Equal(got, want) {
			s.Errorf("got %v", got)
		}
		_, err := s.read("a/damaged.bin")
		if _, isOrdinary := vfs.Errno(err); isOrdinary || err == nil || !strings.Contains(err.Error(), "digest") {
			s.Errorf("a damaged tensor gives %v", err)
		}
	})
}

func TestAnOpenFileIsCountedAndFailsOnceItsSourceIsCut(t *testing.T) {
	forEachKind(t, map[string]fixture.Blob{"w": {Data: []byte("data")}}, recipe.Recipe{}, func(s subject) {
		file := must(s.fs.Open(s.Context(), s.ref("w.bin")))
		data := must(file.Read(s.Context(), make([]byte, 8), 1))
		if report := s.status(); data.Len() != 3 || report.OpenFiles != 1 || report.BytesServed != 3 {
			s.Errorf("read %d bytes; %+v", data.Len(), report)
		}
		data.Release()
		if err := file.Close(); err != nil || s.status().OpenFiles != 0 {
			s.Errorf("closing gives %v, and leaves %d files open", err, s.status().OpenFiles)
		}

		file = must(s.fs.Open(s.Context(), s.ref("w.bin")))
		defer file.Close()
		if err := os.Truncate(s.source, 1); err != nil {
			s.Fatal(err)
		}
		if _, err := file.Read(s.Context(), make([]byte, 4), 0); err == nil {
			s.Error("a cut source was read")
		}
	})
}

func TestOnlyFilesThatAFlagChangesHaveANewTime(t *testing.T) {
	blobs := map[string]fixture.Blob{"kept": {Data: []byte{1}}, "old": {Data: []byte{2}}}
	r := must(recipe.Parse([]string{"--rename=old=new"}))
	forEachKind(t, blobs, *r, func(s subject) {
		for name, isKept := range map[string]bool{
			"kept.bin": true, "new.bin": false, "__index__.json": false, ".tensorfs/npy/new.npy": false,
			".tensorfs/safetensors/model.safetensors": false,
		} {
			if got := must(s.fs.Stat(s.Context(), s.ref(name))).ModTime; got.Equal(savedAt) != isKept {
				s.Errorf("%s has the time %v", name, got)
			}
		}
	})
}

func TestFilesThatAMountOptionChangesHaveANewTime(t *testing.T) {
	blobs := map[string]fixture.Blob{"a.b": {Data: []byte{1}}, "c": {Data: []byte{2}}}
	source := save(t, fixture.ZT(blobs), t.TempDir(), "m.zt")
	m := must(load.Open(t.Context(), source, load.Options{CacheDir: t.TempDir()}))
	defer m.Close()
	f := vfs.New(m, vfs.Options{Nest: true, MaxShardSize: 1})
	defer f.Close()
	for name, isKept := range map[string]bool{
		"c.bin": true, "__metadata__.json": true, "__index__.json": false,
		".tensorfs/safetensors/model-00001-of-00002.safetensors": false,
		".tensorfs/safetensors/model.safetensors.index.json":     false,
	} {
		if got := must(f.Stat(t.Context(), vfs.Ref{Path: name})).ModTime; got.Equal(savedAt) != isKept {
			t.Errorf("%s has the time %v", name, got)
		}
	}
}

// standardFS shows a folder of a file system as an [fs.FS].
type standardFS struct {
	ctx  context.Context
	fs   *vfs.FS
	root string
}

func (s standardFS) Open(name string) (fs.File, error) {
	if !fs.ValidPath(name) {
		return nil, fs.ErrInvalid
	}
	ref := vfs.Ref{Path: path.Join(s.root, name)}
	info, err := s.fs.Stat(s.ctx, ref)
	if err != nil {
		return nil, err
	}
	file := &standardFile{standardFS: s, info: standardInfo{path.Base(name), info}}
	if !info.Mode.IsDir() {
		file.file, err = s.fs.Open(s.ctx, ref)
		return file, err
	}
	dir, err := s.fs.OpenDir(s.ctx, ref)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	for entry := range dir.Entries(0) {
		child, err := s.fs.Lookup(s.ctx, vfs.Ref{ID: info.ID, Path: ref.Path}, entry.Name)
		if err != nil || child.Mode.IsDir() != entry.IsDir {
			return nil, errors.Join(err, errors.New("the listing and the lookup disagree on "+entry.Name))
		}
		file.entries = append(file.entries, fs.FileInfoToDirEntry(standardInfo{entry.Name, child}))
	}
	return file, nil
}

type standardFile struct {
	standardFS
	info    standardInfo
	file    *vfs.File
	offset  int64
	entries []fs.DirEntry
}

func (f *standardFile) Stat() (fs.FileInfo, error) { return f.info, nil }

func (f *standardFile) Read(p []byte) (int, error) {
	if f.file == nil {
		return 0, syscall.EISDIR
	}
	data, err := f.file.Read(f.ctx, p, f.offset)
	if err != nil {
		return 0, err
	}
	defer data.Release()
	n := copy(p, slices.Concat(data.Runs...))
	f.offset += int64(n)
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

func (f *standardFile) ReadDir(n int) ([]fs.DirEntry, error) {
	if n > 0 && len(f.entries) == 0 {
		return nil, io.EOF
	}
	if n <= 0 || n > len(f.entries) {
		n = len(f.entries)
	}
	next := f.entries[:n]
	f.entries = f.entries[n:]
	return next, nil
}

func (f *standardFile) Close() error {
	file := f.file
	f.file = nil
	if file == nil {
		return nil
	}
	return file.Close()
}

type standardInfo struct {
	name string
	info vfs.Info
}

func (i standardInfo) Name() string       { return i.name }
func (i standardInfo) Size() int64        { return i.info.Size }
func (i standardInfo) Mode() fs.FileMode  { return i.info.Mode }
func (i standardInfo) ModTime() time.Time { return i.info.ModTime }
func (i standardInfo) IsDir() bool        { return i.info.Mode.IsDir() }
func (i standardInfo) Sys() any           { return nil }
