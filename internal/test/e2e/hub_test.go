package e2e

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"tensorfs/internal/test/fixture"
)

// A hub serves the repository o/r with the real hub's quirks: its list of siblings is incomplete, its tree comes in
// pages, and a CDN link that was requested with a Range header is valid only for that range.
type hub struct {
	*httptest.Server
	sync.Mutex
	files            map[string][]byte
	hashes           map[string]string
	commit, token    string
	limited          int // how many more requests get "429 Too Many Requests"
	asked, resolved  int
	fetched, refused int
}

func startHub(t *testing.T, files map[string][]byte) *hub {
	h := &hub{files: files, hashes: map[string]string{}, commit: strings.Repeat("a", 40)}
	h.Lock() // the handlers read what is set here
	defer h.Unlock()
	for name, data := range files {
		h.hashes[name] = fmt.Sprintf("%x", sha256.Sum256(data))
	}
	cdn := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		bound := r.URL.Query().Get("range")
		isRefused := bound != "" && bound != r.Header.Get("Range")
		h.change(func() {
			h.fetched++
			if isRefused {
				h.refused++
			}
		})
		if isRefused {
			w.WriteHeader(http.StatusForbidden)
		} else {
			http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(files[r.URL.Path[1:]]))
		}
	}))
	h.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.change(func() { h.answer(w, r, cdn.URL) })
	}))
	t.Cleanup(cdn.Close)
	t.Cleanup(h.Close)
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if strings.HasPrefix(name, "HF_") || strings.HasPrefix(name, "HUGGING") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("HF_ENDPOINT", h.URL)
	t.Setenv("HF_HOME", t.TempDir())
	return h
}

func (h *hub) change(work func()) {
	h.Lock()
	defer h.Unlock()
	work()
}

func (h *hub) answer(w http.ResponseWriter, r *http.Request, cdn string) {
	name, isFile := strings.CutPrefix(r.URL.Path, "/o/r/resolve/"+h.commit+"/")
	h.asked++
	switch {
	case h.limited > 0:
		h.limited--
		w.Header().Set("RateLimit", `"api";r=0;t=1`)
		w.WriteHeader(http.StatusTooManyRequests)
	case h.token != "" && r.Header.Get("Authorization") != "Bearer "+h.token:
		w.Header().Set("X-Error-Message", "OAuth token has expired")
		w.WriteHeader(http.StatusUnauthorized)
	case strings.HasPrefix(r.URL.Path, "/api/models/o/r/revision/"):
		fmt.Fprintf(w, `{"sha": %q, "siblings": [{"rfilename": "README.md"}]}`, h.commit)
	case strings.HasPrefix(r.URL.Path, "/api/models/o/r/tree/"):
		page, _ := strconv.Atoi(r.URL.Query().Get("cursor"))
		if page+1 < len(h.files) {
			w.Header().Set("Link", fmt.Sprintf(`<%s%s?cursor=%d>; rel="next"`, h.URL, r.URL.Path, page+1))
		}
		_ = json.NewEncoder(w).Encode([]map[string]string{
			{"type": "file", "path": slices.Sorted(maps.Keys(h.files))[page]},
		})
	case isFile && h.files[name] != nil:
		h.resolved++
		w.Header().Set("X-Repo-Commit", h.commit)
		w.Header().Set("X-Linked-Etag", strconv.Quote(h.hashes[name]))
		w.Header().Set("X-Linked-Size", fmt.Sprint(len(h.files[name])))
		http.Redirect(w, r, cdn+"/"+name+"?range="+url.QueryEscape(r.Header.Get("Range")), http.StatusFound)
	default:
		http.NotFound(w, r)
	}
}

// counts returns the requests since the last call.
func (h *hub) counts() (asked, resolved, fetched, refused int) {
	h.change(func() {
		asked = h.asked
		resolved = h.resolved
		fetched = h.fetched
		refused = h.refused
		h.asked, h.resolved, h.fetched, h.refused = 0, 0, 0, 0
	})
	return asked, resolved, fetched, refused
}

func hubModel() (tensors, files map[string][]byte) {
	tensors = vectors(3, 5<<20)
	return tensors, map[string][]byte{"config.json": []byte("{}"), "model.safetensors": fixture.Safetensors(tensors)}
}

