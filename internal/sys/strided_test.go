package sys

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestCopyStridedCopiesRunsAndFailsOnACutFile(t *testing.T) {
	const run, stride, count = 7, 301, 1000
	data, want := make([]byte, (count-1)*stride+run), []byte{}
	for i := range data {
		data[i] = byte(i * i >> 3)
	}
	for i := range count {
		want = append(want, data[i*stride:][:run]...)
	}
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	mapping, err := unix.Mmap(int(file.Fd()), 0, len(data), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(mapping) })

	got := make([]byte, len(want))
	err = CopyStrided(got, mapping, run, stride)
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, os.ErrPermission) {
		t.Skip(err)
	}
	if err != nil || !bytes.Equal(got, want) {
		t.Fatalf("the runs are wrong, or %v", err)
	}
	for _, size := range []int64{int64(len(data)) / 2, 0} {
		if err := os.Truncate(path, size); err != nil {
			t.Fatal(err)
		}
		if err := CopyStrided(got, mapping, run, stride); !errors.Is(err, unix.EFAULT) {
			t.Errorf("cut to %d bytes: got %v", size, err)
		}
	}
}
