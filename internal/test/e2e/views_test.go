package e2e

import (
	"bytes"
	bin "encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"

	"tensorfs/internal/test/fixture"
)

const wholeModel = ".tensorfs/safetensors/model.safetensors"

func TestViewsAreFileSystems(t *testing.T) {
	m := mount(t, fixture.Path("torch/sparse.pt"))
	check(t, fstest.TestFS(os.DirFS(m.path(".tensorfs/float32")), "csr.bin", "csr.json"))
	check(t, fstest.TestFS(os.DirFS(m.path(".tensorfs/npy")), "csr.npy"))
	if listed := succeed(t, "ls", m.path(".tensorfs")); listed != "float32\nnpy\nsafetensors\nstatus.json\n" {
		t.Errorf(".tensorfs lists %q", listed)
	}
	listed := succeed(t, "find", m.path(".tensorfs/npy"), "-type", "f")
	if strings.Count(listed, "\n") != len(m.index()) {
		t.Errorf("the view does not show each tensor once:\n%s", listed)
	}
	var sidecar struct {
		NPY   string
		Parts map[string]struct{ NPY string }
	}
	m.decode("csr_int32.json", &sidecar)
	for _, path := range []string{sidecar.NPY, sidecar.Parts["values"].NPY} {
		if header := m.read(path); !bytes.Contains(header, []byte("'<f4'")) {
			t.Errorf("%s starts %.64q", path, header)
		}
	}
	if sidecar.Parts["indices"].NPY != "" {
		t.Error("a part of a type that numpy has points to the view")
	}
}

func TestTheWholeModelMountsAgainWithTheSameTensors(t *testing.T) {
	for _, name := range []string{"safetensors/sharded", "zt2/v2-zstd", "torch/views", "hdf5/storage"} {
		cases := fixture.Cases(t)
		c := cases[slices.IndexFunc(cases, func(c fixture.Case) bool { return c.Name == name })]
		c.Source = writeModel(t, mount(t, c.Source).read(wholeModel))
		checkCase(mount(t, c.Source), c)
	}
}

func TestOnlyConfigAndTokenizerFilesComeAlong(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"config.json", "vocab.txt", "passwords.txt", "credentials.json"} {
		fixture.Write(t, []byte(name), dir, name)
	}
	m := mount(t, fixture.Write(t, rawAndZstd(nil), dir, "weights.zt"))
	listed := succeed(t, "ls", m.path(".tensorfs/safetensors"))
	if listed != "config.json\nmodel.safetensors\nvocab.txt\n" {
		t.Errorf("the view lists %q", listed)
	}
	m.wantBytes(".tensorfs/safetensors/vocab.txt", []byte("vocab.txt"))
}

func TestViewsRefuseWhatHasNoValues(t *testing.T) {
	setLayout := func(_ []byte, object, _ map[string]any) { object["format"] = "quantized_group" }
	m := mount(t, writeModel(t, fixture.ZT(map[string]fixture.Blob{"odd": {Data: []byte("abcd"), Edit: setLayout}})))
	m.wantRefused(".tensorfs/float32/odd.bin", unix.EIO, "quantized_group")
	m.wantRefused(".tensorfs/npy/odd.npy", unix.EIO, "quantized_group")
	m.wantRefused(wholeModel, unix.EIO, `"odd"`)
}

func TestTheWholeModelDecodesOnlyWhatIsRead(t *testing.T) {
	blobs := map[string]fixture.Blob{"9": {Data: weights, Zstd: true, Digest: true, Edit: flipByte}}
	for i := range 9 {
		blobs[fmt.Sprint(i)] = fixture.Blob{Data: weights, Zstd: true}
	}
	m := mount(t, writeModel(t, fixture.ZT(blobs)), "--cache-size", "1MiB")
	file, length := m.open(wholeModel), make([]byte, 8)
	if misses := m.status().Cache.Misses; misses != 0 {
		t.Errorf("open decoded %d parts", misses)
	}
	_, err := file.ReadAt(length, 0)
	check(t, err)
	start := 8 + int64(bin.LittleEndian.Uint64(length))
	size := int64(len(weights))
	before := m.status().Cache.Misses

	got := make([]byte, size-1<<20)
	if _, err := file.ReadAt(got, start+5*size+1<<19); err != nil || !bytes.Equal(got, weights[1<<19:][:len(got)]) {
		t.Errorf("wrong bytes, or %v", err)
	}
	if misses := m.status().Cache.Misses - before; misses != 1 {
		t.Errorf("reading one tensor decoded %d parts", misses)
	}
	if _, err := file.ReadAt(got, start+9*size); !errors.Is(err, unix.EIO) {
		t.Errorf("the damaged tensor gives %v", err)
	}
}

func TestMappingOneTensorOfTheWholeModelStartsNoWalk(t *testing.T) {
	blobs := map[string]fixture.Blob{}
	for i := range 9 {
		blobs[fmt.Sprint(i)] = fixture.Blob{Data: weights, Zstd: true}
	}
	m := mount(t, writeModel(t, fixture.ZT(blobs)))
	file := m.open(wholeModel)
	info, err := file.Stat()
	check(t, err)
	mapped, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	check(t, err)
	if !bytes.Equal(mapped[len(mapped)-7*len(weights):][:len(weights)], weights) {
		t.Error("wrong bytes")
	}
	check(t, unix.Munmap(mapped))
	if misses := m.status().Cache.Misses; misses > 3 {
		t.Errorf("decoded %d tensors, more than one and its neighbours", misses)
	}
}

func TestTheGGUFViewIsWhatConvertWrites(t *testing.T) {
	const view = ".tensorfs/gguf/model.gguf"
	source := fixture.Path("gguf/split-aligned")
	out := filepath.Join(t.TempDir(), "out.gguf")
	succeed(t, binary, "convert", source, out, "--set=general.name=patched", "--drop=a")
	m := mount(t, source, "-o", "set=general.name=patched,drop=a")
	succeed(t, "cmp", out, m.path(view))
	listed := succeed(t, "find", m.path(".tensorfs"), "-path", "*/gguf*", "-printf", "%P ")
	if listed != "gguf gguf/model.gguf " {
		t.Errorf("the view lists %q", listed)
	}
	mount(t, source, "--rename=a="+strings.Repeat("n", 64)).wantRefused(view, unix.EIO, "ggml allows 63")
}
