package remote

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
)

var data = fixture.Random(1, 300_000)

func TestMain(m *testing.M) {
	stallTime, patience, firstPause = time.Second, 3*time.Second, time.Millisecond
	m.Run()
}

func serveData(w http.ResponseWriter, r *http.Request) {
	if w.Header().Get("ETag") == "" {
		w.Header().Set("ETag", `"one"`)
	}
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
}

func start(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func stat(t *testing.T, address string) (*Object, error) {
	site, name, err := Locate(t.Context(), address, &Traffic{})
	if err != nil {
		return nil, err
	}
	return site.Stat(t.Context(), name)
}

func readRange(t *testing.T, object *Object) error {
	stream := object.Read(t.Context(), 1000, 200_000)
	defer stream.Close()
	got, err := io.ReadAll(stream)
	if !bytes.HasPrefix(data[1000:201_000], got) || err == nil && len(got) != 200_000 {
		t.Errorf("%d wrong bytes", len(got))
	}
	return err
}

func fetch(t *testing.T, address string) error {
	object, err := stat(t, address)
	if err != nil {
		return err
	}
	return readRange(t, object)
}

// cutting passes on the first bytes of a body, and then does something else.
type cutting struct {
	http.ResponseWriter
	then func()
}

func (c cutting) Write(p []byte) (int, error) {
	_, _ = c.ResponseWriter.Write(p[:min(len(p), 5000)])
	c.ResponseWriter.(http.Flusher).Flush()
	c.then()
	panic(http.ErrAbortHandler)
}

func TestPassingFaultsAreRetried(t *testing.T) {
	for name, fault := range map[string]http.HandlerFunc{
		"dropped at once": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"dropped midway":  func(w http.ResponseWriter, r *http.Request) { serveData(cutting{w, func() {}}, r) },
		"silent":          func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"stalled midway": func(w http.ResponseWriter, r *http.Request) {
			serveData(cutting{w, func() { <-r.Context().Done() }}, r)
		},
		"429": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) },
		"503": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var heads, gets atomic.Int64
			err := fetch(t, start(t, func(w http.ResponseWriter, r *http.Request) {
				if r.Method == http.MethodHead && heads.Add(1) == 1 || r.Method == http.MethodGet && gets.Add(1) == 1 {
					fault(w, r)
				} else {
					serveData(w, r)
				}
			})+"/m")
			if err != nil || gets.Load() < 2 {
				t.Errorf("%v after %d requests", err, gets.Load())
			}
		})
	}
}

func TestLastingFaultsSayWhatToDo(t *testing.T) {
	onGet := func(fault http.HandlerFunc) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				fault(w, r)
			} else {
				serveData(w, r)
			}
		}
	}
	for want, handler := range map[string]http.HandlerFunc{
		"check the name":  http.NotFound,
		"credentials":     func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) },
		"try again later": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) },
		"without end":     func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/m?sig=SECRET", http.StatusFound) },
		"byte ranges":     func(w http.ResponseWriter, r *http.Request) { r.Header.Del("Range"); serveData(w, r) },
		"other bytes":     onGet(func(w http.ResponseWriter, r *http.Request) { r.Header.Set("Range", "bytes=0-199999"); serveData(w, r) }),
		"replaced":        onGet(func(w http.ResponseWriter, r *http.Request) { w.Header().Set("ETag", `"two"`); serveData(w, r) }),
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			err := fetch(t, strings.Replace(start(t, handler), "://", "://me:SECRET@", 1)+"/m?sig=SECRET")
			if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") || errors.Is(err, tensor.ErrChanged) != (want == "replaced") {
				t.Errorf("got %v", err)
			}
		})
	}
	closed := httptest.NewServer(nil)
	closed.Close()
	if err := fetch(t, closed.URL+"/m?sig=SECRET"); err == nil || !strings.Contains(err.Error(), "network") || strings.Contains(err.Error(), "SECRET") {
		t.Errorf("got %v", err)
	}
}

func TestAnAddressSignedForGetOnly(t *testing.T) {
	err := fetch(t, start(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet || r.RequestURI != "/a%2Bb/m%2B?sig=x" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		serveData(w, r)
	})+"/a%2Bb/m%2B?sig=x")
	if err != nil {
		t.Error(err)
	}
}

func TestASiblingsNameStaysAPath(t *testing.T) {
	const name = "a b?c#d%2e"
	site, _, err := Locate(t.Context(), start(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/dir/"+name || r.URL.RawQuery != "" {
			http.NotFound(w, r)
			return
		}
		serveData(w, r)
	})+"/dir/index.json", &Traffic{})
	if err == nil {
		_, err = site.Stat(t.Context(), name)
	}
	if err != nil {
		t.Error(err)
	}
}

const commit = "0123456789abcdef0123456789abcdef01234567"

