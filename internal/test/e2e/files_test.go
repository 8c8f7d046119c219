package e2e

import (
	"bytes"
	bin "encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tensorfs/internal/test/fixture"
)

func safetensorsWith(header, data string) []byte {
	return append(bin.LittleEndian.AppendUint64(nil, uint64(len(header))), header+data...)
}

func TestSafetensorsAsPeopleWriteThem(t *testing.T) {
	const good = `"w":{"dtype":"U8","shape":[3],"data_offsets":[0,3]}`
	files := map[string][]byte{
		"spare bytes":      safetensorsWith("{"+good+"}", "abc and more"),
		"null metadata":    safetensorsWith(`{"__metadata__":null,`+good+"}", "abc"),
		"numeric metadata": safetensorsWith(`{"__metadata__":{"step":18446744073709551615},`+good+"}", "abc"),
		"nested metadata":  safetensorsWith(`{"__metadata__":{"a":{"b":[1,null]}},`+good+"}", "abc"),
		"unknown dtype":    safetensorsWith(`{"x":{"dtype":"F3","shape":[5],"data_offsets":[3,5]},`+good+"}", "abcde"),
		"leading space":    safetensorsWith("\n  {\n"+good+"\n}", "abc"),
	}
	// The first bytes of these header lengths look like other formats: JSON, a pickle, ONNX, gzip, a zip.
	for _, length := range []int{57, '{', '{' | '"'<<8, 0x0280, 0x0708, 0x088b1f, 0x4b50} {
		files[fmt.Sprint("length ", length)] = safetensorsWith(fmt.Sprintf("%-*s", length, "{"+good+"}"), "abc")
	}
	for name, file := range files {
		t.Run(name, func(t *testing.T) { mount(t, writeModel(t, file)).wantBytes("w.bin", []byte("abc")) })
	}
}

func TestTheExtensionDoesNotMatter(t *testing.T) {
	fixture.Large(t)
	for _, c := range fixture.Cases(t) {
		data, err := os.ReadFile(c.Source)
		if err != nil ||
			run(t, binary, "ls", fixture.Write(t, data, t.TempDir(), filepath.Base(c.Source))).status != 0 {
			continue // it has several files
		}
		format, _, _ := strings.Cut(succeed(t, binary, "ls", c.Source), "\n")
		for _, name := range []string{"model", "model.safetensors", "model.zt"} {
			got := succeed(t, binary, "ls", fixture.Write(t, data, t.TempDir(), name))
			if !strings.HasPrefix(got, format) {
				t.Errorf("%s as %s:\n%s", c.Name, name, got)
			}
		}
	}
}

func TestReadsAcrossTheTwoAndFourGiBMarks(t *testing.T) {
	const size = 4<<30 + 8<<20
	header := safetensorsWith(fmt.Sprintf(`{"big":{"dtype":"U8","shape":[%d],"data_offsets":[0,%[1]d]},
		"last":{"dtype":"U8","shape":[4],"data_offsets":[%[1]d,%d]}}`, size, size+4), "")
	source := writeModel(t, header)
	file, err := os.OpenFile(source, os.O_WRONLY, 0)
	check(t, err)
	marks := map[int64][]byte{2<<30 - 1<<20: fixture.Random(1, 2<<20), 4<<30 - 1<<20: fixture.Random(2, 2<<20)}
	for offset, data := range marks {
		_, err = file.WriteAt(data, int64(len(header))+offset)
		check(t, err)
	}
	_, err = file.WriteAt([]byte("tail"), int64(len(header))+size)
	check(t, errors.Join(err, file.Close()))

	for _, flag := range []string{"--no-mmap=false", "--no-mmap"} {
		m := mount(t, source, flag)
		m.wantBytes("last.bin", []byte("tail"))
		for offset, want := range marks {
			got := make([]byte, len(want)-1)
			if _, err := m.open("big.bin").ReadAt(got, offset+1); err != nil || !bytes.Equal(got, want[1:]) {
				t.Errorf("at %d: wrong bytes, or %v", offset, err)
			}
		}
	}
}