func TestAHubFileIsResolvedOnceAndKeptAcrossCommitsAndOffline(t *testing.T) {
	tensors, files := hubModel()
	h, cache := startHub(t, files), t.TempDir()
	read := func(address string) mounted {
		m := mount(t, address, "--cache-dir", cache)
		m.wantBytes("w00.bin", tensors["w00"])
		m.wantBytes(".tensorfs/safetensors/config.json", files["config.json"])
		return m
	}
	read("hf://o/r")
	if _, resolved, _, refused := h.counts(); resolved != len(files) || refused > 0 {
		t.Errorf("%d resolves, and %d links refused", resolved, refused)
	}
	h.change(func() { h.commit = strings.Repeat("b", 40) })
	read("hf://o/r")
	if _, _, fetched, _ := h.counts(); fetched > 0 {
		t.Errorf("a commit that changed no file took %d fetches", fetched)
	}

	t.Setenv("HF_HUB_OFFLINE", "1")
	if _, err := os.ReadFile(read("hf://o/r").path("w02.bin")); err == nil {
		t.Error("a tensor that was never fetched is read offline")
	}
	wantFailure(t, run(t, binary, "ls", "hf://o/other"), 3, "HF_HUB_OFFLINE")
	if asked, _, fetched, _ := h.counts(); asked+fetched > 0 {
		t.Errorf("%d requests offline", asked+fetched)
	}
	t.Setenv("HF_HUB_OFFLINE", "")
	h.Close()
	read("hf://o/r@" + h.commit)
	wantFailure(t, run(t, binary, "mount", "hf://o/r", mountpoint(t), "--cache-dir", cache), 3, "cannot reach")
}

func TestVerifyChecksTheHubsHash(t *testing.T) {
	_, files := hubModel()
	h := startHub(t, files)
	succeed(t, binary, "verify", "hf://o/r")
	h.change(func() { h.hashes["model.safetensors"] = strings.Repeat("0", 64) })
	if r := run(t, binary, "verify", "hf://o/r"); r.status != 1 || !strings.Contains(r.stdout, "the hub gives") {
		t.Errorf("got %+v", r)
	}
}

func TestDownloadsOfHuggingfaceHubAreReadInPlace(t *testing.T) {
	tensors, files := hubModel()
	h := startHub(t, files)
	repository := filepath.Join(os.Getenv("HF_HOME"), "hub/models--o--r")
	fixture.Write(t, []byte(h.commit), repository, "refs/main")
	check(t, os.MkdirAll(filepath.Join(repository, "snapshots", h.commit), 0o755))
	for name, data := range files {
		fixture.Write(t, data, repository, "blobs", h.hashes[name])
		check(t, os.Symlink("../../blobs/"+h.hashes[name], filepath.Join(repository, "snapshots", h.commit, name)))
	}
	for _, offline := range []string{"", "1"} {
		t.Setenv("HF_HUB_OFFLINE", offline)
		mount(t, "hf://o/r").wantBytes("w01.bin", tensors["w01"])
		if asked, _, fetched, _ := h.counts(); fetched > 0 || offline != "" && asked > 0 {
			t.Errorf("offline %q: %d requests to the hub, %d fetches", offline, asked, fetched)
		}
	}
}

func TestTheHubsRateLimitsAndMessagesAreShown(t *testing.T) {
	_, files := hubModel()
	h := startHub(t, files)
	h.change(func() { h.limited = 1 })
	r := run(t, binary, "mount", "hf://o/r", mountpoint(t))
	if r.status != 0 || !strings.Contains(r.stderr, "waiting 2s") || !strings.Contains(r.stderr, "HF_TOKEN") {
		t.Errorf("got %+v", r)
	}
	h.change(func() { h.token = "first" })
	wantFailure(t, run(t, binary, "ls", "hf://o/r"), 3, "OAuth token has expired")
}

func TestAMountUsesARenewedToken(t *testing.T) {
	_, files := hubModel()
	files["tokenizer.json"] = []byte("[]")
	h := startHub(t, files)
	logIn := func(token string) {
		h.change(func() { h.token = token })
		fixture.Write(t, []byte(token), os.Getenv("HF_HOME"), "token")
	}
	logIn("first")
	m := mount(t, "hf://o/r")
	logIn("second")
	m.wantBytes(".tensorfs/safetensors/tokenizer.json", files["tokenizer.json"])
}
