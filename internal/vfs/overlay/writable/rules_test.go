package writable_test

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"tensorfs/internal/test/modeltest"
	"tensorfs/internal/vfs/overlay/writable"
)

// withFolder runs a test under a fake clock, on a model with the tensors a and b.
func withFolder(t *testing.T, test func(*testing.T, folder)) {
	synctest.Test(t, func(t *testing.T) {
		d := openFolder(t, openModel(t, map[string][]byte{"a": []byte("aaaa"), "b": []byte("bbbb")}), t.TempDir())
		defer d.Close()
		test(t, d)
	})
}

func (d folder) onDisk(at string) string {
	data, err := os.ReadFile(d.Dir() + "/" + at)
	if err != nil {
		return "missing"
	}
	return string(data)
}

func TestRequestsWaitForACloseThatIsReportedLate(t *testing.T) {
	for name, request := range map[string]func(folder) error{
		"a view":      func(d folder) error { d.view("a"); return nil },
		"the index":   func(d folder) error { _, err := d.Listing(d.t.Context()); return err },
		"a move":      func(d folder) error { return d.Rename(d.t.Context(), "a.bin", "a.bin", true) },
		"a sync":      func(d folder) error { return d.Sync(d.t.Context(), ".") },
		"a new write": func(d folder) error { return d.open("a.bin", os.O_RDWR).Close() },
	} {
		withFolder(t, func(t *testing.T, d folder) {
			h := d.open("a.bin", os.O_WRONLY|os.O_TRUNC)
			check(t, errors.Join(h.Write([]byte("short"), 0), h.Flush()))
			time.AfterFunc(100*time.Millisecond, func() { _ = h.Close() })
			check(t, request(d))
			if got := d.onDisk("a.bin"); got != "short" {
				t.Errorf("after %s, the overlay has %q", name, got)
			}
		})
	}
}

func TestAViewDoesNotWaitForTheWriterOfAnotherTensor(t *testing.T) {
	withFolder(t, func(t *testing.T, d folder) {
		h := d.open("a.bin", os.O_WRONLY|os.O_TRUNC)
		defer h.Close()
		check(t, h.Flush())
		start := time.Now()
		d.wantView("b", "bbbb")
		if waited := time.Since(start); waited != 0 {
			t.Errorf("it waited for %v", waited)
		}
	})
}

func TestARewriteThatGrowsPastItsOldSizeIsADraftAgain(t *testing.T) {
	withFolder(t, func(t *testing.T, d folder) {
		d.rewrite("b.bin", "kept")
		for name, old := range map[string]string{"a.bin": "missing", "b.bin": "kept"} {
			h := d.open(name, os.O_WRONLY|os.O_TRUNC)
			check(t, errors.Join(h.Write([]byte("1234"), 0), h.Flush()))
			atOldSize := d.onDisk(name)
			check(t, errors.Join(h.Write([]byte("56"), 4), h.Flush()))
			past := d.onDisk(name)
			check(t, h.Close())
			if atOldSize != "1234" || past != old || d.onDisk(name) != "123456" {
				t.Errorf("%s was %q, then %q, then %q", name, atOldSize, past, d.onDisk(name))
			}
		}
	})
}

func TestOtherHandlesDoNotPublishARewrite(t *testing.T) {
	withFolder(t, func(t *testing.T, d folder) {
		editor := d.open("a.bin", os.O_RDWR)
		check(t, editor.Write([]byte("E"), 0))
		rewriter := d.open("a.bin", os.O_WRONLY|os.O_TRUNC)
		check(t, rewriter.Write([]byte("ne"), 0))
		bystander := d.open("a.bin", os.O_RDWR)
		check(t, errors.Join(bystander.Sync(t.Context()), bystander.Flush(), bystander.Close()))
		check(t, errors.Join(editor.Sync(t.Context()), editor.Close()))
		d.wantView("a", "Eaaa")
		check(t, errors.Join(rewriter.Write([]byte("xt"), 2), rewriter.Close()))
		d.wantView("a", "next")
	})
}

func TestACopyThatNobodyChangesIsDropped(t *testing.T) {
	withFolder(t, func(t *testing.T, d folder) {
		h := d.open("a.bin", os.O_RDWR)
		check(t, errors.Join(h.Flush(), h.Sync(t.Context()), h.Close()))
		if entries, _ := os.ReadDir(d.Dir()); len(entries) != 1 {
			t.Errorf("the overlay has %v", entries)
		}
	})
}

func TestAnEditedTensorIsCopiedAgainOnlyForAView(t *testing.T) {
	withFolder(t, func(t *testing.T, d folder) {
		isWrittenInPlace := func() bool {
			before, err := os.Stat(d.Dir() + "/a.bin")
			h := d.open("a.bin", os.O_RDWR)
			check(t, errors.Join(err, h.Write([]byte("X"), 0), h.Close()))
			after, err := os.Stat(d.Dir() + "/a.bin")
			check(t, err)
			return os.SameFile(before, after)
		}
		load := func() *writable.Snapshot {
			s, err := d.View(t.Context(), wholeModel)
			check(t, err)
			time.Sleep(time.Minute)
			return s
		}
		d.rewrite("a.bin", "1234")
		load().Release()
		if !isWrittenInPlace() {
			t.Error("it was copied for a view that is closed")
		}
		defer load().Release()
		if isWrittenInPlace() {
			t.Error("it was not copied for a view that is open")
		}
	})
}

func TestAViewOfOneTensorTakesNoMoreWorkInALargeModel(t *testing.T) {
	allocations := func(count int) float64 {
		tensors := map[string][]byte{}
		for i := range count {
			tensors[fmt.Sprint("w", i)] = []byte("old")
		}
		d := openFolder(t, openModel(t, tensors), t.TempDir())
		defer d.Close()
		for i := range count / 2 {
			d.rewrite(fmt.Sprint("w", i, ".bin"), "new")
		}
		return testing.AllocsPerRun(10, func() {
			d.rewrite("w0.bin", "end")
			d.wantView("w0", "end")
			d.wantView(fmt.Sprint("w", count-1), "old")
		})
	}
	if small, large := allocations(4), allocations(400); large > 1.2*small {
		t.Errorf("%v allocations for 4 tensors, and %v for 400", small, large)
	}
}

func TestTheViewOfOneTensorIsThatOfTheWholeModel(t *testing.T) {
	d := openFolder(t, modeltest.ToEdit(t), t.TempDir())
	defer d.Close()
	d.rewrite("l.a.json", `{"shape": [1]}`)
	d.rewrite("l.a.bin", "A")
	check(t, d.Rename(t.Context(), "l.b.bin", "moved.bin", false))
	d.rewrite("added.json", modeltest.OneByte)
	d.rewrite("added.bin", "N")
	d.rewrite("s.json", modeltest.OneByte)
	d.rewrite("s.bin", "S")
	d.rewrite("lone.bin", "?")
	whole, err := d.View(t.Context(), wholeModel)
	check(t, err)
	defer whole.Release()
	for name, want := range map[string]string{
		"l.a": "A", "moved": "b", "added": "N", "s": "S", "l.b": unreadable, "lone": unreadable, "none": unreadable,
	} {
		d.wantView(name, want)
		if got := tensorIn(t, whole.Model, name); got != want {
			t.Errorf("the whole model has %q for %s, want %q", got, name, want)
		}
	}
}
