package modeltest

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/model/load"
	"tensorfs/internal/test/fixture"
)

// FolderOf returns the files beneath a folder of testdata/.
func FolderOf(t testing.TB, name string) Files {
	files, folder := Files{}, os.DirFS(fixture.Path(name))
	if err := fs.WalkDir(folder, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path], err = fs.ReadFile(folder, path)
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	return files
}

// Under returns the files moved into a subfolder.
func (f Files) Under(folder string) Files {
	moved := Files{}
	for name, data := range f {
		moved[path.Join(folder, name)] = data
	}
	return moved
}

// With returns the files with more added or replaced. A nil value in more removes that file.
func (f Files) With(more Files) Files {
	all := maps.Clone(f)
	maps.Copy(all, more)
	maps.DeleteFunc(all, func(_ string, data []byte) bool { return data == nil })
	return all
}

// Edited returns the files with a text replaced throughout one of them.
func (f Files) Edited(t *testing.T, name, old, with string) Files {
	t.Helper()
	if !bytes.Contains(f[name], []byte(old)) {
		t.Fatalf("%s lacks %q", name, old)
	}
	return f.With(Files{name: bytes.ReplaceAll(f[name], []byte(old), []byte(with))})
}

// WantAnswers compares a model of dense tensors with the known answers of a case, such as "ranks/fsdp2".
func WantAnswers(t *testing.T, m *model.Model, name string) {
	t.Helper()
	cases := fixture.Cases(t)
	answers := cases[slices.IndexFunc(cases, func(c fixture.Case) bool { return c.Name == name })].Tensors
	if len(m.Header().Tensors) != len(answers) {
		t.Fatalf("%s: %d tensors, want %d", name, len(m.Header().Tensors), len(answers))
	}
	for _, want := range answers {
		got, _ := m.Find(want.Name)
		if got == nil {
			t.Fatalf("%s lacks %s", name, want.Name)
		}
		data, err := ReadPart(m, &got.Parts[0])
		if err != nil || fixture.SHA256(data) != want.SHA256 || !slices.Equal(got.Shape, want.Shape) ||
			string(got.DType) != want.DType {
			t.Errorf("%s: %s, %s %v, is wrong: %v", name, want.Name, got.DType, got.Shape, err)
		}
	}
}

// WantNote expects a note with these words.
func WantNote(t *testing.T, m *model.Model, words string) {
	t.Helper()
	if !strings.Contains(strings.Join(m.Notes(), "\n"), words) {
		t.Errorf("the notes %q lack %q", m.Notes(), words)
	}
}

// FuzzFolders fuzzes one file at a time of these folders of testdata/. If the model still opens, each tensor must read
// in full or fail as corrupt.
func FuzzFolders(f *testing.F, names ...string) {
	var cases []Files
	for i, name := range names {
		cases = append(cases, FolderOf(f, name))
		for j, file := range slices.Sorted(maps.Keys(cases[i])) {
			f.Add(uint8(i), uint8(j), cases[i][file])
		}
	}
	f.Fuzz(func(t *testing.T, i, j uint8, data []byte) {
		files := cases[int(i)%len(cases)]
		dir := files.With(Files{slices.Sorted(maps.Keys(files))[int(j)%len(files)]: data}).Write(t)
		m, err := load.Open(t.Context(), dir, load.Options{CacheDir: t.TempDir()})
		if errors.Is(err, fault.ErrBug) {
			t.Fatal(err)
		} else if err != nil {
			return
		}
		defer m.Close()
		for _, each := range m.Header().Tensors {
			if part := &each.Parts[0]; part.Err == nil && part.Size < 1<<20 {
				if got, err := ReadPart(m, part); !errors.Is(err, tensor.ErrCorrupt) && int64(len(got)) != part.Size {
					t.Errorf("%s gave %d of %d bytes: %v", each.Name, len(got), part.Size, err)
				}
			}
		}
	})
}
