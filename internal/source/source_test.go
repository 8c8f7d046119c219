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

func TestOnlyARegularFileNamesTheMainSnapshot(t *testing.T) {
	dir := t.TempDir()
	ref := fixture.Write(t, []byte("abc123\n"), dir, "refs/main")
	wantPath := func(want string) {
		t.Helper()
		folder, _, err := source.Locate(dir, false)
		if err != nil {
			t.Fatal(err)
		}
		defer folder.Close()
		if got := folder.Path("m"); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	wantPath(dir + "/snapshots/abc123/m")
	if err := errors.Join(os.Remove(ref), unix.Mkfifo(ref, 0o600)); err != nil {
		t.Fatal(err)
	}
	wantPath(dir + "/m")
}
