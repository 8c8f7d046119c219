package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/internal/test/fixture"
)

// site serves a folder on loopback, and counts the bytes of the bodies that it sends.
type site struct {
	url  string
	sent atomic.Int64
}

type countingWriter struct {
	http.ResponseWriter
	sent *atomic.Int64
}

func (w countingWriter) Write(p []byte) (int, error) {
	w.sent.Add(int64(len(p)))
	return w.ResponseWriter.Write(p)
}

func serve(t *testing.T, dir string, before ...func(*http.Request)) *site {
	s := &site{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for _, hook := range before {
			hook(r)
		}
		path := filepath.Join(dir, filepath.Clean(r.URL.Path))
		info, err := os.Stat(path)
		if err != nil {
			w.WriteHeader(http.StatusNotFound)
			return
		}
		w.Header().Set("ETag", fmt.Sprintf(`"%d"`, info.ModTime().UnixNano()))
		http.ServeFile(countingWriter{w, &s.sent}, r, path)
	}))
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

var mainFile = regexp.MustCompile(`(\.onnx|\.index\.json|\.weights\.json|\.gguf|/\.metadata)$`)

func TestKnownAnswersOverHTTP(t *testing.T) {
	fixture.Large(t)
	s := serve(t, fixture.Path(""))
	for _, c := range fixture.Cases(t) {
		// A web server's folders cannot be listed.
		if info, err := os.Stat(c.Source); err == nil && info.IsDir() {
			mains, _ := filepath.Glob(c.Source + "/*")
			i := slices.IndexFunc(mains, mainFile.MatchString)
			if i < 0 {
				continue
			}
			c.Source = mains[i]
		}
		c.Source = s.url + strings.TrimPrefix(c.Source, fixture.Path(""))
		t.Run(c.Name, func(t *testing.T) { checkCase(mount(t, c.Source), c) })
	}
}

func vectors(count, size int) map[string][]byte {
	all := map[string][]byte{}
	for i := range count {
		all[fmt.Sprintf("w%02d", i)] = fixture.Random(byte(i), size)
	}
	return all
}

func TestOnlyWhatIsReadIsFetchedAndOnlyOnce(t *testing.T) {
	tensors, dir, cache := vectors(4, 8<<20), t.TempDir(), t.TempDir()
	fixture.Write(t, fixture.Safetensors(tensors), dir, "model.safetensors")
	fixture.Write(t, []byte("{}"), dir, "config.json")
	s := serve(t, dir)
	m := mount(t, s.url+"/", "--cache-dir", cache)
	if sent := s.sent.Load(); sent > 64<<10 {
		t.Errorf("mounting fetched %d bytes", sent)
	}
	m.wantBytes("w01.bin", tensors["w01"])
	m.wantBytes(".tensorfs/safetensors/config.json", []byte("{}"))
	sent := s.sent.Load()
	if counted := m.status().Network; sent > 8<<20+64<<10 || counted.BytesFetched != sent || counted.Requests == 0 {
		t.Errorf("one tensor took %d bytes, counted as %+v", sent, counted)
	}
	mount(t, s.url+"/model.safetensors", "--cache-dir", cache).wantBytes("w01.bin", tensors["w01"])
	if again := s.sent.Load() - sent; again != 0 {
		t.Errorf("a second mount fetched %d bytes", again)
	}
	mount(t, s.url+"/", "--cache-size", "1MiB").wantBytes("w02.bin", tensors["w02"])
	if small := s.sent.Load() - sent; small > 8<<20+64<<10 {
		t.Errorf("with a small cache, one tensor took %d bytes", small)
	}
}

func TestFourMountsShareOutAModel(t *testing.T) {
	tensors, dir := vectors(32, 1<<20+1000), t.TempDir()
	file := fixture.Safetensors(tensors)
	fixture.Write(t, file, dir, "m")
	for name, pick := range map[string]func(node, i int) int{
		"in runs": func(node, i int) int { return 8*node + i }, "in turns": func(node, i int) int { return node + 4*i },
	} {
		s := serve(t, dir)
		for node := range 4 {
			m := mount(t, s.url+"/m")
			for i := range 8 {
				name := fmt.Sprintf("w%02d", pick(node, i))
				m.wantBytes(name+".bin", tensors[name])
			}
		}
		if share := float64(s.sent.Load()) / float64(len(file)); share >= 1.2 {
			t.Errorf("%s: they fetched %.2f times the model", name, share)
		}
	}
}

