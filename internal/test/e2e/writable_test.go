package e2e

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/internal/test/fixture"
	"tensorfs/internal/test/modeltest"
)

func mountWritable(t *testing.T, source, overlay string, flags ...string) mounted {
	t.Helper()
	return mount(t, source, append(flags, "--overlay", overlay, "--writable")...)
}

func (m mounted) shell(script string) {
	m.t.Helper()
	succeed(m.t, "bash", "-ec", `cd "$0"; `+script, m.root)
}

// tensors returns the bytes of each tensor as the npy view has them, or its error.
func (m mounted) tensors() map[string]string {
	m.t.Helper()
	all := map[string]string{}
	for _, entry := range m.index() {
		all[entry.Name] = "error: " + entry.Error
		if entry.Error == "" {
			_, all[entry.Name], _ = strings.Cut(string(m.read(".tensorfs/npy/"+entry.Path+".npy")), "\n")
		}
	}
	return all
}

func TestEditsShowAtOnceAndAreCommitted(t *testing.T) {
	source := abc(t)
	stored, _ := os.ReadFile(source)
	const added = `echo '{"dtype": "uint8", "shape": [2]}' >n.json; printf nn >n.bin; `
	for script, want := range map[string]map[string]string{
		"printf X | dd of=c.bin bs=1 seek=1 conv=notrunc status=none": {"l.a": "aaa", "l.b": "bbb", "c": "cXc"},
		"sed -i s/c/d/g c.bin; cp l.a.bin l.b.bin":                    {"l.a": "aaa", "l.b": "aaa", "c": "ddd"},
		"rm l.*":                    {"c": "ccc"},
		"rm c.bin l.a.json":         {"l.a": "aaa", "l.b": "bbb"},
		"rm c.*; printf new >c.bin": {"l.a": "aaa", "l.b": "bbb", "c": "new"},
		"mv c.bin d.bin; mv l.a.json e.json; mv l.a.bin e.bin":           {"e": "aaa", "l.b": "bbb", "d": "ccc"},
		"mv c.bin t; mv l.a.bin c.bin; mv t l.a.bin":                     {"l.a": "ccc", "l.b": "bbb", "c": "aaa"},
		"rm l.*; mv c.bin d.bin; sed -i s/c/d/ d.bin":                    {"d": "dcc"},
		"rm l.*; mv c.bin d.bin; mv d.bin d.bin~; printf new >d.bin":     {"d": "new"},
		"rm l.*; mkdir x; mv c.* x; mv x y":                              {"y/c": "ccc"},
		"rm l.*; printf + >>c.bin; sed -i 's/\\[3\\]/[4]/' c.json":       {"c": "ccc+"},
		"rm l.*; echo junk >.c.json.swp; echo { >notes.json; touch 4913": {"c": "ccc"},
		added + "rm l.*; mv n.bin m.bin":                                 {"m": "nn", "c": "ccc"},
		added + "rm l.*; mv n.bin c.bin; mv n.json c.json":               {"c": "nn"},
	} {
		t.Run(script, func(t *testing.T) {
			overlay, out := filepath.Join(t.TempDir(), "new", "edits"), filepath.Join(t.TempDir(), "out.safetensors")
			m := mountWritable(t, source, overlay)
			before := m.read(".tensorfs/safetensors/model.safetensors") // the kernel now has pages to forget
			m.tensors()
			m.shell(script)
			if !maps.Equal(m.tensors(), want) {
				t.Errorf("got %q, want %q", m.tensors(), want)
			}
			succeed(t, binary, "convert", source, out, "--overlay", overlay)
			succeed(t, binary, "diff", out, m.path(".tensorfs/safetensors/model.safetensors"))
			wantModel(t, out, want)
			if now, _ := os.ReadFile(source); !bytes.Equal(now, stored) || len(before) == 0 {
				t.Error("the source was written")
			}
		})
	}
}

