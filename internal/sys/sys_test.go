package sys

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// These tests hold for both twins.

func create(t *testing.T, path, text string) *os.File {
	t.Helper()
	file, err := os.Create(path)
	if err == nil {
		_, err = file.WriteString(text)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	return file
}

func TestAFileWithoutANameCanBeReopenedAndDated(t *testing.T) {
	file := create(t, filepath.Join(t.TempDir(), "a"), "text")
	date := time.Unix(1e9, 0)
	if err := errors.Join(os.Remove(file.Name()), SetModTime(file, date)); err != nil {
		t.Fatal(err)
	}
	again, err := Reopen(file)
	if err != nil {
		t.Fatal(err)
	}
	defer again.Close()
	file.Close()
	got := make([]byte, 4)
	_, readErr := again.ReadAt(got, 0)
	info, err := again.Stat()
	if err = errors.Join(readErr, err); err != nil || string(got) != "text" || !info.ModTime().Equal(date) {
		t.Errorf("got %q, %v, %v", got, info, err)
	}
}

func TestRenameNoReplaceSparesAnExistingFile(t *testing.T) {
	t.Chdir(t.TempDir())
	create(t, "a", "first")
	create(t, "b", "second")
	if err := RenameNoReplace("a", "b"); !errors.Is(err, fs.ErrExist) {
		t.Errorf("got %v", err)
	}
	err := RenameNoReplace("b", "c")
	if got, _ := os.ReadFile("c"); err != nil || string(got) != "second" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestDiskSpaceIsKnownOnlyOfWhatExists(t *testing.T) {
	dir := t.TempDir()
	if space, known := DiskSpace(dir); !known || space.Available <= 0 || space.Free < space.Available {
		t.Errorf("got %+v, %t", space, known)
	}
	if _, known := DiskSpace(dir + "/missing"); known {
		t.Error("a missing folder has a disk")
	}
}
