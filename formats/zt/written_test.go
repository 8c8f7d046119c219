package zt_test

import (
	"encoding/json"
	"flag"
	"io"
	"os"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/formats/zt"
	"tensorfs/internal/test/fixture"
)

var rewrite = flag.Bool("rewrite", false, "replace the files in testdata/written")

func answerFor(a tensor.Array) m {
	return m{"dtype": a.DType, "nbytes": a.Size, "sha256": fixture.SHA256(must(io.ReadAll(must(a.Open()))))}
}

// The expected values come from the writer's input, so they are independent of the parser.
func TestRewriteKeptFiles(t *testing.T) {
	if !*rewrite {
		t.Skip("a generator: run it with -rewrite")
	}
	arrays := parts{
		"weight": tensor.FromSlice(tensor.Shape{2, 3}, []float32{1, 2, 3, 4, 5, 6}),
		"blocks": tensor.FromBytes("q8_0", tensor.Shape{2, 32}, fixture.Random(1, 68)),
		"packed": tensor.FromBytes(tensor.Int4, tensor.Shape{4, 4}, eight),
	}
	sparse := parts{
		"values":  tensor.FromSlice(tensor.Shape{2}, []float32{7, 8}),
		"indices": tensor.FromSlice(tensor.Shape{2}, []uint64{2, 0}),
		"indptr":  tensor.FromSlice(tensor.Shape{3}, []uint64{0, 1, 2}),
	}
	for stem, options := range map[string]zt.Options{"zt1": {Digest: "crc32c"}, "zt2": {Version: "2", Zstd: true}} {
		w, shape, partAnswers := must(zt.NewWriter(&options)), tensor.Shape{2, 3}, m{}
		succeed(t, w.SetMetadata("license", "MIT"),
			w.AddObject("sparse", zt.Object{Layout: tensor.SparseCSR, Shape: shape, Parts: sparse}))
		for name, a := range sparse {
			partAnswers[name] = answerFor(a)
		}
		answers := []m{{"name": "sparse", "layout": tensor.SparseCSR, "shape": shape, "parts": partAnswers}}
		for _, name := range []string{"blocks", "packed", "weight"} {
			succeed(t, w.Add(name, arrays[name]))
			answers = append(answers,
				with(answerFor(arrays[name]), m{"name": name, "layout": tensor.Dense, "shape": arrays[name].Shape}))
		}
		expect := m{
			"source": stem + ".zt", "origin": "go test ./formats/zt -rewrite", "metadata": m{"license": "MIT"},
			"tensors": answers,
		}
		path := fixture.Path("written/" + stem)
		succeed(t, w.WriteFile(path+".zt"),
			os.WriteFile(path+".expect.json", append(must(json.MarshalIndent(expect, "", " ")), '\n'), 0o600))
	}
}