func TestAnInconsistentTensorHasAnErrorUntilItIsRepaired(t *testing.T) {
	const movedBesideOtherType = "sed -i s/uint8/int8/ l.a.json; cp l.a.bin t; mv l.a.bin c.bin"
	for damage, repair := range map[string]string{
		"truncate -s 2 c.bin":         "printf c >>c.bin",
		": >c.bin":                    "printf ccc >c.bin",
		"cp c.json t; echo { >c.json": "mv t c.json",
		"printf x >cc.bin":            "rm cc.bin",
		"echo [ >__metadata__.json":   "echo {} >__metadata__.json",
		movedBesideOtherType:          "printf ccc >u; mv t l.a.bin; mv u c.bin; touch c.json",
	} {
		t.Run(damage, func(t *testing.T) {
			source, overlay := abc(t), t.TempDir()
			m := mountWritable(t, source, overlay)
			m.shell(damage)
			broken := slices.DeleteFunc(m.index(), func(e indexEntry) bool { return e.Error == "" })
			if len(broken) != 1 {
				t.Fatalf("got %v", broken)
			}
			m.wantRefused(".tensorfs/safetensors/model.safetensors", unix.EIO, broken[0].Name)
			wantFailure(t, run(t, binary, "convert", source, overlay+".zt", "--overlay", overlay), 3, broken[0].Name)
			succeed(t, binary, "unmount", m.root)
			m = mountWritable(t, source, overlay)
			m.shell(repair)
			if !maps.Equal(m.tensors(), map[string]string{"l.a": "aaa", "l.b": "bbb", "c": "ccc"}) {
				t.Errorf("got %q", m.tensors())
			}
		})
	}
}

func TestWritesThroughAMappingReachCompressedAndComputedTensors(t *testing.T) {
	data := fixture.Random(1, 3<<20)
	compressed := writeModel(t, fixture.ZT(map[string]fixture.Blob{"z": {Data: data, Zstd: true}}))
	for name, m := range map[string]mounted{
		"z.bin": mountWritable(t, compressed, t.TempDir()),
		"":      mountWritable(t, fp8Checkpoint(t), t.TempDir(), "--dequantize"),
	} {
		name = cmp.Or(name, m.index()[0].Path+".bin")
		want, reader := m.read(name), m.open(name)
		check(t, writeMapped(m.path(name), []byte("edit"), 4))
		copy(want[4:], "edit")
		got, err := io.ReadAll(reader)
		if viewed := m.tensors()[m.index()[0].Name]; err != nil || !bytes.Equal(got, want) || viewed != string(want) {
			t.Errorf("%s: an earlier reader or the view has wrong bytes: %v", name, err)
		}
	}
}

func writeMapped(path string, data []byte, offset int) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if info, _ := file.Stat(); info.Size() < int64(offset+len(data)) {
		return unix.ERANGE
	}
	mapping, err := unix.Mmap(int(file.Fd()), 0, offset+len(data), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	copy(mapping[offset:], data)
	return unix.Munmap(mapping)
}

func TestAFullDiskLeavesTheTensorAsItWas(t *testing.T) {
	disk, large, small := smallDisk(t), fixture.Random(1, 4<<20), fixture.Random(2, 600<<10)
	source := writeModel(t, fixture.Safetensors(map[string][]byte{"large": large, "small": small, "other": small}))
	m := mountWritable(t, source, disk)
	check(t, writeMapped(m.path("small.bin"), []byte("edit"), 0))
	open := func(name string, flags int) error {
		file, err := os.OpenFile(m.path(name), flags, 0)
		if err == nil {
			_ = file.Close()
		}
		return err
	}
	for what, err := range map[string]error{
		"a copy":               open("other.bin", os.O_WRONLY),
		"a mapping":            writeMapped(m.path("large.bin"), []byte("x"), 0),
		"a rewrite":            open("large.bin", os.O_WRONLY|os.O_TRUNC),
		"a rewrite of an edit": open("small.bin", os.O_WRONLY|os.O_TRUNC),
	} {
		if !errors.Is(err, unix.ENOSPC) {
			t.Errorf("%s: got %v", what, err)
		}
	}
	want := map[string]string{"large": string(large), "small": "edit" + string(small[4:]), "other": string(small)}
	for name, data := range want {
		m.wantBytes(name+".bin", []byte(data))
	}
	if !maps.Equal(m.tensors(), want) {
		t.Error("the view has wrong bytes")
	}
	_ = os.WriteFile(m.path("filler"), large, 0o644)
	m.awaitReleases() // an open view would keep the file
	check(t, os.Remove(m.path("small.bin")))
	wantFolder(t, disk, ".tensorfs-journal", "filler")
}

