//go:build linux && !portable

package fs

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/model"
	"tensorfs/internal/model/load"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/vfs"
)

// kernel makes the requests that the kernel would, with no device.
type kernel struct {
	*testing.T
	*fileSystem
	interrupt chan struct{}
	caller    uint32
}

func openModel(t *testing.T, data []byte) *model.Model {
	m, err := load.Open(t.Context(), fixture.Write(t, data, t.TempDir(), "model"), load.Options{CacheDir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { m.Close() })
	return m
}

func serve(t *testing.T, m *model.Model, options serverOptions) *kernel {
	f := newFileSystem(vfs.New(m, vfs.Options{}), options)
	f.policy.canMapDirect = true
	t.Cleanup(f.OnUnmount)
	return &kernel{T: t, fileSystem: f, interrupt: make(chan struct{}), caller: uint32(os.Getpid())}
}

func (k *kernel) lookup(path string) (out fuse.EntryOut, status fuse.Status) {
	out.NodeId = fuse.FUSE_ROOT_ID
	for name := range strings.SplitSeq(path, "/") {
		status = k.Lookup(nil, &fuse.InHeader{NodeId: out.NodeId}, name, &out)
		if !status.Ok() {
			break
		}
	}
	return out, status
}

func (k *kernel) open(path string, flags uint32) (out fuse.OpenOut, status fuse.Status) {
	entry, status := k.lookup(path)
	if !status.Ok() {
		k.Fatalf("%s: %v", path, status)
	}
	in := fuse.OpenIn{InHeader: fuse.InHeader{NodeId: entry.NodeId, Caller: fuse.Caller{Pid: k.caller}}, Flags: flags}
	return out, k.Open(k.interrupt, &in, &out)
}

func (k *kernel) read(file fuse.OpenOut, offset, size int) ([]byte, fuse.Status) {
	in := fuse.ReadIn{Fh: file.Fh, Offset: uint64(offset), Size: uint32(size), ReadFlags: fuse.READ_LOCKOWNER}
	in.Pid = k.caller
	reply, status := k.Read(k.interrupt, &in, make([]byte, size))
	if !status.Ok() {
		return nil, status
	}
	defer reply.Done()
	data, _ := reply.Bytes(nil)
	return bytes.Clone(data), status
}

func (k *kernel) readFile(path string) (all []byte) {
	file, status := k.open(path, 0)
	for data := []byte{0}; status.Ok() && len(data) > 0; all = append(all, data...) {
		data, status = k.read(file, len(all), requestSize)
	}
	if entry, _ := k.lookup(path); !status.Ok() ||
		entry.Size != uint64(len(all)) && !strings.HasSuffix(path, "status.json") {
		k.Fatalf("%s: read %d bytes of %d; %v", path, len(all), entry.Size, status)
	}
	k.Release(nil, &fuse.ReleaseIn{Fh: file.Fh})
	return all
}

func TestAFolderIsListedFromAnyOffsetAndCannotBeWritten(t *testing.T) {
	k := serve(t, openModel(t, fixture.Safetensors(map[string][]byte{"raw": {1}, "a/b": {2}})), serverOptions{})
	root := fuse.InHeader{NodeId: fuse.FUSE_ROOT_ID}
	var folder fuse.OpenOut
	k.OpenDir(nil, &fuse.OpenIn{InHeader: root}, &folder)
	var listed []string
	k.list(nil, &fuse.ReadIn{InHeader: root, Fh: folder.Fh, Offset: 1}, func(_ *vfs.Dir, e vfs.DirEntry) bool {
		listed = append(listed, e.Name)
		return true
	})
	if got := strings.Join(listed, " "); got != ".. __index__.json __metadata__.json raw.bin raw.json a" {
		t.Errorf("listed %s", got)
	}
	_, missing := k.lookup("a/raw.bin")
	_, writing := k.open("raw.bin", unix.O_RDWR)
	if missing != fuse.ENOENT || writing != fuse.EROFS {
		t.Errorf("a missing name gives %v, and writing %v", missing, writing)
	}
}

func TestAFailureIsEIOWithItsReasonInTheStatus(t *testing.T) {
	damaged := fixture.Blob{Data: []byte("data"), Digest: true,
		Edit: func(stored []byte, _, _ map[string]any) { stored[0]++ }}
	m := openModel(t, fixture.ZT(map[string]fixture.Blob{"damaged": damaged, "sound": {Data: []byte("data")}}))
	k := serve(t, m, serverOptions{})
	_, atOpen := k.open("damaged.bin", 0)
	file, _ := k.open("sound.bin", 0)
	if err := os.Truncate(m.Source(), 1); err != nil {
		t.Fatal(err)
	}
	_, atRead := k.read(file, 0, 4)
	status := string(k.readFile(".tensorfs/status.json"))
	if atOpen != fuse.EIO || atRead != fuse.EIO || !strings.Contains(status, "digest mismatch") ||
		!strings.Contains(status, "cut or rewritten") {
		t.Errorf("%v, %v, %s", atOpen, atRead, status)
	}
}

func TestALargeFileIsDirectUntilItIsReadInSmallPieces(t *testing.T) {
	m := openModel(t, fixture.Safetensors(map[string][]byte{"large": make([]byte, minDirectSize), "small": {1}}))
	isDirect := func(k *kernel, path string, smallReads int) bool {
		file, _ := k.open(path, 0)
		for i := range smallReads {
			k.read(file, i*512, 512)
		}
		return file.OpenFlags&fuse.FOPEN_DIRECT_IO != 0
	}
	k := serve(t, m, serverOptions{})
	if isDirect(k, "small.bin", 0) || !isDirect(k, "large.bin", smallRun-1) ||
		!isDirect(k, "large.bin", smallRun) || isDirect(k, "large.bin", 0) {
		t.Error("the policy does not follow the reads")
	}
	if isDirect(serve(t, m, serverOptions{pageCache: true}), "large.bin", 0) {
		t.Error("page_cache is not heeded")
	}
}

// withTensor stands for a transform: it adds a tensor that is computed from the model's first.
func withTensor(m *model.Model, name string, compute func(*array.Array) *array.Array) *model.Model {
	header := *m.Header()
	a := compute(array.Of(&header.Tensors[0].Parts[0]))
	header.Tensors = append(header.Tensors[:1:1],
		tensor.Tensor{Name: name, DType: a.DType, Shape: a.Shape, Layout: tensor.Dense, Parts: []tensor.Part{a.Part()}})
	return m.Derive(model.Change{Header: &header})
}

func TestAComputedTensorIsServedLikeAStoredOne(t *testing.T) {
	data := fixture.Random(2, 1000)
	var widened []byte
	for _, b := range data {
		widened, _ = binary.Append(widened, binary.LittleEndian, float32(b))
	}
	stored := openModel(t, fixture.Safetensors(map[string][]byte{"w": data}))
	m := withTensor(stored, "wide", func(a *array.Array) *array.Array { return array.Cast(a, tensor.Float32) })
	k := serve(t, m, serverOptions{})
	for _, path := range []string{
		"wide.bin", ".tensorfs/float32/wide.bin", ".tensorfs/npy/wide.npy", ".tensorfs/safetensors/model.safetensors",
	} {
		if !bytes.Contains(k.readFile(path), widened) {
			t.Errorf("%s is wrong", path)
		}
	}
	if index := string(k.readFile("__index__.json")); strings.Count(index, `"offset"`) != 1 {
		t.Errorf("the index is %s", index)
	}
	if err := errors.Join(model.Validate(m.Header(), nil), m.Header().Tensors[1].Err()); err != nil {
		t.Error(err)
	}
}

func TestOnlyASignalThatStopsTheCallerEndsAWait(t *testing.T) {
	waiting, proceed := make(chan struct{}), make(chan struct{})
	m := withTensor(openModel(t, fixture.Safetensors(map[string][]byte{"a": {1}})), "slow",
		func(a *array.Array) *array.Array {
			return array.Compute("slow", a.Shape, 1,
				func(ctx context.Context, _ array.Readers, _ []byte, _ int64) error {
					stopped := ctx.Done()
					waiting <- struct{}{}
					select {
					case <-proceed:
					case <-stopped:
					}
					return ctx.Err()
				})
		})
	// A signal stays pending in a stopped process, as it does in one that sleeps in a request.
	caller := exec.Command("sleep", "1000")
	if err := caller.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = caller.Process.Kill(), caller.Wait() }()
	_ = caller.Process.Signal(unix.SIGSTOP)
	if _, err := unix.Wait4(caller.Process.Pid, nil, unix.WUNTRACED, nil); err != nil {
		t.Fatal(err)
	}
	k := serve(t, m, serverOptions{})
	file, _ := k.open("slow.bin", 0)
	close(k.interrupt)
	go func() { <-waiting; proceed <- struct{}{}; <-waiting }()
	_, harmless := k.read(file, 0, 1)
	k.caller = uint32(caller.Process.Pid)
	_ = caller.Process.Signal(unix.SIGTERM)
	_, fatal := k.read(file, 0, 1)
	status := k.readFile(".tensorfs/status.json")
	if harmless != fuse.OK || fatal != fuse.EINTR || !bytes.Contains(status, []byte(`"errors": []`)) {
		t.Errorf("got %v and %v; %s", harmless, fatal, status)
	}
}