func TestShardHeadersAreFetchedAtOnce(t *testing.T) {
	shards, _ := filepath.Glob(fixture.Path("safetensors/sharded/*.safetensors"))
	var asked sync.Map
	var count atomic.Int64
	all := make(chan struct{})
	s := serve(t, fixture.Path("safetensors/sharded"), func(r *http.Request) {
		if r.Method != http.MethodGet || !strings.HasSuffix(r.URL.Path, ".safetensors") {
			return
		}
		if _, again := asked.LoadOrStore(r.URL.Path, true); !again && count.Add(1) == int64(len(shards)) {
			close(all)
		}
		select {
		case <-all:
		case <-r.Context().Done():
			t.Error("a shard's header was waited for before the others were asked for")
		}
	})
	succeed(t, binary, "ls", s.url+"/model.safetensors.index.json")
}

func TestAReplacedObjectGivesEIOAndKeepsItsSecret(t *testing.T) {
	tensors, dir := vectors(9, 1<<20), t.TempDir()
	path := fixture.Write(t, fixture.Safetensors(tensors), dir, "m")
	check(t, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour)))
	address := strings.Replace(serve(t, dir).url, "://", "://me:SECRET@", 1) + "/m?sig=SECRET"
	m := mount(t, address)
	m.wantBytes("w00.bin", tensors["w00"])
	tensors["w08"] = tensors["w07"]
	fixture.Write(t, fixture.Safetensors(tensors), path)
	if _, err := os.ReadFile(m.path("w08.bin")); !errors.Is(err, unix.EIO) {
		t.Errorf("got %v, want EIO", err)
	}
	m.wantRefused("w00.bin", unix.EIO, "replaced")

	table, err := os.ReadFile("/proc/self/mountinfo")
	check(t, err)
	for _, text := range [][]byte{
		table, m.read(".tensorfs/status.json"), m.read("__index__.json"), []byte(succeed(t, binary, "status")),
		[]byte(run(t, binary, "ls", address, "nothing").stderr),
		[]byte(run(t, binary, "ls", strings.Replace(address, "/m?", "/x?", 1)).stderr),
	} {
		if bytes.Contains(text, []byte("SECRET")) {
			t.Errorf("a secret shows in %s", text)
		}
	}
}

func TestAReaderThatWaitsForTheNetworkCanBeStopped(t *testing.T) {
	tensors, dir := vectors(1, 1<<20), t.TempDir()
	fixture.Write(t, fixture.Safetensors(tensors), dir, "m")
	var stalled atomic.Pointer[chan struct{}]
	var waiting atomic.Bool
	m := mount(t, serve(t, dir, func(*http.Request) {
		if gate := stalled.Load(); gate != nil {
			waiting.Store(true)
			<-*gate
		}
	}).url+"/m")
	gate := make(chan struct{})
	stalled.Store(&gate)
	cat := exec.Command("cat", m.path("w00.bin"))
	check(t, cat.Start())
	await(t, waiting.Load)
	check(t, cat.Process.Signal(unix.SIGINT))
	if cat.Wait() == nil || len(m.status().Errors) > 0 {
		t.Error("the reader was not stopped before its read ended")
	}
	close(gate)
	m.wantBytes("w00.bin", tensors["w00"])
}

func TestATensorStreamsPastASmallDiskAndFewDescriptors(t *testing.T) {
	fixture.Large(t)
	tensors, dir, disk := vectors(1, 150<<20), t.TempDir(), t.TempDir()
	fixture.Write(t, fixture.Safetensors(tensors), dir, "m")
	address := serve(t, dir).url + "/m"
	need(t, unix.Mount("tmpfs", disk, "tmpfs", 0, "size=32m") == nil, "the right to mount a tmpfs")
	t.Cleanup(func() { check(t, unix.Unmount(disk, unix.MNT_DETACH)) })
	for _, limit := range []string{"8M", "10G"} {
		m := mount(t, address, "--cache-dir", filepath.Join(disk, limit), "--cache-size", limit)
		m.wantBytes("w00.bin", tensors["w00"])
	}
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	got := succeed(t, "sh", "-c", `ulimit -n 128; exec "$0" cat "$1" w00`, binary, address)
	if got != string(tensors["w00"]) {
		t.Errorf("cat gives %d wrong bytes", len(got))
	}
}