func TestOverlaysThatCannotBeWritten(t *testing.T) {
	source, overlay, dir := abc(t), t.TempDir(), mountpoint(t)
	m := mountWritable(t, source, overlay)
	mountWith := func(flags ...string) result {
		return run(t, binary, append([]string{"mount", source, dir}, flags...)...)
	}
	wantFailure(t, mountWith("-o", "writable,overlay="+overlay), 4, "another mount")
	wantFailure(t, mountWith("--writable"), 2, "--overlay")
	wantFailure(t, mountWith("--writable", "--overlay", filepath.Dir(source)), 2, "never written")
	wantFailure(t, mountWith("--writable", "--overlay", dir+"/edits"), 2, "within")
	for _, name := range []string{"__index__.json", ".tensorfs/npy/c.npy", ".tensorfs/new", ".tensorfs-journal"} {
		path := m.path(name)
		results := []error{os.WriteFile(path, nil, 0o644), os.Remove(path), os.Rename(m.path("c.bin"), path)}
		if slices.Contains(results, nil) {
			t.Errorf("%s can be changed", name)
		}
	}
	succeed(t, binary, "unmount", m.root)
	wantFailure(t, mountWith("--writable", "--overlay", overlay, "--nest"), 2, "without --nest")

	otherTensors := map[string][]byte{"l.a": []byte("aaa"), "l.b": []byte("bBb"), "c": []byte("ccc")}
	other := writeModel(t, fixture.Safetensors(otherTensors))
	succeed(t, binary, "ls", abc(t), "--overlay", overlay)
	wantFailure(t, run(t, binary, "ls", other, "--overlay", overlay), 2, "different model")
	wantFailure(t, run(t, binary, "mount", other, dir, "--writable", "--overlay", overlay), 2, "different model")
}

func TestALinkInTheOverlayIsNotWrittenThrough(t *testing.T) {
	overlay, outside := t.TempDir(), fixture.Write(t, []byte("out"), t.TempDir(), "file")
	check(t, errors.Join(os.Symlink(outside, overlay+"/c.bin"), os.Link(outside, overlay+"/l.a.bin")))
	m := mountWritable(t, abc(t), overlay)
	m.shell("printf X | dd of=c.bin conv=notrunc status=none; printf new >l.a.bin")
	want := map[string]string{"c": "Xut", "l.a": "new", "l.b": "bbb"}
	if kept, _ := os.ReadFile(outside); string(kept) != "out" || !maps.Equal(m.tensors(), want) {
		t.Errorf("got %q and %q", kept, m.tensors())
	}
}

func TestATensorInPartsMovesWithItsFolder(t *testing.T) {
	m := mountWritable(t, modeltest.ToEdit(t).Source(), t.TempDir())
	parts := func(name string) string {
		for _, entry := range m.index() {
			if entry.Name == name {
				return fmt.Sprint(slices.Sorted(maps.Keys(entry.Parts)), entry.Error != "")
			}
		}
		return "none"
	}
	for _, edit := range []struct{ script, want string }{
		{script: "mv s t", want: "none [i v] false"},
		{script: "mv s.json t.json", want: "none [i v] false"},
		{script: "mv t s; mv t.json s.json; mv s/i.bin i", want: "[i v] true none"},
		{script: "rm -r s", want: "none none"},
	} {
		m.shell(edit.script)
		if got := parts("s") + " " + parts("t"); got != edit.want {
			t.Errorf("after %s: got %s", edit.script, got)
		}
	}
}
