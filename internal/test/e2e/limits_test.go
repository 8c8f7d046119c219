package e2e

import (
	"archive/zip"
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/internal/test/fixture"
)

const (
	terabyte int64 = 1 << 40
	petabyte int64 = 1 << 50
)

// capped is the binary under a cap on memory and CPU time, which a background server inherits.
type capped struct {
	program      string
	mib, seconds int
}

func (c capped) run(t *testing.T, args ...string) result {
	t.Helper()
	// With cgo, the stack of each thread counts as data.
	caps := []string{
		fmt.Sprint("--data=", c.mib<<20), fmt.Sprint("--cpu=", c.seconds), "--stack=1048576", "--core=0", c.program,
	}
	return run(t, "prlimit", append(caps, args...)...)
}

func (c capped) mount(t *testing.T, source string) mounted {
	t.Helper()
	cache := t.TempDir()
	m := mounted{t, mountpoint(t)}
	if r := c.run(t, "mount", "--cache-dir", cache, source, m.root); r.status != 0 {
		t.Fatalf("status %d: %.1000s", r.status, r.stderr)
	}
	return m
}

func TestLimits(t *testing.T) {
	fixture.Large(t)
	// The race detector's own memory would not fit under the cap.
	program := filepath.Join(t.TempDir(), "tensorfs")
	succeed(t, "env", "CGO_ENABLED=0", "go", "build", "-race=false", "-o", program, "tensorfs/cmd/tensorfs")
	tight := capped{program, 256, 5}
	t.Run("refusals name the limit", tight.refusesPastLimits)
	t.Run("rank and name at the limit", tight.servesAtLimits)
	t.Run("zstd window", tight.boundsZstdWindow)
	t.Run("huge tensors in tiny files", tight.refusesHugeTensors)
	t.Run("streams longer than declared", tight.stopsAtDeclaredSize)
	t.Run("a huge sparse tensor", tight.servesHugeSparseTensor)
	t.Run("stats and diff of huge sparse tensors", tight.answersFromStoredValues)
	t.Run("scans without end", tight.refusesEndlessScans)
	t.Run("a terabyte", tight.servesTerabyte)
	t.Run("a million tensors", capped{program, 1024, 60}.servesMillionTensors)
}

