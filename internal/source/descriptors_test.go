package source

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"tensorfs/formats/tensor"
)

// manyFiles opens ten times as many files as may stay open. Each holds its own name.
func manyFiles(t *testing.T) (dir string, files []tensor.File) {
	usual := Descriptors
	Descriptors = func() int { return 8 }
	dir = t.TempDir()
	var names []string
	for i := range 80 {
		names = append(names, fmt.Sprintf("%03d", i))
		if err := os.WriteFile(filepath.Join(dir, names[i]), []byte(names[i]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	folder, _, err := Locate(dir, true)
	if err == nil {
		files, err = folder.OpenAll(names)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		folder.Close()
		Descriptors = usual
		if openIn(dir) > 0 {
			t.Error("files were left open")
		}
	})
	return dir, files
}

func openIn(dir string) (count int) {
	links, _ := filepath.Glob("/proc/self/fd/*")
	for _, link := range links {
		if target, _ := os.Readlink(link); filepath.Dir(target) == dir {
			count++
		}
	}
	return count
}

func readName(file tensor.File) error {
	got := make([]byte, 3)
	_, err := file.ReadAt(got, 0)
	if err == nil && string(got) != file.Name() {
		return fmt.Errorf("%s holds %q", file.Name(), got)
	}
	return err
}

func TestReadersShareFewDescriptors(t *testing.T) {
	dir, files := manyFiles(t)
	const readers = 16
	var all sync.WaitGroup
	for range readers {
		all.Go(func() {
			for range 1000 {
				file := files[rand.IntN(len(files))].(File)
				file.Prefetch(0, 3)
				if err := errors.Join(file.Check(), readName(file)); err != nil || len(file.MappedRange(0, 3)) != 3 {
					t.Error(file.Name(), err)
					return
				}
			}
		})
	}
	all.Wait()
	if open := openIn(dir); open > Descriptors()+readers {
		t.Errorf("%d files are open", open)
	}
}

func TestAFileThatChangedWhileClosedFails(t *testing.T) {
	dir, files := manyFiles(t)
	for _, file := range files[20:] {
		_ = readName(file)
	}
	time.Sleep(20 * time.Millisecond) // timestamps are coarse
	path := func(i int) string { return filepath.Join(dir, files[i].Name()) }
	if err := errors.Join(
		os.Remove(path(0)),
		os.WriteFile(path(1), []byte("new"), 0o600),
		os.Rename(path(79), path(2)),
		os.Remove(path(3)), os.WriteFile(path(3), []byte("new"), 0o600),
		os.Chtimes(path(3), time.Time{}, files[3].(File).ModTime()),
		os.Remove(path(4)), os.Mkdir(path(4), 0o700),
	); err != nil {
		t.Fatal(err)
	}
	for i, file := range files[:6] {
		if err := readName(file); i < 5 && !errors.Is(err, tensor.ErrChanged) || i == 5 && err != nil {
			t.Errorf("file %d: got %v", i, err)
		}
	}
}
