package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/gguf"
	"tensorfs/internal/cli/exit"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/test/modeltest"
)

func wantRun(t *testing.T, status exit.Status, inStderr string, args ...string) string {
	t.Helper()
	var out, errs bytes.Buffer
	if got := run(args, &out, &errs); got != status || !strings.Contains(errs.String(), inStderr) {
		t.Fatalf("%q: exit %d, %q; want %d, %q", args, got, &errs, status, inStderr)
	}
	return out.String()
}

func toGGUF(t *testing.T, source string, flags ...string) string {
	t.Helper()
	out := filepath.Join(t.TempDir(), "out.gguf")
	wantRun(t, exit.OK, "", append([]string{"convert", source, out}, flags...)...)
	return out
}

func contentOf(t *testing.T, path string) []byte {
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// layoutOf lists a file's keys with their types, and its tensors.
func layoutOf(t *testing.T, path string) (keys, tensors []string) {
	source, err := gguf.Describe(fixture.File("m.gguf", contentOf(t, path)), nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, key := range source.Keys {
		keys = append(keys, fmt.Sprint(key.Name, " ", key.Type))
	}
	for _, each := range source.Tensors {
		tensors = append(tensors, fmt.Sprint(each.Name, " ", each.DType))
	}
	return keys, tensors
}

// The gguf package wrote these files, so a header that is spelled anew must come out as theirs.
func TestAChangeAndItsUndoingGiveTheGGUFBack(t *testing.T) {
	for _, name := range []string{
		"alignment-1", "alignment-512", "types-little", "types-big",
		"metadata-little", "metadata-big",
	} {
		source := fixture.Path("gguf/" + name + ".gguf")
		changes, undoing := []string{"--set=new=1", "--rename=^=x."}, []string{"--unset=new", `--rename=^x\.=`}
		for key, value := range modeltest.MustOpen(t, source).Header().Metadata {
			if key == "nested" || key == "general.alignment" || key == "unbounded" {
				continue
			}
			was, other := wantRun(t, exit.OK, "", "meta", source, key), "0"
			if strings.HasPrefix(fmt.Sprint(value), "[") {
				other = "[]"
			}
			changes = append(changes, "--set="+key+"="+other)
			undoing = append(undoing, "--set="+key+"=@"+fixture.Write(t, []byte(was), t.TempDir(), "v"))
		}
		changed := toGGUF(t, source, changes...)
		want := contentOf(t, source)
		if bytes.Equal(contentOf(t, changed), want) ||
			!bytes.Equal(contentOf(t, toGGUF(t, changed, undoing...)), want) {
			t.Errorf("%s did not change, or did not come back", name)
		}
		odd := append(contentOf(t, source), "appended"...)
		if name == "metadata-little" &&
			!bytes.Equal(contentOf(t, toGGUF(t, fixture.Write(t, odd, t.TempDir(), "m.gguf"))), odd) {
			t.Error("an unchanged file lost its last bytes")
		}
	}
}

func TestSplitGGUFsAreJoined(t *testing.T) {
	for _, name := range []string{"split", "split-aligned"} {
		source := fixture.Path("gguf/" + name + "/model-00003-of-00003.gguf")
		out := toGGUF(t, source)
		wantRun(t, exit.OK, "", "diff", source, out, "--unset=split.no", "--unset=split.count",
			"--unset=split.tensors.count")
		if keys, _ := layoutOf(t, out); strings.Contains(fmt.Sprint(keys), "split") {
			t.Error(keys)
		}
	}
}

func TestAGGUFTakesAnotherAlignment(t *testing.T) {
	source := fixture.Path("gguf/alignment-512.gguf")
	narrow := toGGUF(t, source, "--unset=general.alignment")
	wantRun(t, exit.OK, "", "diff", source, narrow, "--unset=general.alignment")
	if !bytes.Equal(contentOf(t, toGGUF(t, narrow, "--set=general.alignment=512")), contentOf(t, source)) {
		t.Error("its own alignment does not give the file back")
	}
}

func TestGGUFTensorsKeepTheirOrderThroughFlagsAndEdits(t *testing.T) {
	source := fixture.Path("gguf/alignment-512.gguf")
	edits := modeltest.TextFiles(map[string]string{
		"d.bin": "edit", "d.json": `{"dtype": "int32", "shape": [1]}`, "0.bin": "0",
		"0.json": `{"dtype": "int8", "shape": [1]}`,
		"__metadata__.json": `{"n": 3, "general.architecture": "t", "t.rope.freq_base": 10,
			"general.alignment": 64, "f": [1, 0.5]}`,
	}).Write(t)
	flags := []string{"--drop=c", "--rename=^b$=a0", "--rename=^a$=z", "--dtype=float16"}
	wantRun(t, exit.OK, "", slices.Concat([]string{"diff", source, toGGUF(t, source, flags...)}, flags)...)
	keys, tensors := layoutOf(t, toGGUF(t, source, append(flags, "--overlay", edits)...))
	if got := fmt.Sprint(keys, tensors); got != "[general.architecture string general.alignment uint32 f array of "+
		"float64 n int32 t.rope.freq_base float32] "+
		"[z int8 a0 float16 d int32 0 int8]" {
		t.Error(got)
	}
}

func TestWhatGGUFCannotHoldIsRefused(t *testing.T) {
	little, out := fixture.Path("gguf/metadata-little.gguf"), filepath.Join(t.TempDir(), "out.gguf")
	for _, setting := range []string{
		"uint8=256", "int8=-129", "uint32=-1", "uint32=1.5", "uint64=18446744073709551616",
		"uint32=", "uint32=[1]", "float32=1e39", "float32=1e-60", "float32=x",
		"bool=2", "uint8s=[1,256]", "uint8s=1", "uint8s=null", "uint8s=[1] 2", "uint8s=[null]",
		`int32s=["1"]`, "strings=[1]", "strings=text", "bools=[1]", "nested=[[1]]",
		"general.alignment=48", "general.alignment=0", "split.count=2", "test.context_length=long",
		"test.target_layers=[1]", "k=@" + out, "k=@" + t.TempDir(),
	} {
		wantRun(t, exit.Usage, strings.Split(setting, "=")[0], "meta", little, "--set", setting)
	}
	edit := func(files ...string) string {
		return "--overlay=" + modeltest.TextFiles(map[string]string{files[0]: files[1]}).Write(t)
	}
	unknown := bytes.Replace(contentOf(t, little),
		[]byte("\x03\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"),
		[]byte("\x03\x00\x00\x00\x00\x00\x00\x00\x63\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"), 1)
	for want, c := range map[string]struct {
		status       exit.Status
		source, flag string
	}{
		"give --config SOURCE": {exit.Usage,
			fixture.Write(t, modeltest.ShardOf("a", "1"), t.TempDir(), "m.safetensors"), "--force"},
		"ggml allows 63":       {exit.Usage, little, "--rename=x=" + strings.Repeat("n", 64)},
		`did you mean "uint8"`: {exit.Usage, little, "--unset=uint8x"},
		"big-endian":           {exit.Source, fixture.Path("gguf/metadata-big.gguf"), "--dtype=float16"},
		"ggml_type_99":         {exit.Source, fixture.Write(t, unknown, t.TempDir(), "m.gguf"), "--force"},
		"no type \"uint32\"":   {exit.Source, little, edit("x.json", `{"dtype": "uint32"}`)},
		"5 axes":               {exit.Source, little, edit("x.json", `{"shape": [1, 1, 1, 3, 5]}`)},
		"its type, uint8":      {exit.Source, little, edit("__metadata__.json", `{"uint8": 300}`)},
		"holds only":           {exit.Source, little, edit("__metadata__.json", `{"new": {}}`)},
	} {
		wantRun(t, c.status, want, "convert", c.source, out, c.flag)
	}
	if _, err := os.Stat(out); err == nil {
		t.Error("a refused file was written")
	}
}

func TestMetaPrintsValuesAsTheyAreSet(t *testing.T) {
	text := "\ufeffline\r\n\x1b=\n"
	file := fixture.Write(t, []byte(text), t.TempDir(), "t")
	other := fixture.Write(t, modeltest.ShardOf("a", "1"), t.TempDir(), "m.safetensors")
	little := fixture.Path("gguf/metadata-little.gguf")
	for want, args := range map[string][]string{
		text:                     {little, "string", "--set=string=@" + file},
		"":                       {little, "string", "--set=string="},
		"7":                      {little, "new", "--set=new=7"},
		"7\n":                    {little, "test.block_count", "--set=test.block_count=7"},
		"[\"NaN\", 1.0]\n":       {little, "float32s", `--set=float32s=["NaN", 1]`},
		"{\n  \"b\": \"2\"\n}\n": {other, "--set=a=1", "--set=b=1", "--unset=a", "--set=b=2"},
	} {
		if got := wantRun(t, exit.OK, "", append([]string{"meta"}, args...)...); got != want {
			t.Errorf("%q: got %q, want %q", args, got, want)
		}
	}
	wantRun(t, exit.Usage, "no key", "meta", other, "--unset=a", "--set=a=1")
	wantRun(t, exit.Usage, "no key", "meta", other, "a")
}
