package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/internal/test/fixture"
)

// contents returns all that a folder holds but the index, by path.
func contents(t *testing.T, root string) map[string]string {
	all := map[string]string{}
	check(t, fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		all[path] = "folder"
		if err == nil && !entry.IsDir() {
			var data []byte
			data, err = os.ReadFile(root + "/" + path)
			all[path] = "file " + string(data)
		}
		return err
	}))
	delete(all, "__index__.json")
	return all
}

// randomOperation draws from few names, so that they often meet.
func randomOperation(random *rand.Rand) (name string, run func(root string) error) {
	draw := func() string {
		folders := []string{"", "", "l/", "l/m/", "x/"}
		names := []string{"a.bin", "a.json", "b.bin", "b.json", "n.bin", "tmp", "l", "m", "x"}
		return folders[random.IntN(len(folders))] + names[random.IntN(len(names))]
	}
	a, b := draw(), draw()
	offset := random.IntN(6)
	data := fixture.Random(byte(random.Int()), 1+random.IntN(4))
	write := func(flags int) func(string) error {
		return func(root string) error {
			file, err := os.OpenFile(root+a, flags, 0o644)
			if err != nil {
				return err
			}
			_, err = unix.Pwrite(int(file.Fd()), data, int64(offset))
			return errors.Join(err, file.Close())
		}
	}
	move := func(root string) error { return unix.Rename(root+a, root+b) }
	operations := map[string]func(string) error{
		"write":    write(os.O_WRONLY),
		"append":   write(os.O_WRONLY | os.O_APPEND),
		"create":   write(os.O_RDWR | os.O_CREATE | os.O_EXCL),
		"rewrite":  func(root string) error { return os.WriteFile(root+a, data, 0o644) },
		"map":      func(root string) error { return writeMapped(root+a, data[:1], offset) },
		"truncate": func(root string) error { return os.Truncate(root+a, int64(offset)) },
		"unlink":   func(root string) error { return unix.Unlink(root + a) },
		"mkdir":    func(root string) error { return os.Mkdir(root+a, 0o755) },
		"rmdir":    func(root string) error { return unix.Rmdir(root + a) },
		"move":     move, "move again": move, "move once more": move,
		"write after a move": func(root string) error {
			file, err := os.OpenFile(root+a, os.O_RDWR, 0)
			if err != nil {
				return err
			}
			err = errors.Join(move(root), unix.Unlink(root+"tmp"))
			_, writeErr := file.WriteAt(data, int64(offset))
			return errors.Join(writeErr, file.Close(), err)
		},
	}
	name = slices.Sorted(maps.Keys(operations))[random.IntN(len(operations))]
	return name + " " + a + " " + b, operations[name]
}

func TestRandomOperationsActAsInAPlainFolder(t *testing.T) {
	source := writeModel(t, fixture.Safetensors(map[string][]byte{
		"a": []byte("aaaa"), "b": []byte("bbbb"), "l.a": []byte("1234"), "l.m.a": []byte("56"), "l.m.b": []byte("78"),
	}))
	for seed := range uint64(13) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			if seed > 1 {
				fixture.Large(t)
			}
			random, overlay, plain := rand.New(rand.NewPCG(seed, 0)), t.TempDir(), t.TempDir()
			m := mountWritable(t, source, overlay, "--nest")
			check(t, os.CopyFS(plain, os.DirFS(m.root)))
			for step := range 150 {
				name, operation := randomOperation(random)
				got, _ := errors.AsType[unix.Errno](operation(m.root + "/"))
				want, _ := errors.AsType[unix.Errno](operation(plain + "/"))
				if step%50 == 49 {
					m.kill()
					m = mountWritable(t, source, overlay, "--nest")
				}
				files := contents(t, plain)
				if mounted := contents(t, m.root); got != want || !maps.Equal(mounted, files) {
					t.Fatalf("step %d, %s: got %v and %q\nwant %v and %q", step, name, got, mounted, want, files)
				}
				if err := m.checkViews(files); err != nil {
					t.Fatalf("step %d, %s: %v", step, name, err)
				}
			}
		})
	}
}

// checkViews fails unless each .bin among files is a tensor with just its bytes, or has an error.
func (m mounted) checkViews(files map[string]string) error {
	for _, entry := range m.index() {
		stem, _, isRenamed := strings.Cut(entry.Path, "~") // a folder has the name of one of its files
		data := strings.TrimPrefix(files[stem+".bin"], "file ")
		delete(files, stem+".bin")
		if isRenamed || entry.Error != "" {
			continue
		}
		if !bytes.HasSuffix(m.read(".tensorfs/npy/"+stem+".npy"), []byte("\n"+data)) {
			return fmt.Errorf("the view of %s is not its file", stem)
		}
	}
	index := string(m.read("__index__.json"))
	for path, content := range files {
		if strings.HasSuffix(path, ".bin") && content != "folder" && !strings.Contains(index, path) {
			return fmt.Errorf("the index lacks %s", path)
		}
	}
	return nil
}

func TestWhatWasSyncedSurvivesAKill(t *testing.T) {
	const size = 1 << 20
	copied := bytes.Repeat([]byte{7}, 8*size)
	source := writeModel(t, fixture.Safetensors(map[string][]byte{"a": make([]byte, size), "copied": copied}))
	for seed := range uint64(10) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			if seed > 1 {
				fixture.Large(t)
			}
			overlay := t.TempDir()
			m, synced := mountWritable(t, source, overlay), make(chan byte)
			write := func(name string, flags int, data []byte) error {
				file, err := os.OpenFile(m.path(name), os.O_WRONLY|flags, 0)
				if err == nil {
					_, err = file.Write(data)
					err = errors.Join(err, file.Sync(), file.Close())
				}
				return err
			}
			go func() {
				names := []string{"a.bin", "b.bin"}
				round := byte(0)
				for ; round < 250; round++ {
					from, to := names[round%2], names[1-round%2]
					err := os.Rename(m.path(from), m.path(to))
					if err == nil {
						err = write(to, os.O_TRUNC, bytes.Repeat([]byte{round + 1}, size))
					}
					if err == nil {
						err = write("copied.bin", 0, []byte{7})
					}
					if err != nil {
						break
					}
				}
				synced <- round
			}()
			time.Sleep(time.Duration(rand.New(rand.NewPCG(seed, 0)).IntN(80)) * time.Millisecond) // any moment must do
			m.kill()
			last := <-synced
			tensors := mountWritable(t, source, overlay).tensors()
			moved := tensors["a"] + tensors["b"]
			isWhole := len(moved) == size && strings.Count(moved, moved[:1]) == size
			if len(tensors) != 2 || tensors["copied"] != string(copied) || !isWhole || moved[0] < last {
				t.Errorf("after round %d: %.100q", last, tensors)
			}
			if drafts, _ := filepath.Glob(overlay + "/.tensorfs-draft*"); drafts != nil {
				t.Errorf("%q are left", drafts)
			}
		})
	}
}
