package e2e

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/internal/test/fixture"
)

func TestDamagedCacheEntriesAreMadeAgain(t *testing.T) {
	data := fixture.Random(1, 3<<20)
	stored := rawAndZstd(data)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/model.zt" {
			http.NotFound(w, r)
			return
		}
		http.ServeContent(w, r, "", time.Unix(1, 0), bytes.NewReader(stored))
	}))
	defer server.Close()
	for source, name := range map[string]string{writeModel(t, stored): "zstd", server.URL + "/model.zt": "raw"} {
		cache := t.TempDir()
		succeed(t, binary, "cat", "--cache-dir", cache, source, name)
		entries := cacheFiles(t, cache, "[0-9a-f]*")
		for _, path := range entries {
			entry, err := os.ReadFile(path)
			check(t, err)
			entry[len(entry)/2] ^= 1
			check(t, os.WriteFile(path, entry, 0o600))
		}
		if got := succeed(t, binary, "cat", "--cache-dir", cache, source, name); got != string(data) || entries == nil {
			t.Errorf("%s: wrong bytes after %d entries were damaged", source, len(entries))
		}
	}
}

func TestAnOverwriteThatKeepsSizeAndTimeStopsReads(t *testing.T) {
	write := func(seed byte) string {
		path := writeModel(t, fixture.ZT(map[string]fixture.Blob{"w": {Data: fixture.Random(seed, 1<<20)}}))
		check(t, os.Chtimes(path, time.Unix(1, 0), time.Unix(1, 0)))
		return path
	}
	source, other := write(1), write(2)
	m := mount(t, source)
	check(t, errors.Join(os.Chmod(source, 0o640), os.Link(source, source+".link")))
	m.wantBytes("w.bin", fixture.Random(1, 1<<20))
	succeed(t, "cp", "-p", other, source)
	check(t, os.Chmod(source, 0o444))
	m.wantRefused("w.bin", unix.EIO, "rewritten")
}

func temporaryCaches(t *testing.T, temporary string) []string {
	found, err := filepath.Glob(temporary + "/tensorfs-cache-*")
	check(t, err)
	return found
}

func TestATemporaryCacheGoesWithItsCommand(t *testing.T) {
	data := fixture.Random(1, 3<<20)
	source := writeModel(t, rawAndZstd(data))
	temporary := withoutHome(t)
	// stopCat signals a cat that waits for its reader.
	stopCat := func(stop syscall.Signal) {
		cat := exec.Command(binary, "cat", source, "zstd")
		out, err := cat.StdoutPipe()
		check(t, errors.Join(err, cat.Start()))
		_, err = io.ReadFull(out, make([]byte, 1))
		check(t, err)
		if found := temporaryCaches(t, temporary); len(found) != 1 {
			t.Errorf("a running cat has the caches %q", found)
		}
		check(t, cat.Process.Signal(stop))
		_, _ = cat.Process.Wait()
		out.Close()
	}
	stopCat(syscall.SIGTERM)
	if left := temporaryCaches(t, temporary); left != nil {
		t.Errorf("SIGTERM left %q", left)
	}
	stopCat(syscall.SIGKILL)
	if succeed(t, binary, "cat", source, "zstd") != string(data) {
		t.Error("wrong bytes")
	}
	if left := temporaryCaches(t, temporary); left != nil {
		t.Errorf("the command after a killed one left %q", left)
	}
}

func TestATemporaryCacheGoesWithItsMount(t *testing.T) {
	source := writeModel(t, rawAndZstd(weights))
	temporary := withoutHome(t)
	m := mounted{t, mountpoint(t)}
	succeed(t, binary, "mount", source, m.root)
	m.wantBytes("zstd.bin", weights)
	if found := temporaryCaches(t, temporary); len(found) != 1 || m.status().Cache.Dir != found[0] {
		t.Errorf("the status names %s, and there are %q", m.status().Cache.Dir, found)
	}
	succeed(t, binary, "unmount", m.root)
	await(t, func() bool { return temporaryCaches(t, temporary) == nil })
}
