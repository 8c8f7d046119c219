package source_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/formats/tensor"
	"tensorfs/internal/source"
	"tensorfs/internal/test/fixture"
)

func TestFolderOpensOnlyRegularFilesBesideTheGivenPath(t *testing.T) {
	dir := t.TempDir()
	fixture.Write(t, []byte("index"), dir, "blobs/1")
	fixture.Write(t, []byte("shard"), dir, "blobs/2")
	fixture.Write(t, []byte("deep"), dir, "snapshot/sub/deep")
	err := errors.Join(
		os.Symlink("../blobs/1", filepath.Join(dir, "snapshot/index")),
		os.Symlink("../blobs/2", filepath.Join(dir, "snapshot/shard")),
		unix.Mkfifo(filepath.Join(dir, "snapshot/fifo"), 0o600))
	if err != nil {
		t.Fatal(err)
	}
	folder, name, err := source.Locate(filepath.Join(dir, "snapshot/index"), true)
	if err != nil || name != "index" {
		t.Fatalf("Locate = %q, %v", name, err)
	}
	defer folder.Close()
	for name, want := range map[string]error{
		"shard": nil, "./shard": nil, "sub/deep": nil,
		"2":          fs.ErrNotExist,
		"":           tensor.ErrMalformed,
		"../blobs/2": tensor.ErrMalformed, "sub/../shard": tensor.ErrMalformed, dir + "/blobs/2": tensor.ErrMalformed,
		"sub": tensor.ErrMalformed, "fifo": tensor.ErrMalformed,
	} {
		if _, err := folder.Open(name); !errors.Is(err, want) {
			t.Errorf("Open(%q) = %v, want %v", name, err, want)
		}
	}
}