func (c capped) refusesPastLimits(t *testing.T) {
	const header, count, rank, nesting, name = 1 << 30, 1 << 22, 64, 128, 1 << 16
	long := strings.Repeat("n", name+1)
	deep := strings.Repeat("[", nesting+1) + strings.Repeat("]", nesting+1)
	var nested any
	for range nesting + 1 {
		nested = []any{nested}
	}
	file := func(data string) string { return writeModel(t, []byte(data)) }
	safetensors := func(name, rest string) string {
		return writeModel(t, safetensorsWith(`{"`+name+`":{"dtype":"U8","data_offsets":[0,1],`+rest+`}}`, "x"))
	}
	zt := func(name, key string, value any) string {
		edit := func(_ []byte, object, _ map[string]any) { object[key] = value }
		return writeModel(t, fixture.ZT(map[string]fixture.Blob{name: {Data: []byte{0}, Edit: edit}}))
	}
	gguf := func(tensors, pairs int64, rest string) string {
		return holed(t, "GGUF"+le32(3)+le64(tensors)+le64(pairs)+rest, 2*header, "\x00")
	}
	onnx := func(graph string) string { return file("\x08\x0a" + protoField(7, graph)) }
	subgraphs := ""
	for range nesting + 1 {
		subgraphs = protoField(1, protoField(5, protoField(6, subgraphs)))
	}
	for what, past := range map[string]struct {
		limit  int
		source string
	}{
		"safetensors header":  {header, holed(t, le64(header+1)+`{"`, 2*header, "\x00")},
		"safetensors rank":    {rank, safetensors("t", `"shape":[`+strings.Repeat("1,", rank)+"1]")},
		"safetensors nesting": {nesting, writeModel(t, safetensorsWith(`{"__metadata__":{"a":`+deep+"}}", ""))},
		"safetensors name":    {name, safetensors(long, `"shape":[1]`)},
		"index header":        {header, holed(t, `{"weight_map":{"`+long, header, "}")},
		"zt header":           {header, holed(t, "ZTEN1000\xa0", header, le64(header+1)+"ZTEN1000")},
		"zt count": {count,
			file("ZTEN0001\x9a\x00\x40\x00\x01" + strings.Repeat("\xa0", count+1) + le64(count+6))},
		"zt rank":      {rank, zt("t", "shape", slices.Repeat([]int{1}, rank+1))},
		"zt nesting":   {nesting, zt("t", "attributes", map[string]any{"a": nested})},
		"zt name":      {name, zt(long, "format", "dense")},
		"gguf header":  {header, gguf(0, 1, le64(1)+"k"+le32(8)+le64(header+1))},
		"gguf count":   {count, gguf(count+1, 0, "")},
		"gguf rank":    {rank, gguf(1, 0, le64(1)+"t"+le32(rank+1))},
		"gguf nesting": {nesting, gguf(0, 1, le64(1)+"k"+le32(9)+strings.Repeat(le32(9)+le64(1), nesting+1))},
		"gguf name":    {name, gguf(1, 0, le64(name+1)+long)},
		"onnx rank": {rank,
			onnx(protoField(5, strings.Repeat("\x08\x01", rank+1)+"\x10\x02"+protoField(8, "t")+protoField(9, "x")))},
		"onnx nesting":  {nesting, onnx(subgraphs)},
		"onnx name":     {name, onnx(protoField(5, "\x10\x02"+protoField(8, long)+protoField(9, "x")))},
		"torch rank":    {rank, expandedTorch(t, "t", slices.Repeat([]int64{1}, rank+1)...)},
		"torch nesting": {nesting, torchOf(t, strings.Repeat("]", nesting+2)+strings.Repeat("a", nesting+1))},
		"torch name":    {name, expandedTorch(t, long, 1)},
		"npy header":    {1 << 20, holed(t, "\x93NUMPY\x02\x00"+le32(1<<20+1)+"{", header, "\x00")},
		"npy rank":      {rank, file(npyHeader("("+strings.Repeat("1,", rank+1)+")") + "x")},
		"npy nesting":   {nesting, file(npyHeader(deep))},
		"hdf5 nesting":  {nesting, fixture.Path("limits/deep.h5")},
	} {
		t.Run(what, func(t *testing.T) {
			wantFailure(t, c.run(t, "mount", past.source, mountpoint(t)), 3, fmt.Sprint("limit of ", past.limit))
		})
	}
}

func (c capped) servesAtLimits(t *testing.T) {
	m := c.mount(t, expandedTorch(t, strings.Repeat("n", 1<<16), slices.Repeat([]int64{1}, 64)...))
	files, err := filepath.Glob(m.path("*.bin"))
	if err != nil || len(files) != 1 {
		t.Fatal(files, err)
	}
	m.wantBytes(filepath.Base(files[0]), []byte{7})
}

func (c capped) boundsZstdWindow(t *testing.T) {
	// A frame of one raw block, "x", which asks for a window of 2 to the power of log.
	frame := func(log byte) fixture.Blob {
		return claimedZstd([]byte{0x28, 0xb5, 0x2f, 0xfd, 0, (log - 10) << 3, 9, 0, 0, 'x'}, 1)
	}
	c.mib += 256 // the decoder keeps two windows
	m := c.mount(t, writeModel(t, fixture.ZT(map[string]fixture.Blob{"at": frame(27), "past": frame(28)})))
	m.wantRefused("past.bin", unix.EIO, fmt.Sprint(1<<27, " bytes of zstd window"))
	m.wantBytes("at.bin", []byte("x"))
}

