package atomicfile

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/sys/unix"
)

func text(content string) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, content)
		return err
	}
}

func TestWholeOrNothing(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "out")
	holds := func(want string) {
		t.Helper()
		got, err := os.ReadFile(path)
		if entries, _ := os.ReadDir(dir); err != nil || string(got) != want || len(entries) != 1 {
			t.Fatalf("got %q, %v among %v; want only %q", got, err, entries, want)
		}
	}
	if err := os.WriteFile(path, []byte("old"), 0o600); err != nil {
		t.Fatal(err)
	}
	broken := bufio.NewReader(io.MultiReader(strings.NewReader("half"), iotest.ErrReader(unix.EIO)))
	if err := Write(path, broken); !errors.Is(err, unix.EIO) {
		t.Errorf("broken content: %v", err)
	}
	holds("old")
	batch := Batch{Folder: Folder(path)}
	draft, err := batch.Prepare(path, text("new"))
	if err != nil || !errors.Is(draft.Publish(false), fs.ErrExist) {
		t.Errorf("a taken name was not refused: %v", err)
	}
	batch.Close()
	holds("old")
	if err := Write(path, strings.NewReader("new")); err != nil {
		t.Fatal(err)
	}
	holds("new")
	if info, _ := os.Stat(path); info.Mode() != 0o600 {
		t.Errorf("a private file became %v", info.Mode())
	}
}

func TestBadPlaces(t *testing.T) {
	dir := t.TempDir()
	if err := unix.Mkfifo(dir+"/pipe", 0o600); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]error{
		dir: errNotRegular, dir + "/pipe": errNotRegular,
		dir + "/no/out": fs.ErrNotExist,
	} {
		if err := Write(path, strings.NewReader("x")); !errors.Is(err, want) || !strings.Contains(err.Error(), path) {
			t.Errorf("%s: %v", path, err)
		}
	}
}
