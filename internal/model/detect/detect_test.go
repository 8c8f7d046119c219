package detect_test

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	. "tensorfs/internal/test/modeltest" //nolint:revive // its helpers fill most lines here

	"tensorfs/formats/tensor"
	"tensorfs/internal/model/detect"
	"tensorfs/internal/parse/npy"
	"tensorfs/internal/test/fixture"
)

func testdata(t *testing.T, name string) []byte {
	data, err := os.ReadFile(fixture.Path(name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func zipOf(t *testing.T, names ...string) []byte {
	var file bytes.Buffer
	w, members := zip.NewWriter(&file), fstest.MapFS{}
	for _, name := range names {
		members[name] = &fstest.MapFile{Data: []byte("N.")}
	}
	if err := errors.Join(w.AddFS(members), w.Close()); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func TestWhatIsNotReadIsNamed(t *testing.T) {
	refused := func(name string) []byte { return testdata(t, "pickles/refused/"+name) }
	whole := testdata(t, "torch/lone-tensor.pt")
	for _, c := range []struct {
		data []byte
		says string
	}{
		{refused("plain.joblib"), "joblib.load"},
		{refused("compressed.joblib"), "joblib.load"},
		{refused("tar.pth"), "PyTorch's first format"},
		{refused("package.pt"), "torch.package"},
		{refused("row.pt"), "in a row"},
		{refused("row-alike.pt"), "in a row"},
		{refused("row.npz"), "in a row"},
		{refused("legacy-row.pt"), "in a row"},
		{slices.Concat(whole, whole[:100]), "in a row"},
		{slices.Concat(zipOf(t, "a/data.pkl"), zipOf(t, "b/data.pkl")), "in a row"},
		{zipOf(t, "a/data.pkl", "b/data.pkl"), "several checkpoints"},
		{zipOf(t, "m/archive_format", "m/data/aotinductor/model/a.so"), "AOTInductor"},
		{zipOf(t, "README", "a/b/model.onnx"), `within: "a/b/model.onnx"`},
		{zipOf(t, "README"), "no file in it"},
		{[]byte("\x80\x02}."), "no NumPy array"},
		{[]byte("\x80\x02ctorch.distributed.checkpoint.metadata\nMetadata\n)\x81."), "keep the name .metadata"},
		{testdata(t, "pickles/unzipped/model/data.pkl"), "keep its name"},
	} {
		WantRefusal(t, fixture.Write(t, c.data, t.TempDir(), "model.bin"), tensor.ErrUnsupported, c.says)
	}
}

func TestAPieceOfADistributedCheckpointIsRefused(t *testing.T) {
	piece := testdata(t, "torch/lone-tensor.pt")
	parent := Files{"step/__0_0.distcp": piece, "step/__0_1.distcp": nil}.Write(t)
	for _, source := range []string{"/step/__0_0.distcp", "/step/__0_1.distcp"} {
		WantRefusal(t, parent+source, tensor.ErrUnsupported, parent+"/step/.metadata", "give that file")
	}
	WantRefusal(t, parent, tensor.ErrMalformed, parent+"/step/.metadata is missing")
	WantRefusal(t, Files{"__0_0.distcp": piece, "common.pt": piece}.Write(t), tensor.ErrMalformed, ".metadata")
	MustOpen(t, Files{"__0_0.distcp": piece, "model.pt": piece}.Write(t))
}

func TestAnUnzippedCheckpoint(t *testing.T) {
	for _, source := range []string{"", "/model", "/model/data.pkl"} {
		if header := MustOpen(t, fixture.Path("pickles/unzipped")+source).Header(); header.Version != "unzipped" ||
			len(header.Tensors) != 9 {
			t.Errorf("%q: got %s with %d tensors", source, header.Version, len(header.Tensors))
		}
	}
	index := testdata(t, "pickles/unzipped/model/data.pkl")
	WantRefusal(t, Files{"data.pkl": index}.Write(t), tensor.ErrMalformed, "missing")
	WantRefusal(t, Files{"data.pkl": index, "data/0": {1}}.Write(t), tensor.ErrMalformed, "should have")
}

func TestPicklesAndExportsComeLast(t *testing.T) {
	model, arrays, program := ShardOf("a", "1"), testdata(t, "pickles/protocol4.pkl"), testdata(t, "pickles/export.pt2")
	for want, folder := range map[string]Files{
		"weights":       {"weights": model, "stats.pkl": arrays, "stats": arrays},
		"w.safetensors": {"sub/w.safetensors": model, "other/stats.pkl": arrays, "model.pt2": program},
		"a.pt2":         {"a.pt2": program, "stats.pkl": arrays},
		"stats.pkl":     {"sub/stats.pkl": arrays, "README": nil},
	} {
		if got := filepath.Base(MustOpen(t, folder.Write(t)).Paths()[0]); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

var errNetwork = fmt.Errorf("the connection broke: %w, %w", io.EOF, io.ErrUnexpectedEOF)

// failingFile fails from one of its reads on.
type failingFile struct {
	tensor.File
	left int
}

func (f *failingFile) ReadAt(p []byte, offset int64) (int, error) {
	f.left--
	if f.left < 0 {
		return 0, errNetwork
	}
	return f.File.ReadAt(p, offset)
}

func TestAFailedReadIsNoFaultOfTheFile(t *testing.T) {
	var deflated bytes.Buffer
	w := zip.NewWriter(&deflated)
	if err := errors.Join(w.AddFS(fstest.MapFS{"a.npy": {Data: append(npy.Header("|u1", tensor.Shape{1}), 7)}}),
		w.Close()); err != nil {
		t.Fatal(err)
	}
	for name, data := range map[string][]byte{
		"zip": testdata(t, "torch/lone-tensor.pt"), "legacy": testdata(t, "torch/legacy-views.pt"),
		"npz": deflated.Bytes(),
		"pt2": testdata(t, "pickles/programs.pt2"), "pickle": testdata(t, "pickles/protocol4.pkl"),
		"unknown": fixture.Random(1, 5000),
	} {
		for reads := 0; ; reads++ {
			file := &failingFile{fixture.File(name, data), reads}
			header, err := detect.Parse(file, fixture.Folder{})
			if file.left >= 0 {
				break
			} else if err == nil { // only what verify needs was missed
				for _, guard := range header.Guarded {
					err = errors.Join(err, guard.Err)
				}
			}
			if name == "npz" && err == nil {
				continue // the read was past the header
			}
			if !errors.Is(err, errNetwork) || errors.Is(err, tensor.ErrMalformed) ||
				errors.Is(err, tensor.ErrTruncated) {
				t.Errorf("%s, read %d: got %v", name, reads, err)
			}
		}
	}
}

func TestAPayloadDoesNotDecideTheFormat(t *testing.T) {
	payload := strings.Repeat("\x89HDF\r\n\x1a\n", 100)
	header := fmt.Sprintf("\x93NUMPY\x01\x00\x76\x00%-117s\n",
		"{'descr': '|u1', 'fortran_order': False, 'shape': (800,)}")
	WantContents(t, MustOpen(t, Files{"a.npy": []byte(header + payload)}.Write(t)), map[string]string{"a": payload})
}
