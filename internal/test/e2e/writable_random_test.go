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
		if all[path] = "folder"; err == nil && !entry.IsDir() {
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
		return []string{"", "", "l/", "l/m/", "x/"}[random.IntN(5)] + []string{"a.bin", "a.json", "b.bin", "b.json", "n.bin", "tmp", "l", "m", "x"}[random.IntN(9)]
	}
	a, b, offset, data := draw(), draw(), random.IntN(6), fixture.Random(byte(random.Int()), 1+random.IntN(4))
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
		"write": write(os.O_WRONLY), "append": write(os.O_WRONLY | os.O_APPEND), "create": write(os.O_RDWR | os.O_CREATE | os.O_EXCL),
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
	source := writeModel(t, fixture.Safetensors(map[string][]byte{"a": []byte("aaaa"), "b": []byte("bbbb"), "l.a": []byte("1234"), "l.m.a": []byte("56"), "l.m.b": []byte("78")}))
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
				if got != want || !maps.Equal(contents(t, m.root), files) {
					t.Fatalf("step %d, %s: got %v and %q\nwant %v and %q", step, name, got, contents(t, m.root), want, files)
				}
				// Each .bin is a tensor with just its bytes, or has an error.
				for _, entry := range m.index() {
					if strings.Contains(entry.Path, "~") { // a folder has the name of one of its files
						delete(files, strings.Split(entry.Path, "~")[0]+".bin")
					} else if entry.Error == "" && !bytes.HasSuffix(m.read(".tensorfs/npy/"+entry.Path+".npy"), []byte("\n"+strings.TrimPrefix(files[entry.Path+".bin"], "file "))) {
						t.Fatalf("step %d, %s: the view of %s is not its file", step, name, entry.Path)
					}
					delete(files, entry.Path+".bin")
				}
				for path, content := range files {
					if strings.HasSuffix(path, ".bin") && content != "folder" && !bytes.Contains(m.read("__index__.json"), []byte(path)) {
						t.Fatalf("step %d, %s: the index lacks %s", step, name, path)
					}
				}
			}
		})
	}
}

func TestWhatWasSyncedSurvivesAKill(t *testing.T) {
	const size = 1 << 20
	source := writeModel(t, fixture.Safetensors(map[string][]byte{"a": make([]byte, size), "copied": bytes.Repeat([]byte{7}, 8*size)}))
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
				last, names := byte(0), []string{"a.bin", "b.bin"}
				for ; last < 250 && os.Rename(m.path(names[last%2]), m.path(names[1-last%2])) == nil; last++ {
					if write(names[1-last%2], os.O_TRUNC, bytes.Repeat([]byte{last + 1}, size)) != nil || write("copied.bin", 0, []byte{7}) != nil {
						break
					}
				}
				synced <- last
			}()
			time.Sleep(time.Duration(rand.New(rand.NewPCG(seed, 0)).IntN(80)) * time.Millisecond) // any moment must do
			m.kill()
			last := <-synced
			tensors := mountWritable(t, source, overlay).tensors()
			moved := tensors["a"] + tensors["b"]
			if len(tensors) != 2 || tensors["copied"] != strings.Repeat("\x07", 8*size) || len(moved) != size || moved[0] < last || strings.Count(moved, moved[:1]) != size {
				t.Errorf("after round %d: %.100q", last, tensors)
			}
			if drafts, _ := filepath.Glob(overlay + "/.tensorfs-draft*"); drafts != nil {
				t.Errorf("%q are left", drafts)
			}
		})
	}
}
