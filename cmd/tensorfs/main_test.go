package main

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"tensorfs/cache"
	"tensorfs/internal/cli/exit"
	"tensorfs/internal/sys"
	"tensorfs/internal/test/fixture"
)

// inScratch moves to an empty folder that holds models/m.safetensors.
func inScratch(t *testing.T) {
	t.Helper()
	t.Chdir(t.TempDir())
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	const header = `{"__metadata__": {"k\u001b": "\u009b2J"},
		"l.10": {"dtype": "U8", "shape": [2, 3], "data_offsets": [0, 6]},
		"l.2": {"dtype": "F32", "shape": [], "data_offsets": [6, 10]},
		"x\u001b\u009b": {"dtype": "U8", "shape": [1], "data_offsets": [10, 11]}}`
	file := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header+"01234567890"...)
	if err := os.Mkdir("models", 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile("models/m.safetensors", file, 0o600); err != nil {
		t.Fatal(err)
	}
}

func invoke(t *testing.T, want exit.Status, line string) (stdout, stderr string) {
	t.Helper()
	var out, errs strings.Builder
	if got := run(append([]string{}, strings.Fields(line)...), &out, &errs); got != want {
		t.Errorf("%q exits with %d, want %d: %s", line, got, want, errs.String())
	}
	if strings.ContainsAny(out.String()+errs.String(), "\x1b\u009b") {
		t.Errorf("%q prints a control character", line)
	}
	return out.String(), errs.String()
}

func TestFailures(t *testing.T) {
	inScratch(t)
	for _, c := range []struct {
		line   string
		status exit.Status
		says   string
	}{
		{"", exit.Usage, "give a command"},
		{"mont", exit.Usage, "did you mean mount"},
		{"ls --\x1b", exit.Usage, "unknown flag"},
		{"ls m --dequantise", exit.Usage, "did you mean --dequantize?"},
		{"ls m --hf_names", exit.Usage, "did you mean --hf-names?"},
		{"ls m -lora=a", exit.Usage, "did you mean --lora?"},
		{"cat m w --col 1", exit.Usage, "did you mean --columns?"},
		{"ls m --verbose", exit.Usage, "unknown flag: --verbose\n"},
		{"cat models/m.safetensors", exit.Usage, "missing NAME"},
		{"ls owner/name-1.5B", exit.Source, "write hf://owner/name-1.5B\n"},
		{"ls models/m.safetensors --lora owner/adapter", exit.Source, "write hf://owner/adapter\n"},
		{"ls huggingface.co/owner/name/blob/main/m.gguf", exit.Source, "write hf://owner/name/m.gguf\n"},
		{"ls models/step-9", exit.Source, "directory\n"},
		{"ls absent/m.gguf", exit.Source, "directory\n"},
		{"mount a", exit.Usage, "missing DIR"},
		{"umount a b", exit.Usage, `unexpected argument "b"`},
		{"cache purge", exit.Usage, "purge"},
		{"mount --cache-size lots a b", exit.Usage, "512MiB"},
		{"mount -o ro,cache_size=lots a b", exit.Usage, "512MiB"},
		{"ls absent\x1b.zt", exit.Source, `absent\x1b.zt`},
		{"mount -f absent.zt new/m", exit.Source, "absent.zt"},
		{"mount -f models/m.safetensors models", exit.Mount, "hide the source"},
		{"mount -f -o cache_dir=new/cache models/m.safetensors new", exit.Mount, "hide the cache"},
		{"mount -f -o nonsense models/m.safetensors new/m", exit.Usage, "nonsense"},
		{"unmount models", exit.Mount, "not mounted"},
		{"mount -f models/m.safetensors models", exit.Mount, "without FUSE: cache, cat, convert, diff, ls, meta,"},
		{"stats models/ models/", exit.Usage, "stats takes one SOURCE"},
		{"stats models/ l.2 models/m.safetensors", exit.Usage, "stats takes one SOURCE"},
		{"stats models/ norm", exit.Failed, `no tensor matches "norm"`},
		{"status models", exit.Failed, "not mounted"},
		{"ls models/m.safetensors norm", exit.Failed, `no tensor matches "norm"`},
	} {
		command, _, _ := strings.Cut(c.line, " ")
		if !sys.CanMount && (command == "mount" || command == "unmount") {
			continue
		}
		stdout, stderr := invoke(t, c.status, c.line)
		if stdout != "" || !strings.Contains(stderr, c.says) || strings.Count(stderr, "\n") > 2 {
			t.Errorf("%q prints %q and %q, want an error with %q", c.line, stdout, stderr, c.says)
		}
	}
	if entries, _ := os.ReadDir("."); len(entries) != 1 {
		t.Errorf("failed mounts left %v", entries)
	}
}

