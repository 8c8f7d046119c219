package dcp_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/inspect/verify"
	"tensorfs/internal/model"
	"tensorfs/internal/model/load"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/test/modeltest"
)

func filesOf(t testing.TB, name string) modeltest.Files {
	entries, err := os.ReadDir(fixture.Path("dcp/" + name))
	if err != nil {
		t.Fatal(err)
	}
	files := modeltest.Files{}
	for _, entry := range entries {
		files[entry.Name()], _ = os.ReadFile(fixture.Path("dcp/" + name + "/" + entry.Name()))
	}
	return files
}

func without(files modeltest.Files, names ...string) modeltest.Files {
	files = maps.Clone(files)
	for _, name := range names {
		delete(files, name)
	}
	return files
}

// replaced returns a copy of files in which the first occurrence of old in the named file is replaced.
func replaced(t *testing.T, files modeltest.Files, name, old, with string) modeltest.Files {
	t.Helper()
	if !bytes.Contains(files[name], []byte(old)) {
		t.Fatalf("%s lacks %q", name, old)
	}
	files = maps.Clone(files)
	files[name] = bytes.Replace(files[name], []byte(old), []byte(with), 1)
	return files
}

func failures(t *testing.T, m *model.Model) string {
	return fmt.Sprint(verify.Run(t.Context(), m.Header(), m.Store(), nil).Failed)
}

func TestKnownAnswers(t *testing.T) {
	cases := slices.DeleteFunc(fixture.Cases(t), func(c fixture.Case) bool {
		return !strings.HasPrefix(c.Name, "dcp/")
	})
	if len(cases) == 0 {
		t.Fatal("no cases")
	}
	for _, c := range cases {
		m := modeltest.MustOpen(t, c.Source)
		if header := m.Header(); header.Format != "dcp" || len(header.Tensors) != len(c.Tensors) {
			t.Fatalf("%s: %s with %d tensors", c.Name, header.Format, len(header.Tensors))
		}
		for _, want := range c.Tensors {
			got, _ := m.Find(want.Name)
			data, err := modeltest.ReadPart(m, &got.Parts[0])
			if err != nil || fixture.SHA256(data) != want.SHA256 || !slices.Equal(got.Shape, want.Shape) {
				t.Errorf("%s: %s %v is wrong: %v", c.Name, want.Name, got.Shape, err)
			}
		}
		report := verify.Run(t.Context(), m.Header(), m.Store(), nil)
		if hasCRCs := c.Name != "dcp/shards"; !report.OK || hasCRCs != (report.Checked == len(c.Tensors)) {
			t.Errorf("%s: %+v", c.Name, report)
		}
	}
}

func TestOpeningARunFolderOrAnIndexFile(t *testing.T) {
	run := modeltest.Files{"latest_checkpointed_iteration.txt": []byte("20\n")}
	for step, content := range map[string]string{"iter_0000020": "abcd", "iter_0000030": "late"} {
		for name, data := range fixture.DCP(map[string][]byte{"w": []byte(content)}, 2, 2, 1) {
			run[step+"/"+name] = data
		}
	}
	dir := run.Write(t)
	modeltest.WantContents(t, modeltest.MustOpen(t, dir), map[string]string{"w": "abcd"})
	modeltest.WantContents(t, modeltest.MustOpen(t, dir+"/iter_0000030/.metadata"), map[string]string{"w": "late"})
	withoutLatest := without(run, "latest_checkpointed_iteration.txt").Write(t)
	modeltest.WantContents(t, modeltest.MustOpen(t, withoutLatest), map[string]string{"w": "late"})
}

