package writable_test

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"tensorfs/internal/model"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/test/modeltest"
	"tensorfs/internal/vfs/overlay/writable"
	"tensorfs/internal/vfs/tree"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openModel(t *testing.T, tensors map[string][]byte) *model.Model {
	return modeltest.MustOpen(t, fixture.Write(t, fixture.Safetensors(tensors), t.TempDir(), "model.safetensors"))
}

// A folder is a writable folder whose helpers fail the test.
type folder struct {
	*writable.Folder
	t      *testing.T
	source *model.Model
}

func openFolder(t *testing.T, source *model.Model, dir string) folder {
	t.Helper()
	d, err := writable.Open(t.Context(), source, dir, false)
	check(t, err)
	return folder{Folder: d, t: t, source: source}
}

func (d folder) tryOpen(at string, flags int) (*writable.Handle, error) {
	found, err := d.Find(at)
	if os.IsNotExist(err) && flags&os.O_CREATE != 0 {
		return d.Create(d.t.Context(), at, 0o644)
	}
	if err != nil {
		return nil, err
	}
	defer found.Close()
	return found.Open(d.t.Context(), flags)
}

func (d folder) open(at string, flags int) *writable.Handle {
	d.t.Helper()
	h, err := d.tryOpen(at, flags)
	check(d.t, err)
	return h
}

func (d folder) rewrite(at, text string) {
	d.t.Helper()
	h := d.open(at, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	check(d.t, h.Write([]byte(text), 0))
	check(d.t, h.Flush())
	check(d.t, h.Close())
}

func readHandle(t *testing.T, h *writable.Handle) string {
	t.Helper()
	data, err := h.Read(t.Context(), make([]byte, 1<<16), 0)
	check(t, err)
	return string(data)
}

func (d folder) read(at string) string {
	d.t.Helper()
	h := d.open(at, os.O_RDONLY)
	defer h.Close()
	return readHandle(d.t, h)
}

const unreadable = "unreadable"

// tensorIn returns the bytes of a snapshot's tensor, or unreadable if the tensor is missing or has an error.
func tensorIn(t *testing.T, m *model.Model, name string) string {
	t.Helper()
	found, ok := m.Find(name)
	if !ok || found.Err() != nil {
		return unreadable
	}
	data, err := modeltest.ReadPart(m, &found.Parts[0])
	check(t, err)
	return string(data)
}

// view reads a tensor through its file in the npy view.
func (d folder) view(name string) string {
	d.t.Helper()
	at := ".tensorfs/npy/" + name + ".npy"
	s, err := d.View(d.t.Context(), at)
	check(d.t, err)
	if s == nil {
		return tensorIn(d.t, d.source, name)
	}
	defer s.Release()
	node := tree.Root
	for segment := range strings.SplitSeq(at, "/") {
		var found bool
		node, found = s.Tree.Lookup(node, segment)
		if !found {
			return unreadable
		}
	}
	npy, err := s.Model.Store().ReadAll(d.t.Context(), s.Tree.Array(node), 1<<20)
	if s.Tree.Array(node).Err != nil {
		return unreadable
	}
	check(d.t, err)
	_, data, _ := bytes.Cut(npy, []byte("\n"))
	return string(data)
}

func (d folder) wantView(name, want string) {
	d.t.Helper()
	if got := d.view(name); got != want {
		d.t.Errorf("the view of %s has %.40q, want %.40q", name, got, want)
	}
}

const wholeModel = ".tensorfs/safetensors/model.safetensors"