func TestModelFoldersOfSymlinks(t *testing.T) {
	for _, c := range fixture.Cases(t) {
		entries, err := os.ReadDir(c.Source)
		if err != nil { // a single file
			continue
		}
		t.Run(c.Name, func(t *testing.T) {
			repository := t.TempDir()
			snapshot := filepath.Join(repository, "snapshots", "abc123")
			check(t, errors.Join(os.MkdirAll(snapshot, 0o755), os.Mkdir(repository+"/blobs", 0o755)))
			for i, entry := range entries {
				succeed(t, "cp", "-r", filepath.Join(c.Source, entry.Name()), fmt.Sprint(repository, "/blobs/", i))
				check(t, os.Symlink(fmt.Sprint("../../blobs/", i), filepath.Join(snapshot, entry.Name())))
			}
			checkCase(mount(t, snapshot), c)
		})
	}
}

func TestMountSaysWhichFormatItPicked(t *testing.T) {
	dir := t.TempDir()
	fixture.Write(t, fixture.Safetensors(map[string][]byte{"w": []byte("abc")}), dir, "model.safetensors")
	fixture.Write(t, rawAndZstd(nil), dir, "model.zt")
	m := mounted{t, mountpoint(t)}
	wantFailure(t, run(t, binary, "mount", dir, m.root), 0, "using "+dir+"/model.safetensors")
	m.wantBytes("w.bin", []byte("abc"))
}

func TestWhatIsNoModelIsNamed(t *testing.T) {
	whole := fixture.Safetensors(map[string][]byte{"w": weights})
	packed := func(command string) []byte { return []byte(succeed(t, "sh", "-c", command+` "$0"`, example)) }
	for _, c := range []struct {
		data  []byte
		words []string
	}{
		{[]byte("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"),
			[]string{"Git LFS", "git lfs pull"}},
		{[]byte("\n<!DOCTYPE html>\n<html lang=en>"), []string{"HTML", "download"}},
		{nil, []string{"empty", "download"}},
		{whole[:100_000], []string{"100000", fmt.Sprint(len(whole)), "download"}},
		{slices.Repeat([]byte{0}, 10_000), []string{"zeros", "download"}},
		{packed("gzip -c"), []string{"gzip", "unpack"}},
		{packed("tar -cf -"), []string{"tar archive", "unpack"}},
		{fixture.Seekable(whole, 1<<20), []string{"zstd", "unpack"}},
	} {
		source := fixture.Write(t, c.data, t.TempDir(), "model.safetensors")
		dir := mountpoint(t)
		wantFailure(t, run(t, binary, "mount", source, dir), 3, append(c.words, source)...)
		wantGone(t, dir)
	}
}

func TestAPickleThatNamesOsSystemRunsNothing(t *testing.T) {
	// Replace the fixture's command with one of the same length, whose effect would show in this test's own folder.
	const command = "touch /tmp/tensorfs-pickle-ran"
	data, err := os.ReadFile(fixture.Path("torch/system.pt"))
	check(t, err)
	if !bytes.Contains(data, []byte("system\n")) || !bytes.Contains(data, []byte(command)) {
		t.Fatal("the fixture names no command")
	}
	dir := t.TempDir()
	t.Setenv("D", dir)
	replacement := fmt.Appendf(nil, "%-*s", len(command), "touch $D/ran")
	m := mount(t, writeModel(t, bytes.ReplaceAll(data, []byte(command), replacement)))
	succeed(t, "cp", "-r", m.root, t.TempDir())
	if ran, _ := os.ReadDir(dir); len(ran) > 0 || len(m.index()) == 0 {
		t.Errorf("it made %v, and serves %v", ran, m.index())
	}
}