func TestRefusals(t *testing.T) {
	boxes := filesOf(t, "boxes")
	small := modeltest.Files(fixture.DCP(map[string][]byte{"w": []byte("abcdefgh")}, 2, 2, 0))
	cut := func(name string) modeltest.Files {
		files := maps.Clone(boxes)
		files[name] = files[name][:len(files[name])-1]
		return files
	}
	for _, c := range []struct {
		files modeltest.Files
		kind  error
		says  string
	}{
		{without(boxes, "__2_0.distcp"), fs.ErrNotExist, "__2_0.distcp"},
		{without(boxes, ".metadata"), tensor.ErrMalformed, ".metadata is missing"},
		{cut("__3_0.distcp"), tensor.ErrTruncated, "__3_0.distcp"},
		{cut(".metadata"), tensor.ErrTruncated, ".metadata"},
		{modeltest.Files{".metadata": []byte("\x80\x02}.")}, tensor.ErrMalformed, "lacks state_dict_metadata"},
		{replaced(t, boxes, ".metadata", "__1_0.distcp", "../_0.distcp"), tensor.ErrMalformed, "not a relative path"},
		{replaced(t, filesOf(t, "zstd"), ".metadata", "stream.zstd/1", "stream.zstd/2"),
			tensor.ErrUnsupported, "stream.zstd/2"},
		{replaced(t, small, ".metadata", "sizeJ\x04", "sizeJ\x05"), tensor.ErrMalformed,
			`"w": no piece holds its element [4, 0]`},
		{replaced(t, small, ".metadata", "sizesJ\x02", "sizesJ\x03"), tensor.ErrMalformed, `"w": two pieces hold`},
		{replaced(t, small, ".metadata", "offsetsJ\x02", "offsetsJ\x01"), tensor.ErrMalformed,
			"no place for its chunk"},
		{filesOf(t, "per-rank"), tensor.ErrUnsupported, "use_collectives=False"},
		{filesOf(t, "bare"), tensor.ErrUnsupported, "SerializationFormat.SAFETENSORS"},
	} {
		modeltest.WantRefusal(t, c.files.Write(t), c.kind, c.says)
	}
}

func TestALostShardIsNamed(t *testing.T) {
	all := filesOf(t, "shards")
	for lost := range all {
		modeltest.WantRefusal(t, without(all, lost).Write(t), tensor.ErrMalformed, lost)
	}
	names := slices.Sorted(maps.Keys(all))
	modeltest.WantRefusal(t, without(all, names[1], names[3], names[5], names[7]).Write(t),
		tensor.ErrMalformed, names[1], "every other rank")
	modeltest.WantRefusal(t, replaced(t, all, names[2], "SHARDING", "SHADDING").Write(t),
		tensor.ErrMalformed, names[2], "DCP_SHARDING_INFO")
	all[names[4]] = all[names[4]][:len(all[names[4]])-1]
	modeltest.WantRefusal(t, all.Write(t), tensor.ErrTruncated, names[4])
}

func TestANoteGivesTheNumberOfRanks(t *testing.T) {
	notes := modeltest.MustOpen(t, fixture.Path("dcp/shards")).Notes()
	if !strings.Contains(fmt.Sprint(notes), "is number 4") {
		t.Errorf("got %q", notes)
	}
}

func TestALaterVersionIsRefused(t *testing.T) {
	modeltest.WantRefusal(t, replaced(t, filesOf(t, "boxes"), ".metadata", "1.0.0", "2.0.0").Write(t),
		tensor.ErrUnsupported, `"2.0.0"`)
}

