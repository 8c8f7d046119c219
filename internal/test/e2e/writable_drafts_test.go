package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/internal/test/fixture"
)

const editedView = ".tensorfs/safetensors/model.safetensors"

// closeDuplicate does what numpy's tofile does after each write, and a shell before the first.
func closeDuplicate(t *testing.T, file *os.File) {
	duplicate, err := unix.Dup(int(file.Fd()))
	check(t, errors.Join(err, unix.Close(duplicate)))
}

func (m mounted) rewrite(name, text string) {
	m.t.Helper()
	check(m.t, os.WriteFile(m.path(name), []byte(text), 0o644))
}

func (m mounted) wantTensor(name, want string) {
	m.t.Helper()
	if got := m.tensors()[name]; got != want {
		m.t.Errorf("%s is %.40q, want %.40q", name, got, want)
	}
}

// smallDisk returns a folder on a disk of a megabyte.
func smallDisk(t *testing.T) string {
	disk := t.TempDir()
	need(t, unix.Mount("tmpfs", disk, "tmpfs", 0, "size=1m") == nil, "the right to mount a tmpfs")
	t.Cleanup(func() { _ = unix.Unmount(disk, unix.MNT_DETACH) })
	return disk
}

func fill(t *testing.T, disk string) {
	if err := os.WriteFile(disk+"/filler", make([]byte, 2<<20), 0o644); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
}

func TestAnUnfinishedRewriteLeavesTheOldTensor(t *testing.T) {
	endings := map[string]func(mounted){
		"kill": mounted.kill,
		"umount -f": func(m mounted) {
			pid := m.status().PID
			err := unix.Unmount(m.root, unix.MNT_FORCE) // it cuts the connection, and then finds the mount busy
			need(m.t, !errors.Is(err, unix.EPERM), "the right to unmount by force")
			await(m.t, func() bool {
				descriptors, _ := os.ReadDir(fmt.Sprint("/proc/", pid, "/fd"))
				return len(descriptors) == 0
			})
		},
	}
	rewrites := map[string]struct {
		data   string
		offset int64
	}{"nothing": {}, "a first chunk": {data: "n"}, "only the last byte": {data: "w", offset: 2}}
	for ending, end := range endings {
		for written, rewrite := range rewrites {
			t.Run(ending+" after "+written, func(t *testing.T) {
				source, overlay := abc(t), t.TempDir()
				m := mountWritable(t, source, overlay)
				m.rewrite("c.bin", "old")
				file, err := os.Create(m.path("c.bin"))
				check(t, err)
				defer file.Close()
				_, err = file.WriteAt([]byte(rewrite.data), rewrite.offset)
				check(t, err)
				closeDuplicate(t, file)
				m.wantTensor("c", "old")
				end(m)
				mountWritable(t, source, overlay).wantTensor("c", "old")
			})
		}
	}
}

func TestAClosedRewriteOfAnotherSizeShowsAtOnce(t *testing.T) {
	source, overlay := abc(t), t.TempDir()
	m := mountWritable(t, source, overlay)
	for size := 4; size < 40; size++ {
		data := strings.Repeat("x", size)
		m.rewrite("c.json", fmt.Sprintf(`{"shape": [%d]}`, size-1))
		m.rewrite("c.bin", data)
		if !bytes.Contains(m.read("__index__.json"), fmt.Appendf(nil, "it has %d bytes", size)) {
			t.Fatalf("the index lacks the rewrite of %d bytes", size)
		}
	}
	m.rewrite("c.bin", "last")
	succeed(t, binary, "unmount", m.root)
	mountWritable(t, source, overlay).wantBytes("c.bin", []byte("last"))
}

func TestAnOpenReaderDoesNotKeepTheBytesOfAFailedRewrite(t *testing.T) {
	old := fixture.Random(1, 100<<10)
	m := mountWritable(t, writeModel(t, fixture.Safetensors(map[string][]byte{"w": old})), smallDisk(t))
	reader := m.open("w.bin")
	writer, err := os.Create(m.path("w.bin"))
	check(t, err)
	defer writer.Close()
	for err == nil { // it grows past what was reserved
		_, err = writer.Write(make([]byte, 10_000))
	}
	got, readErr := io.ReadAll(reader)
	if !errors.Is(err, unix.ENOSPC) || readErr != nil || !bytes.Equal(got, old) {
		t.Errorf("after %v, the reader gets %d bytes and %v", err, len(got), readErr)
	}
	if err := writer.Close(); !errors.Is(err, unix.ENOSPC) {
		t.Errorf("close gives %v", err)
	}
	m.wantTensor("w", string(old))
}

