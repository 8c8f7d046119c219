package e2e

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/internal/names"
	"tensorfs/internal/test/fixture"
)

func modelOf(text string) []byte { return fixture.Safetensors(map[string][]byte{"w": []byte(text)}) }

// writeFinished writes files with an old mtime, so that they are not taken to be still being written.
func writeFinished(t *testing.T, dir string, files map[string][]byte) string {
	for name, data := range files {
		check(t, os.Chtimes(fixture.Write(t, data, dir, name), time.Time{}, time.Unix(1e9, 0)))
	}
	return dir
}

// listAll returns "path=format" for each model, or "path=error".
func listAll(t *testing.T, folder string) (rows []string) {
	var listed struct {
		Models []struct{ Path, Format string }
	}
	check(t, json.Unmarshal([]byte(succeed(t, binary, "ls", "--all", "--json", folder)), &listed))
	for _, m := range listed.Models {
		rows = append(rows, m.Path+"="+cmp.Or(m.Format, "error"))
	}
	return rows
}

func TestEveryModelOfAFolderHasItsPath(t *testing.T) {
	sum := strings.Repeat("a", 64)
	manifest := []byte(`{"layers": [{"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:` +
		sum + `"}]}`)
	folder := writeFinished(t, t.TempDir(), map[string][]byte{
		"run/checkpoint-2/model.safetensors":          modelOf("2"),
		"run/checkpoint-2/optimizer.pt":               nil,
		"run/checkpoint-10/adapter_model.safetensors": modelOf("10"),
		"run/model.safetensors":                       modelOf("final"),
		"run/tmp-checkpoint-11/model.safetensors":     modelOf("11"),
		"run/logs/secret.txt":                         nil,

		"half/model-00001-of-00002.safetensors": modelOf("half"),

		"exports/a.safetensors":                modelOf("a"),
		"exports/cut.safetensors":              modelOf("cut")[:20],
		"exports/b-00001-of-00002.safetensors": modelOf("b"),
		"exports/tokens.bin":                   []byte("no model at all"),

		"hub/models--o--n/refs/main":                       []byte("bb"),
		"hub/models--o--n/snapshots/bb/model.safetensors":  modelOf("main"),
		"hub/models--o--n/snapshots/aa/model.safetensors":  modelOf("old"),
		"hub/models--one/snapshots/cc/q4.safetensors":      modelOf("one"),
		"hub/models--one/refs/main":                        []byte("dd"),
		"hub/models--one/snapshots/dd/config.json":         nil,
		"hub/models--o--words/snapshots/cc/tokenizer.json": nil,
		"hub/datasets--o--d/snapshots/cc/x.npy":            nil,

		"ollama/blobs/sha256-" + sum:                           modelOf("blob"),
		"ollama/manifests/registry.ollama.ai/library/llama/1b": manifest,
		"ollama/manifests/registry.ollama.ai/me/own/latest":    manifest,
		"ollama/manifests/hf.co/o/n/Q4":                        []byte("{"),
	})
	m := mounted{t, folder + "/run/mnt"}
	check(t, errors.Join(os.Symlink("..", folder+"/run/up"), os.Symlink("loop", folder+"/loop"),
		os.Symlink("run/mnt/run", folder+"/own")))
	good := map[string]string{
		"exports/a.safetensors": "a",
		"hub/o/n":               "main",
		"hub/one":               "one",
		"ollama/llama/1b":       "blob",
		"ollama/me/own/latest":  "blob",
		"run/checkpoint-2":      "2",
		"run/checkpoint-10":     "10",
		"run/model.safetensors": "final",
	}
	want := []string{"exports/cut.safetensors=error", "half=error", "ollama/hf.co/o/n/Q4=error"}
	for path := range good {
		want = append(want, path+"=safetensors")
	}
	slices.SortFunc(want, names.Compare)
	if !slices.Equal(listAll(t, folder), want) {
		t.Errorf("got %q\nwant %q", listAll(t, folder), want)
	}
	wantFailure(t, run(t, binary, "ls", folder+"/hub"), 3, "--all")
	wantFailure(t, run(t, binary, "ls", folder), 3, "--all")
	t.Setenv("OLLAMA_MODELS", folder+"/ollama")
	wantModel(t, "ollama://Llama:1b", map[string]string{"w": "blob"})
	wantFailure(t, run(t, binary, "ls", "ollama://llama"), 3, "llama:1b", "me/own:latest")

	needFUSE(t)
	succeed(t, binary, "mount", "--all", folder, m.root, "--rename", "w=v")
	defer succeed(t, binary, "unmount", m.root)
	wantFolder(t, m.root, "exports", "half", "hub", "ollama", "run")
	wantFolder(t, m.path("run"), "checkpoint-10", "checkpoint-2", "model.safetensors")
	for path, text := range good {
		m.wantBytes(path+"/v.bin", []byte(text))
		if !bytes.HasSuffix(m.read(path+"/.tensorfs/safetensors/model.safetensors"), []byte(text)) {
			t.Errorf("%s has a wrong view", path)
		}
	}
	m.wantRefused("half/v.bin", unix.EIO, "00002-of-00002")
	if run(t, "bash", "-c", "cd "+m.path("half")).status == 0 ||
		!errors.Is(os.WriteFile(m.path("hub/one/v.bin"), nil, 0o644), unix.EROFS) {
		t.Error("a broken model can be entered, or the mount written")
	}
}