func TestADamagedPieceCostsOnlyItsTensor(t *testing.T) {
	contents := map[string][]byte{"a": []byte("0123456789AB"), "b": []byte("abcdefghijkl")}
	good := modeltest.Files(fixture.DCP(contents, 2, 3, 0))
	// Later ranks' pieces reuse the first piece's layout if they match it. A damaged piece must not match.
	for what, change := range map[string][2]string{
		"shape": {"K\x00J\x02\x00\x00\x00J\x02\x00\x00\x00\x86J\x02",
			"K\x00J\x04\x00\x00\x00J\x01\x00\x00\x00\x86J\x01"},
		"type": {"ByteStorage", "CharStorage"},
		"end":  {"PK\x05\x06", "\x00\x00\x00\x00"},
	} {
		m := modeltest.MustOpen(t, replaced(t, good, "__2_0.distcp", change[0], change[1]).Write(t))
		if _, err := modeltest.ReadPart(m, &m.Header().Tensors[0].Parts[0]); err == nil ||
			!strings.Contains(err.Error(), "__2_0.distcp: its piece at byte 0") {
			t.Errorf("%s: got %v", what, err)
		}
		if data, err := modeltest.ReadPart(m, &m.Header().Tensors[1].Parts[0]); string(data) != "abcdefghijkl" {
			t.Errorf("%s: got %q, %v", what, data, err)
		}
	}
	got := failures(t, modeltest.MustOpen(t, replaced(t, good, "__1_0.distcp", "efgh", "efgH").Write(t)))
	if !strings.HasPrefix(got, "[{b ") || !strings.Contains(got, "__1_0.distcp") ||
		!strings.Contains(got, "crc32 digest mismatch") {
		t.Errorf("verify found %s", got)
	}
}

func TestItems(t *testing.T) {
	m := modeltest.MustOpen(t, fixture.Path("dcp/boxes"))
	want := "map[betas:[0.9 0.95] name:run rng:map[rest:[<nil> 5] tensors_left_out:map[rng.0:float32 [2]]] step:7]"
	if got := fmt.Sprint(m.Header().Metadata); got != want ||
		!strings.HasSuffix(fmt.Sprint(m.Notes()), "not served: rng]") {
		t.Errorf("got %s, with the notes %q", got, m.Notes())
	}

	items := map[string][]byte{}
	for i := range 4100 {
		items[fmt.Sprintf("%04d", i)] = nil
	}
	damaged := replaced(t, fixture.DCP(items, 1, 1, 0), "__0_0.distcp", "PK\x05\x06", "pk\x05\x06")
	m = modeltest.MustOpen(t, damaged.Write(t))
	metadata := m.Header().Metadata
	if metadata["4095"] != int64(1) || !strings.HasSuffix(fmt.Sprint(metadata["4096"]), "bytes left out>") ||
		!strings.HasSuffix(fmt.Sprint(m.Notes()), "0000, 4096, 4097, 4098, 4099]") ||
		!strings.HasPrefix(failures(t, m), "[{__0_0.distcp (0000) ") {
		t.Errorf("got %v and %v, with the notes %q", metadata["4095"], metadata["4096"], m.Notes())
	}
}

// FuzzFiles changes one file of a checkpoint.
func FuzzFiles(f *testing.F) {
	var cases []modeltest.Files
	for i, name := range []string{"boxes", "zstd", "shards", "extended"} {
		files := filesOf(f, name)
		cases = append(cases, files)
		for j, file := range slices.Sorted(maps.Keys(files))[:2] {
			f.Add(uint8(i), uint8(j), files[file])
		}
	}
	f.Fuzz(func(t *testing.T, i, j uint8, data []byte) {
		files := maps.Clone(cases[int(i)%len(cases)])
		files[slices.Sorted(maps.Keys(files))[int(j)%len(files)]] = data
		dir := files.Write(t)
		m, err := load.Open(t.Context(), dir, load.Options{CacheDir: filepath.Join(dir, "cache")})
		if err != nil {
			return
		}
		defer m.Close()
		if slices.ContainsFunc(m.Header().Tensors, func(each tensor.Tensor) bool { return each.Size() > 1<<20 }) {
			return
		}
		passed := failures(t, m) == "[]"
		for _, each := range m.Header().Tensors {
			if got, err := modeltest.ReadPart(m, &each.Parts[0]); passed && each.Err() == nil &&
				(err != nil || int64(len(got)) != each.Size()) {
				t.Errorf("%s passed verify, and gave %d bytes and %v", each.Name, len(got), err)
			}
		}
	})
}
