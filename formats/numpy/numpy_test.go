package numpy_test

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/numpy"
	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/write/jsontext"
)

func withHeader(text, data string) string {
	return "\x93NUMPY\x02\x00" + string(binary.LittleEndian.AppendUint32(nil, uint32(len(text)))) + text + data
}

func array(descr, shape, data string) string {
	return withHeader("{'descr': "+descr+", 'fortran_order': False, 'shape': "+shape+", }\n", data)
}

var good = array("'|u1'", "(4,)", "good")

// zipped builds an archive from alternating names and contents.
func zipped(t *testing.T, method uint16, members ...string) string {
	t.Helper()
	var out strings.Builder
	archive := zip.NewWriter(&out)
	for member := range slices.Chunk(members, 2) {
		w, err := archive.CreateHeader(&zip.FileHeader{Name: member[0], Method: method})
		if err == nil {
			_, err = w.Write([]byte(member[1]))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if err := archive.Close(); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func parse(data string) (*tensor.Model, error) {
	return numpy.Parse(fixture.File("folder/x.npy", []byte(data)))
}

func mustParse(t *testing.T, data string, count int) *tensor.Model {
	t.Helper()
	model, err := parse(data)
	if err != nil || len(model.Tensors) != count {
		t.Fatalf("got %+v, %v; want %d tensors", model, err, count)
	}
	return model
}

func wantBytes(t *testing.T, got tensor.Tensor, name, data string) {
	t.Helper()
	if served, err := fixture.Bytes(&got.Parts[0]); got.Name != name || err != nil || string(served) != data {
		t.Errorf("%q holds %q, %v; want %q with %q", got.Name, served, err, name, data)
	}
}

func wantError(t *testing.T, err, kind error, words string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v; want %v with %q", err, kind, words)
	}
}

func TestBadArrayIsRefusedAloneAndCostsOnlyItselfInAnArchive(t *testing.T) {
	for name, c := range map[string]struct {
		data  string
		kind  error
		words string
	}{
		"objects":        {array("'|O'", "(1,)", "pickle"), tensor.ErrUnsupported, "Python objects"},
		"object field":   {array("[('a', [('b', '|O')])]", "(1,)", "pickle"), tensor.ErrUnsupported, "Python objects"},
		"unknown type":   {array(`'<x\x1b'`, "(1,)", "?"), tensor.ErrUnsupported, `"<x\x1b"`},
		"no magic":       {"plain text", tensor.ErrMalformed, "does not start"},
		"empty":          {"", tensor.ErrMalformed, "does not start"},
		"version":        {"\x93NUMPY\x04\x00", tensor.ErrUnsupported, "version 4.0"},
		"cut version":    {good[:7], tensor.ErrTruncated, "header"},
		"cut header":     {good[:30], tensor.ErrTruncated, "header"},
		"huge header":    {"\x93NUMPY\x02\x00\xff\xff\xff\xff", tensor.ErrUnsupported, "limit"},
		"code":           {array("__import__('os')", "()", ""), tensor.ErrMalformed, "__import__"},
		"open string":    {withHeader("{'descr", ""), tensor.ErrMalformed, "middle"},
		"trailing text":  {withHeader("{} {}", ""), tensor.ErrMalformed, "literal"},
		"missing key":    {withHeader("{'descr': '<f4', 'shape': ()}", ""), tensor.ErrMalformed, "fortran_order"},
		"extra key":      {array("'|u1', 'strides': (2,)", "()", "a"), tensor.ErrMalformed, "no dict of"},
		"order":          {strings.Replace(good, "False", "'yes'", 1), tensor.ErrMalformed, "neither True"},
		"nesting":        {array(strings.Repeat("[", 10000), "()", ""), tensor.ErrUnsupported, "nesting"},
		"rank":           {array("'|u1'", "("+strings.Repeat("1,", 65)+")", "a"), tensor.ErrUnsupported, "dimensions"},
		"shape of text":  {array("'|u1'", "('a',)", ""), tensor.ErrMalformed, "integers"},
		"negative shape": {array("'|u1'", "(-1,)", ""), tensor.ErrMalformed, "negative"},
		"count overflow": {array("'|u1'", "(4294967296, 4294967296)", ""), tensor.ErrMalformed, "overflows"},
		"size overflow":  {array("'<f8'", "(4611686018427387904,)", ""), tensor.ErrMalformed, "overflows"},
		"bad field":      {array("[('a',)]", "()", ""), tensor.ErrMalformed, "descr"},
		"wide record": {array("[('a', '|V2000000000'), ('b', '|V2000000000')]", "()", ""),
			tensor.ErrMalformed, "wider"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := parse(c.data)
			wantError(t, err, c.kind, c.words)
			for _, method := range []uint16{zip.Store, zip.Deflate} {
				tensors := mustParse(t, zipped(t, method, "bad.npy", c.data, "good.npy", good), 2).Tensors
				wantError(t, tensors[0].Err(), c.kind, c.words)
				if _, valid := tensors[0].Shape.Elements(); !valid || tensors[0].Size() != 0 {
					t.Errorf("the bad array is %+v", tensors[0])
				}
				wantBytes(t, tensors[1], "good", "good")
			}
		})
	}
}

func TestMissingData(t *testing.T) {
	for _, shape := range []string{"(5,)", "(9223372036854775807,)"} {
		short := array("'|u1'", shape, "four")
		_, err := parse(short)
		wantError(t, err, tensor.ErrTruncated, "should have at least")
		tensors := mustParse(t, zipped(t, zip.Store, "short.npy", short, "good.npy", good), 2).Tensors
		wantError(t, tensors[0].Err(), tensor.ErrMalformed, "do not fit")
	}
}

func TestBadArchives(t *testing.T) {
	whole := zipped(t, zip.Deflate, "a.npy", good)
	_, err := parse(whole[:len(whole)-5])
	wantError(t, err, tensor.ErrTruncated, "zip")

	_, err = parse(zipped(t, zip.Store, "letter.txt", "hello"))
	wantError(t, err, tensor.ErrMalformed, "without NumPy arrays")

	padded := array("'|u1'"+strings.Repeat(" ", 1e6), "()", "a")
	_, err = parse(zipped(t, zip.Deflate, slices.Repeat([]string{"a.npy", padded}, 4)...))
	wantError(t, err, tensor.ErrUnsupported, "headers in an archive")

	const data = 30 + len("a.npy") // after the local header
	broken := mustParse(t, whole[:data]+"\xff"+whole[data+1:], 1)
	wantError(t, broken.Tensors[0].Err(), tensor.ErrCorrupt, "deflate")
}

// badSector fails the reads that start at one offset.
type badSector struct {
	tensor.File
	offset int64
}

func (f badSector) ReadAt(p []byte, offset int64) (int, error) {
	if offset == f.offset {
		return 0, os.ErrDeadlineExceeded
	}
	return f.File.ReadAt(p, offset)
}

func TestFailedReadRefusesTheArchive(t *testing.T) {
	for _, method := range []uint16{zip.Store, zip.Deflate} {
		file := fixture.File("x.npz", []byte(zipped(t, method, "a.npy", good)))
		_, err := numpy.Parse(badSector{file, int64(30 + len("a.npy"))})
		wantError(t, err, os.ErrDeadlineExceeded, `"a.npy"`)
	}
}

func TestOtherMembers(t *testing.T) {
	model := mustParse(t, zipped(t, zip.Store, "unsuffixed", good, "notes", "hi", "__MACOSX/._a.npy", "attributes"), 3)
	wantBytes(t, model.Tensors[0], "unsuffixed", "good")
	wantBytes(t, model.Tensors[1], "notes", "hi")
	wantBytes(t, model.Tensors[2], "__MACOSX/._a", "attributes")
	if model.Format != "npz" || len(model.Guarded) != 3 {
		t.Errorf("format %q with %d guarded ranges", model.Format, len(model.Guarded))
	}
}

func TestHeaderOfPython2(t *testing.T) {
	model := mustParse(t, withHeader(`{"shape":(2L,2L),u'fortran_order':True,'descr':u'|u1'}`, "abcd"), 1)
	wantBytes(t, model.Tensors[0], "x", "acbd")
	if model.Format != "npy" || model.Version != "2.0" {
		t.Errorf("format %q, version %q", model.Format, model.Version)
	}
}

func TestWhatFollowsAnArray(t *testing.T) {
	wantBytes(t, mustParse(t, good+"\x00\x00", 1).Tensors[0], "x", "good")
	wantError(t, mustParse(t, good+array("'|O'", "()", "pickle"), 2).Tensors[1].Err(), tensor.ErrUnsupported, "objects")
	_, err := parse(good + good[:len(good)-1])
	wantError(t, err, tensor.ErrTruncated, "should have")
}

func TestFieldsOfARecord(t *testing.T) {
	descr := "[(('title', 'gr\xf6\xdfe'), '>i2'), ('', '|V1'), ('a\\'\\u6743', ('|u1', (3,)), (2,)), " +
		"('in', [('b', '|S1')])]"
	record := mustParse(t, array(descr, "()", "0123456789"), 1).Tensors[0]
	wantBytes(t, record, "x", "0123456789")
	const want = `[["größe",">i2"],["","|V1"],["a'权","|u1",[2,3]],["in",[["b","|S1"]]]]`
	got := bytes.ReplaceAll(jsontext.Append(nil, record.Attributes["descr"]), []byte(" "), nil)
	if string(got) != want || record.DType.String() != "|V10" {
		t.Errorf("got %s with %s; want |V10 with %s", record.DType, got, want)
	}
}
