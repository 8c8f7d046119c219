package remote

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
)

var data = fixture.Random(1, 300_000)

func TestMain(m *testing.M) {
	stallTimeout = time.Second
	retryTimeout = 3 * time.Second
	firstPause = time.Millisecond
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
	site, name, err := Locate(t.Context(), address, fixture.Cache(t, 1<<20), &Traffic{})
	if err != nil {
		return nil, err
	}
	return site.Stat(t.Context(), name)
}

func readRange(t *testing.T, object *Object) error {
	stream := object.Read(t.Context(), 1000, 200_000, 0)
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

func TestTransientFaultsAreRetried(t *testing.T) {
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

func saysWithoutSecret(err error, want string) bool {
	return err != nil && strings.Contains(err.Error(), want) && !strings.Contains(err.Error(), "SECRET")
}

func TestPermanentFaultsSayWhatToDo(t *testing.T) {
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
		"without end": func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, "/m?sig=SECRET", http.StatusFound)
		},
		"byte ranges": func(w http.ResponseWriter, r *http.Request) {
			r.Header.Del("Range")
			serveData(w, r)
		},
		"other bytes": onGet(func(w http.ResponseWriter, r *http.Request) {
			r.Header.Set("Range", "bytes=0-199999")
			serveData(w, r)
		}),
		"replaced": onGet(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("ETag", `"two"`)
			serveData(w, r)
		}),
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			err := fetch(t, strings.Replace(start(t, handler), "://", "://me:SECRET@", 1)+"/m?sig=SECRET")
			if !saysWithoutSecret(err, want) || errors.Is(err, tensor.ErrChanged) != (want == "replaced") {
				t.Errorf("got %v", err)
			}
		})
	}
	closed := httptest.NewServer(nil)
	closed.Close()
	if err := fetch(t, closed.URL+"/m?sig=SECRET"); !saysWithoutSecret(err, "network") {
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
	})+"/dir/index.json", nil, &Traffic{})
	if err == nil {
		_, err = site.Stat(t.Context(), name)
	}
	if err != nil {
		t.Error(err)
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
	for query, isSignature := range map[string]bool{
		"#": false, "&st=#": false, "&se=#": false, "&policy=#": false,
		"&Policy=#": false, "&sig=#": false, "&a;b=#": false,
		"&X-Amz-Signature=#&X-Amz-Date=#": true, "&sv=1&st=#&se=#&sig=#": true,
		"&Key-Pair-Id=k&Policy=#&Signature=#": true,
		"&X-Amz-Signature=1&st=#":             false,
	} {
		same := identity(strings.ReplaceAll(query, "#", "1")) == identity(strings.ReplaceAll(query, "#", "2"))
		if same != isSignature {
			t.Errorf("%s: one object is %t", query, same)
		}
	}
}

func TestTheFirstRangePinsWhatHeadDoesNot(t *testing.T) {
	var gets atomic.Int64
	object, err := stat(t, start(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet && r.Header.Get("Range") != "bytes=0-0" {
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

func TestABodyThatContradictsItsRangeGivesNoByte(t *testing.T) {
	for name, c := range map[string]struct {
		body   []byte
		length bool
	}{
		"whole":           {body: data, length: true},
		"short":           {body: data[:5000], length: true},
		"whole in chunks": {body: data},
		"short in chunks": {body: data[:5000]},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var gets atomic.Int64
			err := fetch(t, start(t, func(w http.ResponseWriter, r *http.Request) {
				if r.Method == http.MethodHead {
					serveData(w, r)
					return
				}
				gets.Add(1)
				w.Header().Set("ETag", `"one"`)
				asked := strings.Replace(r.Header.Get("Range"), "=", " ", 1)
				w.Header().Set("Content-Range", fmt.Sprintf("%s/%d", asked, len(data)))
				if c.length {
					w.Header().Set("Content-Length", fmt.Sprint(len(c.body)))
				}
				w.WriteHeader(http.StatusPartialContent)
				_, _ = w.Write(c.body)
			})+"/m")
			if err == nil || gets.Load() > 30 {
				t.Errorf("%v after %d requests", err, gets.Load())
			}
		})
	}
}

func TestABadHeadFallsBackToARange(t *testing.T) {
	for name, head := range map[string]http.HandlerFunc{
		"500": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) },
		"length 0": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("ETag", `"one"`)
			w.Header().Set("Content-Length", "0")
		},
		"no ETag": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", fmt.Sprint(len(data)))
		},
	} {
		startStore(t, "", func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodHead {
				head(w, r)
			} else {
				serveData(w, r)
			}
		})
		for _, address := range []string{os.Getenv("AWS_ENDPOINT_URL") + "/m", "s3://b/m"} {
			object, err := stat(t, address)
			if err == nil {
				err = readRange(t, object)
			}
			if err != nil || !strings.Contains(object.Identity, "one") || object.ModTime.Year() < 1980 {
				t.Errorf("%s from %s: %v, %+v", name, address, err, object)
			}
		}
	}
}

func TestAskedWaits(t *testing.T) {
	for want, header := range map[time.Duration]http.Header{
		0:               {"Ratelimit": {`"api";r=5;t=100`}, "Retry-After": {"soon"}},
		7 * time.Second: {"Retry-After": {"7"}},
		90 * time.Second: {
			"Retry-After": {"Mon, 02 Jan 2006 15:01:30 GMT"},
			"Date":        {"Mon, 02 Jan 2006 15:00:00 GMT"},
		},
		281 * time.Second: {"Ratelimit": {`"api";r=3;t=299, "resolvers";r=0;t=280`}},
	} {
		if got := requestedWait(header); got != want {
			t.Errorf("%v: got %v, want %v", header, got, want)
		}
	}
}

func TestWithoutAnETagNothingStaleIsReused(t *testing.T) {
	var turn atomic.Int64
	startStore(t, "", func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/latest":
			http.Redirect(w, r, fmt.Sprint("/get?id=", turn.Load()), http.StatusFound)
		case "/get":
			http.ServeContent(w, r, "", time.Unix(1e9, 0), bytes.NewReader(data))
		default:
			http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
		}
	})
	for _, address := range []string{os.Getenv("AWS_ENDPOINT_URL") + "/latest", "s3://b/m"} {
		first, err := stat(t, address)
		turn.Add(1)
		second, again := stat(t, address)
		if err != nil || again != nil || first.Identity == second.Identity {
			t.Errorf("%s: %v, %v, or both are one object", address, err, again)
		}
	}
}

func TestTimeSpentWaitingForAnotherProcessCountsAgainstRetries(t *testing.T) {
	var failures atomic.Int64 // that are still to come
	object, err := stat(t, start(t, func(w http.ResponseWriter, r *http.Request) {
		if failures.Add(-1) >= 0 {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		serveData(w, r)
	})+"/m")
	if err != nil {
		t.Fatal(err)
	}
	// Ten pauses take at least half a second: less than retryTimeout, and more than what a long wait leaves of it.
	for waited, succeeds := range map[time.Duration]bool{0: true, time.Hour: false} {
		failures.Store(10)
		stream := object.Read(t.Context(), 0, 100, waited)
		_, err := io.ReadAll(stream)
		stream.Close()
		if (err == nil) != succeeds {
			t.Errorf("after waiting %v: got %v", waited, err)
		}
	}
}