func TestAnEditCanBeRemovedAfterMovesOnAFullDisk(t *testing.T) {
	tensors := map[string][]byte{"edited": make([]byte, 100<<10)}
	for i := range 1000 {
		tensors[fmt.Sprint("w", i)] = []byte{0}
	}
	disk := smallDisk(t)
	m := mountWritable(t, writeModel(t, fixture.Safetensors(tensors)), disk+"/edits")
	m.rewrite("edited.bin", string(tensors["edited"]))
	m.awaitReleases()  // a view would copy a file that has a writer, and free that space while the disk is to be full
	m.read(editedView) // its snapshot must not keep the space
	m.awaitReleases()
	fill(t, disk)
	var err error
	for i := 0; err == nil; i++ {
		err = os.Rename(m.path(fmt.Sprint("w", i, ".bin")), m.path(fmt.Sprint("x", i, ".bin")))
	}
	if !errors.Is(err, unix.ENOSPC) {
		t.Fatal(err)
	}
	check(t, os.Remove(m.path("edited.bin")))
	m.rewrite("w999.bin", "1")
}

func TestAnOpenViewKeepsItsBytes(t *testing.T) {
	for name, edit := range map[string]string{
		"a write":   "printf X | dd of=c.bin conv=notrunc status=none",
		"a rewrite": "printf XYZ >c.bin",
		"a move":    "mv c.bin l.a.bin; printf X | dd of=l.a.bin conv=notrunc status=none",
		"a removal": "rm c.bin",
	} {
		t.Run(name, func(t *testing.T) {
			m := mountWritable(t, abc(t), t.TempDir())
			m.rewrite("c.bin", "one")
			whole, single := m.open(editedView), m.open(".tensorfs/npy/c.npy")
			m.shell(edit)
			for _, view := range []*os.File{whole, single} {
				if data, err := io.ReadAll(view); err != nil || !bytes.Contains(data, []byte("one")) {
					t.Errorf("%s: %v", view.Name(), err)
				}
			}
			if bytes.Contains(m.read(editedView), []byte("one")) {
				t.Error("a new view lacks the edit")
			}
		})
	}
}

func TestAViewOfATensorThatIsStillOpenKeepsItsBytes(t *testing.T) {
	m := mountWritable(t, abc(t), t.TempDir())
	writer, err := os.OpenFile(m.path("c.bin"), os.O_RDWR, 0)
	check(t, err)
	defer writer.Close()
	views := map[string]*os.File{}
	for _, text := range []string{"one", "two", "six"} {
		_, err = writer.WriteAt([]byte(text), 0)
		check(t, errors.Join(err, writer.Sync()))
		views[text] = m.open(editedView)
	}
	for text, view := range views {
		if data, err := io.ReadAll(view); err != nil || !bytes.Contains(data, []byte(text)) {
			t.Errorf("the view that was opened after %q: %v", text, err)
		}
	}
}

func TestViewsCanBeReadWhileTheirTensorIsRewritten(t *testing.T) {
	const size = 64 << 10
	m := mountWritable(t, writeModel(t, fixture.Safetensors(map[string][]byte{"w": make([]byte, size)})), t.TempDir())
	written := make(chan error, 1)
	go func() {
		var err error
		for round := 0; round < 200 && err == nil; round++ {
			err = os.WriteFile(m.path("w.bin"), bytes.Repeat([]byte{byte(round)}, size), 0o644)
		}
		written <- err
	}()
	for len(written) == 0 {
		for _, view := range []string{editedView, ".tensorfs/npy/w.npy"} {
			data := m.read(view)
			data = data[len(data)-size:]
			if bytes.Count(data, data[:1]) != size {
				t.Fatalf("%s mixes two versions", view)
			}
		}
	}
	check(t, <-written)
}

func TestStatusCountsTheEditedModel(t *testing.T) {
	m := mountWritable(t, abc(t), t.TempDir())
	m.shell("rm l.a.bin")
	m.open("c.bin")
	m.open("c.json")
	m.open(".tensorfs/npy/c.npy")
	if report := m.status(); report.Tensors != 2 || report.OpenFiles != 2 {
		t.Errorf("got %d tensors and %d open files", report.Tensors, report.OpenFiles)
	}
}

func TestEditedAndMovedFilesHaveANewTime(t *testing.T) {
	source := abc(t)
	succeed(t, "touch", "-d", "2020-01-01", source)
	m := mountWritable(t, source, t.TempDir())
	m.shell("printf new >c.bin; mv l.a.bin d.bin")
	for name, isNew := range map[string]bool{
		"l.b.bin": false, ".tensorfs/npy/l.b.npy": false,
		"c.bin": true, "d.bin": true, ".tensorfs/npy/c.npy": true, ".tensorfs/npy/d.npy": true, editedView: true,
	} {
		info, err := os.Stat(m.path(name))
		check(t, err)
		if info.ModTime().Year() > 2020 != isNew {
			t.Errorf("%s has the time %v", name, info.ModTime())
		}
	}
}
