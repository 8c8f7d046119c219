package source

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/formats/tensor"
	"tensorfs/internal/sys"
)

const sourceSize = 1 << 20

var longAgo = time.Unix(1, 0)

// An action is something that is done to the file at path.
type action func(path string) error

// overwrite changes length bytes at offset in place, and puts the times back.
func overwrite(offset, length int) action {
	return func(path string) error {
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		_, err = file.WriteAt(bytes.Repeat([]byte{2}, length), int64(offset))
		return errors.Join(err, file.Close(), os.Chtimes(path, longAgo, longAgo))
	}
}

// storeIntoMapping changes one byte without a write call, and puts the times back.
func storeIntoMapping(path string) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	data, err := unix.Mmap(int(file.Fd()), 0, sourceSize, unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	data[betweenSamples] = 2
	return errors.Join(unix.Munmap(data), file.Close(), os.Chtimes(path, longAgo, longAgo))
}

const betweenSamples = 2 * sampleSize

var harmless = map[string]action{
	"nothing": func(string) error { return nil },
	"delete":  os.Remove,
	"chmod":   func(path string) error { return os.Chmod(path, 0o400) },
	"link":    func(path string) error { return os.Link(path, path+".link") },
	"rename":  func(path string) error { return os.Rename(path, path+".old") },
	"rename over": func(path string) error {
		return errors.Join(os.WriteFile(path+".new", nil, 0o600), os.Rename(path+".new", path))
	},
}

func openPath(t *testing.T, path string) File {
	t.Helper()
	folder, name, err := Locate(path, true)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { folder.Close() })
	file, err := folder.File(name)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func openSource(t *testing.T) (path string, file File) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "source")
	err := os.WriteFile(path, bytes.Repeat([]byte{1}, sourceSize), 0o600)
	if err = errors.Join(err, os.Chtimes(path, longAgo, longAgo)); err != nil {
		t.Fatal(err)
	}
	file = openPath(t, path)
	time.Sleep(12 * time.Millisecond) // file clocks are coarse
	return path, file
}

// readAfter opens a new file, does the actions to it, and returns the error of reading it.
func readAfter(t *testing.T, actions ...action) error {
	t.Helper()
	path, file := openSource(t)
	for _, act := range actions {
		if err := act(path); err != nil {
			t.Fatal(err)
		}
	}
	_, err := file.ReadAt(make([]byte, 1), betweenSamples)
	if again := file.Check(); !errors.Is(again, err) {
		t.Errorf("the read gave %v, and a check after it %v", err, again)
	}
	return err
}

func needWatch(t *testing.T) {
	if _, file := openSource(t); !file.(*localFile).changes.seesAll {
		t.Skip("needs inotify and a local file system")
	}
}

func withoutWatch(t *testing.T) {
	newWatch = func(*os.File) (*sys.Watch, error) { return nil, errors.ErrUnsupported }
	t.Cleanup(func() { newWatch = sys.NewWatch })
}

func TestOnlyAnOverwriteStopsReads(t *testing.T) {
	for _, with := range []struct {
		name       string
		setUp      func(*testing.T)
		overwrites []action
	}{
		{"a watch", needWatch, []action{overwrite(betweenSamples, 1), storeIntoMapping}},
		{"samples", withoutWatch, []action{overwrite(0, 1), overwrite(sourceSize-1, 1), overwrite(300_000, 150_000)}},
	} {
		t.Run(with.name, func(t *testing.T) {
			with.setUp(t)
			for name, act := range harmless {
				if err := readAfter(t, act); err != nil {
					t.Errorf("%s: %v", name, err)
				}
				for i, write := range with.overwrites {
					if err := readAfter(t, write, act); !errors.Is(err, tensor.ErrChanged) {
						t.Errorf("overwrite %d, then %s: got %v", i, name, err)
					}
				}
			}
		})
	}
}

func TestAWatchAcceptsChangesThatLeaveNoTrace(t *testing.T) {
	needWatch(t)
	sameMode := func(path string) error { return os.Chmod(path, 0o600) }
	unlink := func(path string) error { return os.Remove(path + ".link") }
	if err := readAfter(t, sameMode, harmless["link"], unlink); err != nil {
		t.Error(err)
	}
}

func TestAWriteThroughAnotherLinkIsSeen(t *testing.T) {
	needWatch(t)
	write := func(path string) error { return overwrite(betweenSamples, 1)(path + ".link") }
	if err := readAfter(t, harmless["link"], os.Remove, write); !errors.Is(err, tensor.ErrChanged) {
		t.Errorf("got %v", err)
	}
}

func TestWithoutAWatchOneCauseExcusesOneChange(t *testing.T) {
	withoutWatch(t)
	path, file := openSource(t)
	if err := errors.Join(harmless["link"](path), file.Check()); err != nil {
		t.Fatal(err)
	}
	time.Sleep(12 * time.Millisecond)
	if err := errors.Join(overwrite(betweenSamples, 1)(path), file.Check()); !errors.Is(err, tensor.ErrChanged) {
		t.Errorf("got %v", err)
	}
}

func TestTheNextOpenGetsTheNewVersionUnderANewIdentity(t *testing.T) {
	path, old := openSource(t)
	if err := overwrite(0, 1)(path); err != nil {
		t.Fatal(err)
	}
	file := openPath(t, path)
	if err := errors.Join(harmless["chmod"](path), file.Check()); err != nil {
		t.Error(err)
	}
	if err := old.Check(); !errors.Is(err, tensor.ErrChanged) || old.Identity() == file.Identity() {
		t.Errorf("the old version gives %v; the identities are %s and %s", err, old.Identity(), file.Identity())
	}
}
