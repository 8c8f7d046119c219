package e2e

import (
	"bytes"
	endian "encoding/binary"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"tensorfs/internal/test/fixture"
	"tensorfs/internal/test/modeltest"
)

// packedShards has that many 4-bit weights of 512 columns, with the codes in one shard and the rest in another.
// Each is 3.5 throughout.
func packedShards(t *testing.T, weights, rows int) string {
	var headers [2][]string
	var data [2][]byte
	var index []string
	add := func(shard int, name, dtype, shape string, content []byte) {
		headers[shard] = append(headers[shard], fmt.Sprintf(`%q:{"dtype":%q,"shape":[%s],"data_offsets":[%d,%d]}`,
			name, dtype, shape, len(data[shard]), len(data[shard])+len(content)))
		data[shard] = append(data[shard], content...)
		index = append(index, fmt.Sprintf(`%q:"%d.safetensors"`, name, shard))
	}
	for i := range weights {
		name := fmt.Sprint(i, ".weight")
		shape, _ := endian.Append(nil, endian.LittleEndian, []int64{int64(rows), 512})
		add(0, name+"_packed", "I32", fmt.Sprint(rows, ",64"), bytes.Repeat([]byte{0xff}, rows*256))
		add(1, name+"_scale", "F32", fmt.Sprint(rows, ",16"), bytes.Repeat([]byte{0, 0, 0, 0x3f}, rows*16))
		add(1, name+"_shape", "I64", "2", shape)
	}
	settings, err := os.ReadFile(fixture.Path("scaled/ct-int4/config.json"))
	check(t, err)
	files := modeltest.Files{
		"config.json":                  settings,
		"model.safetensors.index.json": []byte(`{"weight_map":{` + strings.Join(index, ",") + "}}"),
	}
	for shard := range data {
		header := "{" + strings.Join(headers[shard], ",") + "}"
		files[fmt.Sprint(shard, ".safetensors")] = safetensorsWith(header, string(data[shard]))
	}
	return files.Write(t)
}

var threeAndAHalf = []byte{0x60, 0x40} // in bfloat16

func TestCodesAreMarkedAndWeightsSayWhereTheyComeFrom(t *testing.T) {
	dir := packedShards(t, 1, 2)
	r := run(t, binary, "ls", dir, "--dtype", "float32")
	if r.status != 2 || !strings.Contains(r.stderr, "quantised with compressed-tensors; add --dequantize") {
		t.Errorf("got %+v", r)
	}

	var sidecar struct {
		Quantized struct{ Scheme, Weight string }
	}
	mount(t, dir).decode("0.weight_scale.json", &sidecar)
	if got := sidecar.Quantized; got.Scheme != "compressed-tensors" || got.Weight != "0.weight" {
		t.Errorf("got %+v", got)
	}

	m := mount(t, dir, "--dequantize")
	m.wantBytes("0.weight.bin", bytes.Repeat(threeAndAHalf, 2*512))
	var index struct{ Tensors []struct{ From []string } }
	m.decode("__index__.json", &index)
	if len(index.Tensors) != 1 ||
		!slices.Equal(index.Tensors[0].From, []string{"0.weight_packed", "0.weight_scale", "0.weight_shape"}) {
		t.Errorf("got %+v", index)
	}
}

func TestARemoteWeightFetchesOnlyItsOwnCodesAndScales(t *testing.T) {
	const weights, rows = 24, 8192
	var requests atomic.Int64
	s := serve(t, packedShards(t, weights, rows), func(*http.Request) { requests.Add(1) })
	source := s.url + "/model.safetensors.index.json"
	for _, flag := range []string{"--dequantize=false", "--dequantize"} {
		requests.Store(0)
		t.Setenv("XDG_CACHE_HOME", t.TempDir())
		succeed(t, binary, "ls", source, flag)
		if requests.Load() >= weights/2 {
			t.Errorf("ls %s took %d requests", flag, requests.Load())
		}
	}
	if sent := s.sent.Swap(0); sent > rows*64 {
		t.Errorf("ls fetched %d bytes, more than one weight's scales", sent)
	}
	got := succeed(t, binary, "cat", source, "11.weight", "--dequantize")
	if got != strings.Repeat(string(threeAndAHalf), rows*512) {
		t.Errorf("got %d other bytes", len(got))
	}
	if sent, own := s.sent.Load(), int64(rows*(256+64)); sent != own { // the headers are in the cache
		t.Errorf("fetched %d bytes for %d", sent, own)
	}
}