func (c capped) refusesHugeTensors(t *testing.T) {
	head := npyHeader(fmt.Sprintf("(%d,)", petabyte))
	var npz bytes.Buffer
	archive := zip.NewWriter(&npz)
	stored := "\x00" + le32(len(head)|^len(head)<<16) + head // a deflate block that is not the last
	member, err := archive.CreateRaw(&zip.FileHeader{
		Name: "deflate.npy", Method: zip.Deflate, CompressedSize64: uint64(len(stored)),
		UncompressedSize64: uint64(petabyte) + uint64(len(head)),
	})
	check(t, err)
	_, err = member.Write([]byte(stored))
	check(t, err)
	check(t, archive.Close())
	for name, source := range map[string]string{
		"zstd":       writeModel(t, fixture.ZT(map[string]fixture.Blob{"zstd": claimedZstd(zstdZeros(1), petabyte)})),
		"deflate":    writeModel(t, npz.Bytes()),
		"expanded":   expandedTorch(t, "expanded", petabyte),
		"contiguous": fixture.Path("limits/petabyte.h5"),
		"chunked":    fixture.Path("limits/petabyte.h5"),
	} {
		t.Run(name, func(t *testing.T) {
			m := c.mount(t, source)
			m.wantRefused(name+".bin", unix.ENOSPC, "space")
			m.wantRefused(".tensorfs/float32/"+name+".bin", unix.ENOSPC, "space")
		})
	}
}

func (c capped) stopsAtDeclaredSize(t *testing.T) {
	m := c.mount(t, writeModel(t, fixture.ZT(map[string]fixture.Blob{
		"honest": claimedZstd(zstdZeros(8), 1<<20), "endless": claimedZstd(zstdZeros(1<<20), 1<<20),
	})))
	m.wantRefused("endless.bin", unix.EIO, "more than its declared")
	m.wantBytes("honest.bin", make([]byte, 1<<20))
}

func (c capped) servesHugeSparseTensor(t *testing.T) {
	dir := t.TempDir()
	const sidecar = `{"dtype": "uint8", "shape": [%d], "layout": "sparse_coo", "parts": {"coords": {}, "values": {}}}`
	for name, text := range map[string]string{
		"t.json":        fmt.Sprintf(sidecar, petabyte),
		"t/coords.json": `{"dtype": "int64", "shape": [1, 1]}`, "t/coords.bin": le64(petabyte - 1),
		"t/values.json": `{"dtype": "uint8", "shape": [1]}`, "t/values.bin": "\x02",
	} {
		fixture.Write(t, []byte(text), dir, name)
	}
	c.mount(t, dir).wantEnd(".tensorfs/float32/t.bin", 4*petabyte, le32(0)+le32(0x40000000))
}

func (c capped) servesTerabyte(t *testing.T) {
	head := safetensorsWith(fmt.Sprintf(`{"big":{"dtype":"U8","shape":[%d],"data_offsets":[0,%[1]d]},
		"last":{"dtype":"U8","shape":[4],"data_offsets":[%[1]d,%d]}}`, terabyte, terabyte+4), "")
	m := c.mount(t, holed(t, string(head), terabyte-3, "endlast"))
	m.wantEnd("big.bin", terabyte, "\x00end")
	m.wantBytes("last.bin", []byte("last"))
}

func (c capped) servesMillionTensors(t *testing.T) {
	const count = 1_000_000
	var header, data []byte
	for i := range count {
		header = fmt.Appendf(header, `,"t%d":{"dtype":"U32","shape":[],"data_offsets":[%d,%d]}`, i, 4*i, 4*i+4)
		data = append(data, le32(i)...)
	}
	m := c.mount(t, writeModel(t, safetensorsWith("{"+string(header[1:])+"}", string(data))))
	for _, i := range []int{0, count / 2, count - 1} {
		m.wantBytes(fmt.Sprintf("t%d.bin", i), []byte(le32(i)))
	}
}

func (m mounted) wantEnd(name string, size int64, want string) {
	m.t.Helper()
	got := make([]byte, len(want)+1)
	if n, err := m.open(name).ReadAt(got, size-int64(len(want))); string(got[:n]) != want {
		m.t.Errorf("%s ends in %q (%v), want %q", name, got[:n], err, want)
	}
}