func TestHelpHasExamplesIn80Columns(t *testing.T) {
	for _, command := range []string{"", "mount", "unmount", "status", "ls", "cache", "cache clear"} {
		help, _ := invoke(t, exit.OK, command+" --help")
		if !strings.Contains(help, "Examples:") {
			t.Errorf("%q has no examples", command)
		}
		for line := range strings.SplitSeq(help, "\n") {
			if len(line) > 80 {
				t.Errorf("too wide: %q", line)
			}
		}
	}
}

func TestVersion(t *testing.T) {
	version = "1.2.3"
	defer func() { version = "" }()
	if got, _ := invoke(t, exit.OK, "--version"); got != "tensorfs 1.2.3\n" {
		t.Errorf("got %q", got)
	}
}

func TestSizes(t *testing.T) {
	for text, want := range map[string]sizeFlag{
		"512MiB": 512 << 20, "8G": 8 << 30, "8GB": 8e9, "1.5k": 1536, "4096": 4096, "0": 1,
		"": 0, "G": 0, "-1G": 0, "1,5G": 0, "9EiB": 0, "8Q": 0,
	} {
		var got sizeFlag
		if err := got.Set(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q is %d, %v; want %d", text, got, err, want)
		}
	}
}

func TestLs(t *testing.T) {
	inScratch(t)
	table, _ := invoke(t, exit.OK, "ls models/m.safetensors")
	_, afterLayer2, _ := strings.Cut(table, "\nl.2 ")
	if !strings.Contains(afterLayer2, "\nl.10 ") || !strings.HasSuffix(table, "3 tensors, 8 parameters, 11 B\n") {
		t.Errorf("got\n%s", table)
	}

	type entry struct{ Name, Path string }
	var index struct{ Tensors []entry }
	text, _ := invoke(t, exit.OK, "ls --json --nest models/m.safetensors l.?")
	err := json.Unmarshal([]byte(text), &index)
	if err != nil ||
		!slices.Equal(index.Tensors, []entry{{"l.2", "l/2"}}) {
		t.Errorf("got %s, %v", text, err)
	}
	invoke(t, exit.OK, "ls --json models/m.safetensors")
}

