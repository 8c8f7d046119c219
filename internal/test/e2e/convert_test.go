package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/internal/sys"
	"tensorfs/internal/test/fixture"
)

func abc(t *testing.T) string {
	tensors := map[string][]byte{"l.a": []byte("aaa"), "l.b": []byte("bbb"), "c": []byte("ccc")}
	return writeModel(t, fixture.Safetensors(tensors))
}

func wantModel(t *testing.T, source string, want map[string]string) {
	t.Helper()
	m := mount(t, source)
	if got := m.index(); len(got) != len(want) {
		t.Errorf("got %v, want %v", got, want)
	}
	for name, data := range want {
		m.wantBytes(name+".bin", []byte(data))
	}
}

func wantFolder(t *testing.T, dir string, want ...string) {
	t.Helper()
	got, err := filepath.Glob(dir + "/*")
	check(t, err)
	if !slices.EqualFunc(got, want, func(path, name string) bool { return filepath.Base(path) == name }) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestConvertAnEditedCopy(t *testing.T) {
	for flag, prefix := range map[string]string{"--nest=false": "/l.", "--nest": "/l/"} {
		dir := t.TempDir()
		stem := dir + "/copy" + prefix
		succeed(t, "cp", "-r", "--no-preserve=mode", mount(t, abc(t), flag).root, dir+"/copy")
		succeed(t, "rm", stem+"b.bin", stem+"b.json")
		fixture.Write(t, []byte("nn"), stem+"new.bin")
		fixture.Write(t, []byte(`{"dtype": "float16", "shape": [1]}`), stem+"new.json")
		fixture.Write(t, []byte("12345"), stem+"a.bin")
		wantFailure(t, run(t, binary, "convert", dir+"/copy", dir+"/o.zt"), 3, "a.bin", "5 bytes", "says 3")
		fixture.Write(t, []byte("AAA"), stem+"a.bin")
		for _, out := range []string{"/o.zt", "/o.safetensors"} {
			succeed(t, binary, "convert", dir+"/copy", dir+out)
			wantModel(t, dir+out, map[string]string{"l.a": "AAA", "l.new": "nn", "c": "ccc"})
		}
	}
}

func TestConvertWithAnOverlayAndGlobs(t *testing.T) {
	source, overlay, dir := abc(t), t.TempDir(), t.TempDir()
	fixture.Write(t, []byte("12345"), overlay, "l.a.bin")
	wantFailure(t, run(t, binary, "convert", "--overlay", overlay, source, dir+"/o.zt"), 3,
		"l.a.bin", "5 bytes", "says 3")
	wantFolder(t, dir)
	fixture.Write(t, []byte("AAA"), overlay, "l.a.bin")
	succeed(t, binary, "convert", "--overlay", overlay, source, dir+"/o.zt", "l.*")
	wantModel(t, dir+"/o.zt", map[string]string{"l.a": "AAA", "l.b": "bbb"})
}

func TestConvertToShards(t *testing.T) {
	dir := t.TempDir()
	succeed(t, binary, "convert", "--max-shard-size", "6", abc(t), dir+"/m.safetensors")
	wantFolder(t, dir, "m-00001-of-00002.safetensors", "m-00002-of-00002.safetensors", "m.safetensors.index.json")
	wantModel(t, dir, map[string]string{"l.a": "aaa", "l.b": "bbb", "c": "ccc"})
}

func TestConvertOverwritesOnlyWithForceAndNeverTheSource(t *testing.T) {
	dir := t.TempDir()
	out := fixture.Write(t, []byte("old"), dir, "o.zt")
	wantFailure(t, run(t, binary, "convert", abc(t), out), 2, "--force")
	mounted{t, dir}.wantBytes("o.zt", []byte("old"))
	succeed(t, binary, "convert", "--force", abc(t), out)
	check(t, os.Symlink(out, dir+"/soft.zt"))
	check(t, os.Link(out, dir+"/hard.zt"))
	for _, name := range []string{"/o.zt", "/soft.zt", "/hard.zt"} {
		wantFailure(t, run(t, binary, "convert", "--force", out, dir+name, "c"), 2, "source")
	}
	wantModel(t, out, map[string]string{"l.a": "aaa", "l.b": "bbb", "c": "ccc"})
}

// hugeTree returns a tree whose one tensor is slow to convert, but is a sparse file that takes no disk space.
func hugeTree(t *testing.T) string {
	dir := t.TempDir()
	fixture.Write(t, []byte(`{"dtype": "uint8", "shape": [4294967296]}`), dir, "w.json")
	check(t, os.Truncate(fixture.Write(t, nil, dir, "w.bin"), 1<<32))
	return dir
}

func TestConvertLeavesNothingOnAFullDisk(t *testing.T) {
	dir := t.TempDir()
	need(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=1m") == nil, "the right to mount a tmpfs")
	t.Cleanup(func() { check(t, unix.Unmount(dir, 0)) })
	for _, out := range []string{"/o.zt", "/new/o.safetensors"} {
		wantFailure(t, run(t, binary, "convert", hugeTree(t), dir+out), 1, out, "no space",
			"needs 4.0 GiB", "1.0 MiB are free")
		wantFolder(t, dir)
	}
	zeros := writeModel(t, fixture.Safetensors(map[string][]byte{"w": make([]byte, 2<<20)}))
	noise := writeModel(t, fixture.Safetensors(map[string][]byte{"w": fixture.Random(1, 2<<20)}))
	wantFailure(t, run(t, binary, "convert", "--zstd", noise, dir+"/o.zt"), 1, "o.zt", "no space")
	wantFolder(t, dir)
	succeed(t, binary, "convert", "--zstd", zeros, dir+"/o.zt")
}

func hasUnnamedFiles(dir string) bool {
	file, err := sys.CreateUnnamed(dir, 0o600)
	if err != nil {
		return false
	}
	file.Close()
	return true
}

func TestConvertLeavesNothingWhenInterruptedOrKilled(t *testing.T) {
	for out, signal := range map[string]os.Signal{
		"/o.zt": os.Interrupt, "/o.safetensors": os.Interrupt, "/killed.zt": os.Kill,
	} {
		dir := t.TempDir()
		command := exec.CommandContext(t.Context(), binary, "convert", hugeTree(t), dir+out)
		check(t, command.Start())
		isDraft := func(descriptor string) bool {
			path, _ := os.Readlink(descriptor)
			return filepath.Dir(path) == dir
		}
		for start := time.Now(); ; time.Sleep(time.Millisecond) {
			open, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", command.Process.Pid))
			if slices.ContainsFunc(open, isDraft) {
				break
			}
			if time.Since(start) > time.Minute {
				t.Fatal("no draft appeared")
			}
		}
		check(t, command.Process.Signal(signal))
		if command.Wait() == nil {
			t.Error("an interrupted conversion succeeded")
		}
		if signal == os.Kill && !hasUnnamedFiles(dir) { // its hidden files go with the next conversion
			succeed(t, binary, "convert", writeModel(t, rawAndZstd(weights)), dir+out)
			check(t, os.Remove(dir+out))
		}
		wantFolder(t, dir)
	}
}

func TestConvertMakesTheFolderAndMoreShardsThanItMayOpen(t *testing.T) {
	tensors, out := map[string][]byte{}, t.TempDir()+"/new/folder"
	for i := range 40 {
		tensors[fmt.Sprint("w", i)] = []byte{byte(i)}
	}
	source := writeModel(t, fixture.Safetensors(tensors))
	for range 2 {
		succeed(t, "prlimit", "--nofile=32",
			binary, "convert", "--force", "--max-shard-size", "1", source, out+"/m.safetensors")
		succeed(t, binary, "diff", source, out)
		if files, _ := os.ReadDir(out); len(files) != len(tensors)+1 {
			t.Errorf("the folder holds %v", files)
		}
	}
}

func TestConvertMovedFiles(t *testing.T) {
	for flag, prefix := range map[string]string{"--nest=false": "/l.", "--nest": "/l/"} {
		dir := t.TempDir()
		succeed(t, "cp", "-r", mount(t, abc(t), flag).root, dir+"/copy")
		for _, extension := range []string{".bin", ".json"} {
			succeed(t, "mv", dir+"/copy"+prefix+"a"+extension, dir+"/copy"+prefix+"z"+extension)
			succeed(t, "cp", dir+"/copy/c"+extension, dir+"/copy"+prefix+"a"+extension)
		}
		succeed(t, binary, "convert", dir+"/copy", dir+"/o.zt")
		wantModel(t, dir+"/o.zt", map[string]string{"l.z": "aaa", "l.a": "ccc", "l.b": "bbb", "c": "ccc"})
	}
}

func TestConvertReportsWhatTheTargetCannotHold(t *testing.T) {
	dir := t.TempDir()
	fixture.Write(t, []byte(`{"step": 1}`), dir, "__metadata__.json")
	fixture.Write(t, []byte(`{"dtype": "uint8", "shape": [1], "attributes": {"unit": "m"}}`), dir, "w.json")
	fixture.Write(t, []byte("1"), dir, "w.bin")
	wantFailure(t, run(t, binary, "convert", dir, dir+"/o.safetensors"), 0, `"w": attributes left out`,
		`"step": metadata written as JSON`)
}

func TestForceRemovesOldShards(t *testing.T) {
	dir := t.TempDir()
	succeed(t, binary, "convert", "--max-shard-size", "600", example, dir+"/m.safetensors")
	succeed(t, binary, "convert", "--force", example, dir+"/m.safetensors")
	if listed := succeed(t, "ls", "-A", dir); listed != "m.safetensors\n" {
		t.Errorf("the folder holds %q", listed)
	}
}

func TestQuantisedTensorsKeepTheirValuesThroughZT(t *testing.T) {
	source, out := fixture.Path("torch/quantized.pt"), t.TempDir()+"/m.zt"
	succeed(t, binary, "convert", source, out)
	before, after := mount(t, source), mount(t, out)
	for _, entry := range before.index() {
		path := ".tensorfs/float32/" + entry.Path + ".bin"
		after.wantBytes(path, before.read(path))
	}
}
