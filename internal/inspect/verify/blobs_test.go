package verify_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"tensorfs/internal/inspect/verify"
	"tensorfs/internal/test/fixture"
)

func link(t *testing.T, target string, elements ...string) string {
	at := filepath.Join(elements...)
	if err := os.MkdirAll(filepath.Dir(at), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink(target, at); err != nil {
		t.Fatal(err)
	}
	return at
}

func wantReport(t *testing.T, source string, checked, unchecked int, failed ...string) {
	t.Helper()
	m := open(t, source)
	report := verify.Run(t.Context(), m.Header(), m.Store(), nil, m.Files()...)
	var names []string
	for _, failure := range report.Failed {
		names = append(names, failure.Name)
	}
	if report.OK != (len(failed) == 0) || report.Checked != checked || len(report.Unchecked) != unchecked ||
		strings.Join(names, " ") != strings.Join(failed, " ") {
		t.Errorf("%s: got %+v, want %d checked, %d unchecked and the failures %q",
			source, report, checked, unchecked, failed)
	}
}

func TestABlobIsCheckedAgainstItsName(t *testing.T) {
	sound := fixture.Safetensors(map[string][]byte{"w": []byte("sound")})
	sum := fixture.SHA256(sound)
	for _, data := range [][]byte{sound, bytes.Replace(sound, []byte("sound"), []byte("wound"), 1)} {
		want := func(source, name string, certain bool) {
			t.Helper()
			switch {
			case bytes.Equal(data, sound):
				wantReport(t, source, 1, 0)
			case certain:
				wantReport(t, source, 0, 0, name, "w")
			default:
				wantReport(t, source, 0, 1)
			}
		}
		repository := t.TempDir()
		fixture.Write(t, []byte("abc"), repository, "refs/main")
		snapshot := link(t, "../../blobs/"+sum, repository, "snapshots/abc/model.safetensors")
		blob := fixture.Write(t, data, repository, "blobs", sum)
		want(blob, sum, true)
		want(snapshot, "model.safetensors", true)
		want(repository, "model.safetensors", true)
		want(link(t, filepath.Dir(snapshot), t.TempDir(), "linked"), "model.safetensors", true)
		want(link(t, snapshot, t.TempDir(), "mine"), "mine", true)
		t.Chdir(filepath.Dir(blob))
		want(sum, sum, true)

		// The cache's shared store names a file by its Xet hash.
		xet := fixture.Write(t, data, t.TempDir(), "blobs/ab", strings.Repeat("ab", 32))
		want(link(t, link(t, xet, t.TempDir(), "blobs", sum), t.TempDir(), "shared"), "shared", true)
		wantReport(t, xet, 0, 1)

		want(fixture.Write(t, data, t.TempDir(), "sha256-"+sum), "sha256-"+sum, true)
		want(fixture.Write(t, data, t.TempDir(), sum), sum, false)
	}
}

func TestEachFileOfAShardedModelIsChecked(t *testing.T) {
	const (
		index   = `{"weight_map":{"a":"1","b":"2"}}`
		gitName = "0c51bcf4a267b3bfba6bbba39c9e10925bc43bd7" // from git hash-object
	)
	dir := t.TempDir()
	store := func(name, sum string, data []byte) string {
		link(t, "../blobs/"+sum, dir, "snapshot", name)
		return fixture.Write(t, data, dir, "blobs", sum)
	}
	a, b := fixture.Safetensors(map[string][]byte{"a": {1}}), fixture.Safetensors(map[string][]byte{"b": {2}})
	indexBlob := store("model.safetensors.index.json", gitName, []byte(index))
	store("1", fixture.SHA256(a), a)
	second := store("2", fixture.SHA256(b), b)
	wantReport(t, dir+"/snapshot", 2, 0)

	b[len(b)-1]++
	fixture.Write(t, b, second)
	fixture.Write(t, []byte(index+" "), indexBlob)
	wantReport(t, dir+"/snapshot", 1, 0, "model.safetensors.index.json", "2", "b")
}
