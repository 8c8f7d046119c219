package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/internal/test/fixture"
)

// xfs mounts an empty XFS of the least size that mkfs makes.
func xfs(t *testing.T) string {
	image, disk := fixture.Write(t, nil, t.TempDir(), "image"), t.TempDir()
	check(t, os.Truncate(image, 300<<20))
	need(t, run(t, "sh", "-c", `mkfs.xfs -q "$0" && mount -o loop "$0" "$1"`, image, disk).status == 0,
		"mkfs.xfs, and the right to mount its image")
	t.Cleanup(func() { _ = unix.Unmount(disk, unix.MNT_DETACH) })
	return disk
}

func freeBytes(t *testing.T, folder string) int64 {
	var disk unix.Statfs_t
	check(t, unix.Statfs(folder, &disk))
	return int64(disk.Bfree) * disk.Bsize
}

func TestACommitSharesWhatIsUnchanged(t *testing.T) {
	fixture.Large(t)
	disk, tensors := xfs(t), map[string][]byte{"large": fixture.Random(0, 100<<20)}
	for i := range 800 { // too small to be shared one by one
		tensors[fmt.Sprint("small.", i)] = fixture.Random(byte(i), 60_000)
	}
	// The disk is too small for a full copy beside the source.
	source := fixture.Write(t, fixture.Safetensors(tensors), disk, "model.safetensors")
	edited, overlay := slices.Clone(tensors["large"]), t.TempDir()
	copy(edited[5_000_001:], fixture.Random(1, 1<<20))
	fixture.Write(t, edited, overlay, "large.bin")
	for _, out := range []string{"patched.safetensors", "new/folder/"} {
		free := freeBytes(t, disk)
		succeed(t, binary, "convert", source, disk+"/"+out, "--overlay", overlay, "--set", "note=a longer header")
		if used := free - freeBytes(t, disk); used > 2<<20 {
			t.Errorf("%s took %d bytes", out, used)
		}
	}
	elsewhere := filepath.Join(t.TempDir(), "patched.safetensors")
	succeed(t, binary, "convert", source, elsewhere, "--overlay", overlay, "--set", "note=a longer header")
	succeed(t, "cmp", elsewhere, disk+"/patched.safetensors")
	m := mount(t, disk+"/patched.safetensors")
	for name, want := range tensors {
		got := m.read(name + ".bin")
		if name == "large" && !bytes.Equal(got, edited) || name != "large" && !bytes.Equal(got, want) {
			t.Errorf("%s is wrong", name)
		}
	}
}