func TestBinWithItsSidecar(t *testing.T) {
	inScratch(t)
	write := func(name, text string) {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write("w.bin", "\x80\x02\x03\x04") // starts as a pickle does
	write("w.json", `{"name": "a.w", "dtype": "uint8", "shape": [2, 2], "quantized": {"scheme": "gptq"}}`)
	write("other.bin", "a neighbour without a sidecar does not matter")
	for line, want := range map[string]string{
		"cat w.bin --text": "[[128   2]\n [  3   4]]\n", "cat w.bin a.w --columns 1": "\x02\x04",
		"stats w.bin --json": `"mean": 34.25`,
	} {
		got, notes := invoke(t, exit.OK, line)
		if !strings.Contains(got, want) ||
			!strings.Contains(notes, "codes or scales of gptq") {
			t.Errorf("%s prints %q and %q", line, got, notes)
		}
	}
	write("w.bin", "abc")
	if _, says := invoke(t, exit.Source, "stats w.bin"); !strings.Contains(says, "its sidecar says 4") {
		t.Errorf("got %q", says)
	}
}

func TestOnlyAClosedPipeIsQuiet(t *testing.T) {
	inScratch(t)
	reader, pipe, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer pipe.Close()
	reader.Close()
	for out, want := range map[io.Writer]exit.Status{pipe: exit.OK, reader: exit.Failed} {
		for _, flag := range []string{"--json=false", "--json"} {
			var stderr strings.Builder
			got := run([]string{"ls", flag, "models/m.safetensors"}, out, &stderr)
			if got != want || (stderr.Len() == 0) != (want == exit.OK) {
				t.Errorf("%s: status %d and %q, want %d", flag, got, stderr.String(), want)
			}
		}
	}
}

func TestCache(t *testing.T) {
	inScratch(t)
	for _, clearing := range []string{"clear", "--clear"} {
		c := cache.New("c", 0)
		file, err := c.Get("key", 1, func(w io.WriterAt) error {
			_, err := w.WriteAt([]byte{1}, 0)
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
		file.Close()
		c.Close()
		for _, step := range [][2]string{
			{"", ": 1 entry"}, {"--cache-size 200G", "limit: 200 GiB"}, {clearing, "removed 1 entry"},
			{"--json", `"entries": 0`}, {"--json", `"limit": 214748364800`},
		} {
			if got, _ := invoke(t, exit.OK, "cache --cache-dir c "+step[0]); !strings.Contains(got, step[1]) {
				t.Errorf("cache %s prints %q, want %q", step[0], got, step[1])
			}
		}
	}
}

func TestEveryCommandTakesACacheFolder(t *testing.T) {
	inScratch(t)
	fixture.Write(t, fixture.ZT(map[string]fixture.Blob{"w": {Data: []byte("abc"), Zstd: true}}), "m.zt")
	for _, line := range []string{"cat m.zt w", "stats m.zt", "diff m.zt m.zt", "convert m.zt out.safetensors"} {
		dir := t.TempDir()
		invoke(t, exit.OK, line+" --cache-dir "+dir)
		if got, _ := invoke(t, exit.OK, "cache --cache-dir "+dir); !strings.Contains(got, ": 1 entry") {
			t.Errorf("after %s: %s", line, got)
		}
	}
	for _, line := range []string{"ls m.zt", "ls --all models", "meta m.zt", "verify m.zt", "status"} {
		invoke(t, exit.OK, line+" --cache-dir "+t.TempDir())
	}
	if entries, _ := os.ReadDir(os.Getenv("XDG_CACHE_HOME")); len(entries) > 0 {
		t.Errorf("the default cache holds %v", entries)
	}
}

func TestLsAllGivesEachModelsNotes(t *testing.T) {
	inScratch(t)
	fixture.Write(t, fixture.Safetensors(map[string][]byte{}), "models", "empty.safetensors")
	for flag, want := range map[string]string{"": "\n  ^ note: ", "--json": `"notes": [`} {
		got, _ := invoke(t, exit.OK, "ls --all models "+flag)
		if strings.Count(got, want) != 1 || !strings.Contains(got, "holds no tensors") {
			t.Errorf("got %s", got)
		}
	}
}

func TestABrokenPipeThatIsNotStandardOutputIsAnError(t *testing.T) {
	for _, err := range []error{
		syscall.EPIPE,
		&net.OpError{Op: "write", Net: "tcp", Err: os.NewSyscallError("write", syscall.EPIPE)},
		&os.PathError{Op: "write", Path: "out.safetensors", Err: syscall.EPIPE},
	} {
		if isClosedPipe(err, os.Stdout) {
			t.Errorf("%v passes for a closed standard output", err)
		}
	}
}