func (m mounted) descriptors() (targets []string) {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", m.status().PID))
	for _, path := range paths {
		target, _ := os.Readlink(path)
		targets = append(targets, target)
	}
	return targets
}

func TestAMountOfAllFollowsItsFolder(t *testing.T) {
	fixture.Large(t)
	folder := t.TempDir()
	m := mount(t, folder, "--all")
	reads := func(text string) func() bool {
		return func() bool { data, _ := os.ReadFile(m.path("step-1/w.bin")); return string(data) == text }
	}
	wantFolder(t, m.root)

	// This writer writes the header and sets the file's length before it writes the data.
	whole := modelOf("first")
	path := fixture.Write(t, whole[:len(whole)-5], folder, "step-1/model.safetensors")
	writer, err := os.OpenFile(path, os.O_WRONLY, 0)
	check(t, errors.Join(err, writer.Truncate(int64(len(whole)))))
	await(t, func() bool { _, err := os.Stat(m.path("step-1")); return err == nil })
	m.wantRefused("step-1/w.bin", unix.EIO, "still being written")
	_, err = writer.Write(whole)
	check(t, errors.Join(err, writer.Close()))
	await(t, reads("first"))

	fixture.Write(t, []byte("{}"), folder, "step-1/config.json")
	await(t, func() bool { _, err := os.Stat(m.path("step-1/.tensorfs/safetensors/config.json")); return err == nil })
	reader := m.open("step-1/w.bin")
	check(t, os.Rename(fixture.Write(t, modelOf("other"), folder, "step-1/new"), folder+"/step-1/model.safetensors"))
	await(t, reads("other"))

	check(t, os.RemoveAll(folder+"/step-1"))
	await(t, func() bool { _, err := os.Stat(m.path("step-1")); return err != nil })
	if data, err := io.ReadAll(reader); string(data) != "first" {
		t.Errorf("a reader from before got %q, %v", data, err)
	}
	reader.Close()
	await(t, func() bool {
		return !slices.ContainsFunc(m.descriptors(), func(target string) bool {
			return strings.HasPrefix(target, folder)
		})
	})
}

func TestManyModelsAreClosedAndOpenedAgain(t *testing.T) {
	const count = 200
	files := map[string][]byte{}
	for i := range count {
		files[fmt.Sprintf("step-%d/model.safetensors", i)] = modelOf(fmt.Sprint(i))
	}
	folder := writeFinished(t, t.TempDir(), files)
	m := mount(t, folder, "--all")
	succeed(t, "ls", "-l", m.root)
	if slices.ContainsFunc(m.descriptors(), func(target string) bool { return strings.HasPrefix(target, folder) }) {
		t.Error("listing opened a model")
	}
	// O_PATH keeps a node's id in the kernel, and nothing open in the server.
	early, err := unix.Open(m.path("step-0/w.bin"), unix.O_PATH|unix.O_CLOEXEC, 0)
	check(t, err)
	defer unix.Close(early)
	var readers sync.WaitGroup
	for reader := range 4 {
		readers.Go(func() {
			for i := range count {
				i = (i + 50*reader) % count
				if data, err := os.ReadFile(m.path(fmt.Sprintf("step-%d/w.bin", i))); string(data) != fmt.Sprint(i) {
					t.Errorf("step %d: got %q, %v", i, data, err)
				}
			}
		})
	}
	readers.Wait()
	data, err := os.ReadFile(fmt.Sprint("/proc/self/fd/", early))
	if string(data) != "0" || len(m.descriptors()) > count/2 {
		t.Errorf("got %q, %v, with %d descriptors", data, err, len(m.descriptors()))
	}
}

func TestAllKeepsTheRelativePathsOfFlags(t *testing.T) {
	t.Chdir(writeFinished(t, t.TempDir(), map[string][]byte{
		"run/a.safetensors": modelOf("a"), "edits/w.bin": []byte("b"), "text": []byte("fixed"),
	}))
	m := mount(t, "run", "--all", "--overlay", "edits", "--set", "key=@text")
	m.wantBytes("a.safetensors/w.bin", []byte("b"))
	if metadata := m.read("a.safetensors/__metadata__.json"); !bytes.Contains(metadata, []byte("fixed")) {
		t.Errorf("the metadata is %s", metadata)
	}
	wantFailure(t, run(t, binary, "mount", "--all", "run", mountpoint(t), "--lora", "missing"), 3, "--lora", "missing")
}