// startHub serves owner/repo to the token "good", through a store of signed links that last for one epoch.
func startHub(t *testing.T, listings bool) (epoch *atomic.Int64) {
	epoch = new(atomic.Int64)
	store := start(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the token went to another server")
		}
		if r.URL.Query().Get("sig") != fmt.Sprint(epoch.Load()) {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		serveData(w, r)
	})
	t.Setenv("HF_ENDPOINT", start(t, func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.EscapedPath(); {
		case r.Header.Get("Authorization") != "Bearer good":
			w.Header().Set("X-Error-Code", "GatedRepo")
			w.WriteHeader(http.StatusUnauthorized)
		case listings && (path == "/api/models/owner/repo/revision/main" || path == "/api/models/owner/repo/revision/refs%2Fpr%2F1"):
			fmt.Fprintf(w, `{"sha": %q, "siblings": [{"rfilename": "sub/m"}, {"rfilename": "config.json"}]}`, commit)
		case path == "/owner/repo/resolve/"+commit+"/sub/m" || !listings && r.Method == http.MethodHead && path == "/owner/repo/resolve/main/sub/m":
			w.Header().Set("X-Repo-Commit", commit)
			http.Redirect(w, r, fmt.Sprint(store, "/blob?sig=", epoch.Load()), http.StatusFound)
		default:
			http.NotFound(w, r)
		}
	}))
	for _, name := range []string{"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_DISABLE_IMPLICIT_TOKEN"} {
		t.Setenv(name, "")
	}
	t.Setenv("HF_HOME", t.TempDir())
	return epoch
}

func TestTheHubIsReadAtOneCommitThroughExpiringLinks(t *testing.T) {
	for _, listings := range []bool{true, false} {
		epoch := startHub(t, listings)
		t.Setenv("HF_TOKEN", "good")
		object, err := stat(t, "hf://owner/repo/sub/m")
		for range 3 {
			if err == nil {
				err = readRange(t, object)
			}
			epoch.Add(1)
		}
		if err != nil {
			t.Errorf("listings %t: %v", listings, err)
		}
	}
}

func TestTokenAdviceFitsTheEnvironment(t *testing.T) {
	t.Setenv("HUGGING_FACE_HUB_TOKEN", "")
	for want, values := range map[string][2]string{
		"set HF_TOKEN or run `hf auth login`":  {"", ""},
		"set HF_TOKEN to a token that may":     {"stale", ""},
		"unset HF_HUB_DISABLE_IMPLICIT_TOKEN,": {"good", "1"},
	} {
		t.Setenv("HF_TOKEN", values[0])
		t.Setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", values[1])
		if err := hubRefusal(&http.Response{StatusCode: http.StatusUnauthorized}); !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestHubTokensAndNames(t *testing.T) {
	startHub(t, true)
	if err := fetch(t, "hf://owner/repo/sub/m"); !errors.Is(err, fs.ErrPermission) || !strings.Contains(err.Error(), "gated") {
		t.Errorf("without a token: %v", err)
	}
	home := t.TempDir()
	t.Setenv("HF_HOME", home)
	fixture.Write(t, []byte("good\n"), home, "token")
	for address, want := range map[string]error{
		"hf://owner/repo@refs/pr/1/sub/m": nil, "hf://owner/repo@refs%2Fpr%2F1/sub/m": nil,
		"hf://owner/repo/sub/other": fs.ErrNotExist, "hf://owner/other": fs.ErrNotExist, "hf://owner/repo@old": fs.ErrNotExist,
	} {
		if err := fetch(t, address); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", address, err, want)
		}
	}
	site, name, err := Locate(t.Context(), "hf://owner/repo", &Traffic{})
	if err != nil {
		t.Fatal(err)
	}
	if files, folders, err := site.List(t.Context(), ""); name != "" || fmt.Sprint(files, folders, err) != "[config.json] [sub] <nil>" {
		t.Errorf("%q lists %q, %q, %v", name, files, folders, err)
	}
}

func TestRedact(t *testing.T) {
	for text, want := range map[string]string{
		"https://me:p@ss@host/a@b?sig=1&x=2#f":         "https://host/a@b",
		"HTTP://host/m?sig=1: no tensor matches what?": "HTTP://host/m: no tensor matches what?",
		"hf://owner/repo@main":                         "hf://owner/repo@main",
	} {
		if got := Redact(text); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestIdentityIgnoresOnlySignatures(t *testing.T) {
	address := start(t, serveData) + "/m?v="
	identity := func(query string) string {
		object, err := stat(t, address+query)
		if err != nil {
			t.Fatal(err)
		}
		return object.Identity
	}
	if identity("A") == identity("B") || identity("A&X-Amz-Signature=1") != identity("A&X-Amz-Signature=2") {
		t.Error("the query does not tell objects apart, or its signature does")
	}
}

func TestTheFirstRangePinsWhatHeadDoesNot(t *testing.T) {
	var gets atomic.Int64
	object, err := stat(t, start(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			w.Header().Set("ETag", fmt.Sprintf(`"%d"`, gets.Add(1)))
		}
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	})+"/m")
	if err == nil {
		err = readRange(t, object)
	}
	if err != nil || !errors.Is(readRange(t, object), tensor.ErrChanged) {
		t.Errorf("the first read gives %v, or the second takes another version", err)
	}
}

func TestAMalformedAddressKeepsItsPassword(t *testing.T) {
	for _, address := range []string{"http://u:SEC%zz/RET@host/m", "http://u:SEC#RET@host/m"} {
		if got := Shown(address); got != "http://host/m" {
			t.Errorf("got %q", got)
		}
	}
}
