package e2e

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/internal/test/fixture"
	"tensorfs/internal/test/modeltest"
)

func TestMoreRanksThanDescriptors(t *testing.T) {
	fixture.Large(t)
	const ranks = 400
	tensors := map[string][]byte{"a": fixture.Random(1, ranks*ranks*2), "b": fixture.Random(2, ranks*ranks)}
	limited := func(args ...string) string {
		return succeed(t, "sh", slices.Concat([]string{"-c", `ulimit -n 256 && exec "$0" "$@"`, binary}, args)...)
	}
	for axis := range 2 {
		dir := modeltest.Files(fixture.DCP(tensors, ranks, ranks, axis)).Write(t)
		for _, source := range []string{serve(t, dir).url + "/", dir} {
			m := mounted{t, mountpoint(t)}
			out := filepath.Join(t.TempDir(), "model.safetensors")
			limited("mount", "--cache-dir", t.TempDir(), source, m.root)
			m.wantBytes("a.bin", tensors["a"])
			limited("convert", source, out)
			converted, err := os.ReadFile(out)
			check(t, err)
			for _, file := range [][]byte{m.read(".tensorfs/safetensors/model.safetensors"), converted} {
				if !bytes.HasSuffix(file, slices.Concat(tensors["a"], tensors["b"])) {
					t.Errorf("%s, axis %d: wrong bytes in safetensors", source, axis)
				}
			}
			if limited("stats", source) != succeed(t, binary, "stats", out) ||
				!strings.Contains(limited("verify", source), "2 checked") {
				t.Errorf("%s, axis %d: stats or verify differ", source, axis)
			}
		}
		m := mounted{t, mountpoint(t)}
		limited("mount", dir, m.root)
		check(t, os.Remove(filepath.Join(dir, "__100_0.distcp")))
		_, err := os.ReadFile(m.path("b.bin"))
		if !errors.Is(err, unix.EIO) || !strings.Contains(string(m.read(".tensorfs/status.json")), "__100_0.distcp") {
			t.Errorf("got %v and %v for a rank that is gone", err, m.status().Errors)
		}
	}
}

// Pieces of these sizes are served as one mapped range, as several, and by copying.
func TestPiecesOfEverySize(t *testing.T) {
	for _, c := range []struct{ columns, ranks, axis int }{{1024, 2, 0}, {1024, 32, 0}, {24 << 10, 4, 1}, {96, 4, 1}} {
		data := fixture.Random(3, 3<<20)
		m := mount(t, modeltest.Files(fixture.DCP(map[string][]byte{"w": data}, c.columns, c.ranks, c.axis)).Write(t))
		m.wantBytes("w.bin", data)
		if !bytes.HasSuffix(m.read(".tensorfs/safetensors/model.safetensors"), data) ||
			!bytes.HasSuffix(m.read(".tensorfs/npy/w.npy"), data) {
			t.Errorf("%+v: wrong bytes in a view", c)
		}
	}
}

func TestARemoteTensorFetchesOnlyItsPieces(t *testing.T) {
	const size = 4 << 20
	tensors := map[string][]byte{
		"a": fixture.Random(1, size), "b": fixture.Random(2, size), "c": fixture.Random(3, size),
	}
	for axis := range 2 {
		s := serve(t, modeltest.Files(fixture.DCP(tensors, 2048, 8, axis)).Write(t))
		m := mount(t, s.url+"/.metadata")
		before := s.sent.Load()
		m.wantBytes("b.bin", tensors["b"])
		if after := s.sent.Load(); before > 64<<10 || after-before > size+8<<10 {
			t.Errorf("axis %d: mounting fetched %d bytes, and a tensor of %d took %d", axis, before, size, after-before)
		}
	}
}
