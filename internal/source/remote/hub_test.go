package remote

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"tensorfs/internal/test/fixture"
)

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
		const revisions, files = "/api/models/owner/repo/revision/", "/owner/repo/resolve/"
		path := r.URL.EscapedPath()
		asksForCommit := r.Method == http.MethodHead && path == files+"main/sub/m"
		switch {
		case r.Header.Get("Authorization") != "Bearer good":
			w.Header().Set("X-Error-Code", "GatedRepo")
			w.WriteHeader(http.StatusUnauthorized)
		case listings && (path == revisions+"main" || path == revisions+"refs%2Fpr%2F1"):
			fmt.Fprintf(w, `{"sha": %q, "siblings": [{"rfilename": "sub/m"}, {"rfilename": "config.json"}]}`, commit)
		case path == files+commit+"/sub/m" || !listings && asksForCommit:
			w.Header().Set("X-Repo-Commit", commit)
			http.Redirect(w, r, fmt.Sprint(store, "/blob?sig=", epoch.Load()), http.StatusFound)
		default:
			http.NotFound(w, r)
		}
	}))
	for _, name := range []string{
		"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_DISABLE_IMPLICIT_TOKEN",
		"HF_HUB_CACHE", "HF_HUB_OFFLINE",
	} {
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
		err := newToken().statusError(&http.Response{StatusCode: http.StatusUnauthorized})
		if !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// huggingface_hub uses ~/.cache on every system, and takes any XDG_CACHE_HOME.
func TestTheHubsFolderIsThatOfItsLibrary(t *testing.T) {
	home := t.TempDir()
	t.Chdir(home)
	t.Setenv("HOME", home)
	t.Setenv("HF_HOME", "")
	for caches, want := range map[string]string{
		"": home + "/.cache", "/big": "/big", "~/big": home + "/big", "big": home + "/big",
	} {
		t.Setenv("XDG_CACHE_HOME", caches)
		if got := hubPath("", "token"); got != want+"/huggingface/token" {
			t.Errorf("XDG_CACHE_HOME=%s gives %s", caches, got)
		}
	}
}

func TestHubTokensAndNames(t *testing.T) {
	startHub(t, true)
	err := fetch(t, "hf://owner/repo/sub/m")
	if !errors.Is(err, fs.ErrPermission) || !strings.Contains(err.Error(), "gated") {
		t.Errorf("without a token: %v", err)
	}
	home := t.TempDir()
	t.Setenv("HF_HOME", home)
	fixture.Write(t, []byte("good\n"), home, "token")
	for address, want := range map[string]error{
		"hf://owner/repo@refs/pr/1/sub/m": nil, "hf://owner/repo@refs%2Fpr%2F1/sub/m": nil,
		"hf://owner/repo/sub/other": fs.ErrNotExist, "hf://owner/other": fs.ErrNotExist,
		"hf://owner/repo@old": fs.ErrNotExist,
	} {
		if err := fetch(t, address); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", address, err, want)
		}
	}
	site, name, err := Locate(t.Context(), "hf://owner/repo", fixture.Cache(t, 1<<20), &Traffic{})
	if err != nil {
		t.Fatal(err)
	}
	files, folders, err := site.List(t.Context(), "")
	if name != "" || fmt.Sprint(files, folders, err) != "[config.json] [sub] <nil>" {
		t.Errorf("%q lists %q, %q, %v", name, files, folders, err)
	}
}

func TestHubAddresses(t *testing.T) {
	t.Setenv("HF_ENDPOINT", "https://hub.example")
	for address, want := range map[string]string{
		"a/b/x/m":                              "/a/b/resolve/main/ x/m",
		"datasets/a/b@refs/convert/parquet-v2": "/datasets/a/b/resolve/refs%2Fconvert%2Fparquet-v2/ ",
		"a/b@refs/convert/parquet/x":           "/a/b/resolve/refs%2Fconvert%2Fparquet/ x",
		"buckets/a/b/x/m":                      "/buckets/a/b/resolve/ x/m",
		"buckets/a/b@v1":                       "", "buckets/a": "", "a/b/../c": "",
	} {
		var got string
		if r, path, err := parseHub(address, nil, &Traffic{}); err == nil {
			got = strings.TrimPrefix(r.base.String(), "https://hub.example") + " " + path
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", address, got, want)
		}
	}
}
