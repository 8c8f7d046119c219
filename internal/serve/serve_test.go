package serve_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/xml"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"tensorfs/internal/model/load"
	"tensorfs/internal/serve"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/vfs"
)

const (
	name      = "the-secret"
	wholeView = ".tensorfs/safetensors/model.safetensors"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type server struct {
	client *http.Client
	url    string
	source string
}

func start(t *testing.T, model []byte, address string) server {
	source := fixture.Write(t, model, t.TempDir(), "model")
	m := must(load.Open(t.Context(), source, load.Options{CacheDir: t.TempDir()}))
	listener := must(serve.Listen(cmp.Or(address, serve.DefaultAddress)))
	stopped := make(chan error)
	go func() { stopped <- serve.Serve(t.Context(), listener, vfs.New(m, vfs.Options{}), name) }()
	t.Cleanup(func() {
		if err := cmp.Or(<-stopped, m.Close()); err != nil {
			t.Error(err)
		}
	})
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, listener.Addr().Network(), listener.Addr().String())
	}
	client := &http.Client{Transport: &http.Transport{DialContext: dial}}
	return server{client: client, url: serve.URL(listener, name), source: source}
}

type reply struct {
	status int
	header http.Header
	body   []byte
	err    error // of reading the body
}

// ask takes headers as pairs of name and value.
func (s server) ask(method, path string, headers ...string) reply {
	request := must(http.NewRequest(method, s.url+path, nil))
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := s.client.Do(request)
	if err != nil {
		return reply{err: err}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return reply{status: response.StatusCode, header: response.Header, body: body, err: err}
}

func (s server) get(path string, headers ...string) reply {
	return s.ask(http.MethodGet, path, headers...)
}

func TestAnyRangeOfAnyFileHasTheRightBytes(t *testing.T) {
	a, b, c := fixture.Random(1, 3<<20+1), fixture.Random(2, 70), fixture.Random(3, 2<<20)
	model := fixture.ZT(map[string]fixture.Blob{
		"a": {Data: a, Digest: true}, "b": {Data: b}, "c": {Data: c, Zstd: true},
	})
	for _, address := range []string{"", "unix:" + t.TempDir() + "/s"} {
		s := start(t, model, address)
		view := s.get(wholeView).body
		if !bytes.HasSuffix(view, slices.Concat(a, b, c)) {
			t.Fatal("the safetensors view is wrong")
		}
		files := map[string][]byte{"a.bin": a, "b.bin": b, "c.bin": c, wholeView: view}
		rapid.Check(t, func(t *rapid.T) {
			path := rapid.SampledFrom(slices.Sorted(maps.Keys(files))).Draw(t, "path")
			want := files[path]
			first := rapid.IntRange(0, len(want)-1).Draw(t, "first")
			last := len(want) - 1 - rapid.IntRange(0, len(want)-1-first).Draw(t, "left out")
			got := s.get(path, "Range", fmt.Sprintf("bytes=%d-%d", first, last))
			if got.status != http.StatusPartialContent || got.err != nil || !bytes.Equal(got.body, want[first:last+1]) {
				t.Fatalf("status %d, %d bytes, %v", got.status, len(got.body), got.err)
			}
		})
	}
}

func TestStatuses(t *testing.T) {
	s := start(t, fixture.Safetensors(map[string][]byte{"w": {1, 2, 3}, "d/empty": {}}), "")
	head := s.ask(http.MethodHead, "w.bin")
	etag := head.header.Get("ETag")
	if head.header.Get("Content-Length") != "3" || etag == s.get("w.json").header.Get("ETag") {
		t.Errorf("HEAD gives %v", head.header)
	}
	for what, c := range map[string]struct {
		got  reply
		want int
	}{
		"the same version": {s.get("w.bin", "If-Match", etag), 200},
		"another version":  {s.get("w.bin", "If-Match", `"other"`), 412},
		"a known version":  {s.get("w.bin", "If-None-Match", etag), 304},
		"past the end":     {s.get("w.bin", "Range", "bytes=3-"), 416},
		"no last bytes":    {s.get("w.bin", "Range", "bytes=-0"), 416},
		"an empty suffix":  {s.get("d/empty.bin", "Range", "bytes=-9"), 200},
		"an unquoted ETag": {s.get("w.bin", "If-Match", strings.Trim(etag, `"`)), 200},
		"another unquoted": {s.get("w.bin", "If-Match", "other"), 412},
		"an empty file":    {s.get("d/empty.bin"), 200},
		"a missing file":   {s.get("x.bin"), 404},
		"dots":             {s.get("d/../w.bin"), 404},
		"a file as folder": {s.get("w.bin/"), 404},
		"a folder":         {s.get("d"), 200},
		"a folder in S3":   {s.get("d", "Authorization", "AWS4-HMAC-SHA256 x"), 404},
		"another S3 call":  {s.get("?acl"), 501},
		"a write":          {s.ask(http.MethodPut, "w.bin"), 405},
		"a huge header":    {s.get("w.bin", "X-Padding", strings.Repeat("x", 100_000)), 431},
	} {
		if c.got.status != c.want {
			t.Errorf("%s: got %d, %v", what, c.got.status, c.got.err)
		}
	}
}

func TestARequestWithoutTheNameLearnsNothing(t *testing.T) {
	s := start(t, fixture.Safetensors(map[string][]byte{"w": {1}}), "")
	s.url = strings.TrimSuffix(s.url, name+"/")
	for _, path := range []string{"", "?list-type=2", "w.bin", "the-secre/w.bin", name + "x/w.bin", "/" + name + "/"} {
		got := s.get(path)
		if got.status != http.StatusForbidden || strings.Contains(fmt.Sprint(got.header, string(got.body)), name) {
			t.Errorf("%q: %d, %s", path, got.status, got.body)
		}
	}
}

func TestADamagedTensorIsAnErrorWithItsReason(t *testing.T) {
	damage := func(stored []byte, _, _ map[string]any) { stored[len(stored)-1]++ }
	s := start(t, fixture.ZT(map[string]fixture.Blob{
		"a": {Data: fixture.Random(1, 1<<20)}, "b": {Data: fixture.Random(2, 1<<20), Digest: true, Edit: damage},
	}), "")
	if got := s.get("b.bin", "Range", "bytes=0-0"); got.status != 500 || !bytes.Contains(got.body, []byte("digest")) {
		t.Errorf("got %d: %s", got.status, got.body)
	}
	if got := s.get(wholeView); got.err == nil {
		t.Errorf("the view came whole, with status %d", got.status)
	}
	if status := s.get(".tensorfs/status.json").body; !bytes.Contains(status, []byte(wholeView)) {
		t.Errorf("the status is %s", status)
	}
}

func TestASourceThatChangesDuringAReplyCutsIt(t *testing.T) {
	const size = 64 << 20 // more than a socket holds
	s := start(t, fixture.Safetensors(map[string][]byte{"w": make([]byte, size)}), "")
	response, err := s.client.Get(s.url + "w.bin")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	file := must(os.OpenFile(s.source, os.O_WRONLY, 0))
	defer file.Close()
	must(file.WriteAt([]byte{1}, size/2))
	if n, err := io.Copy(io.Discard, response.Body); err == nil {
		t.Errorf("all %d bytes came", n)
	}
}

// The whole tensor fits in the socket's buffer for sendfile, so the server could finish before the client reads.
func TestPagesThatChangeInASocketAreNeverInACompleteReply(t *testing.T) {
	const size = 1 << 20
	for _, address := range []string{"", "unix:" + t.TempDir() + "/s"} {
		s := start(t, fixture.Safetensors(map[string][]byte{"w": make([]byte, size)}), address)
		response, err := s.client.Get(s.url + "w.bin")
		if err != nil {
			t.Fatal(err)
		}
		time.Sleep(200 * time.Millisecond) // for the server to get as far as it can
		file := must(os.OpenFile(s.source, os.O_WRONLY, 0))
		must(file.WriteAt([]byte{1}, size/2))
		must(0, file.Close())
		body, err := io.ReadAll(response.Body)
		response.Body.Close()
		// Where bytes are copied, the server may have sent all the old ones.
		if err == nil && !bytes.Equal(body, make([]byte, size)) {
			t.Errorf("%q: a complete reply has the new byte", address)
		}
	}
}

func TestASourceThatIsCutDuringAReplyIsNamedAsTheReason(t *testing.T) {
	s := start(t, fixture.Safetensors(map[string][]byte{"w": make([]byte, 64<<20)}), "unix:"+t.TempDir()+"/s")
	response, err := s.client.Get(s.url + "w.bin")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	must(0, os.Truncate(s.source, 6<<20))
	if n, err := io.Copy(io.Discard, response.Body); err == nil {
		t.Errorf("all %d bytes came", n)
	}
	if status := s.get(".tensorfs/status.json").body; !bytes.Contains(status, []byte("cut or rewritten")) {
		t.Errorf("the status is %s", status)
	}
}

func TestNamesInAFolderStayText(t *testing.T) {
	s := start(t, fixture.Safetensors(map[string][]byte{`javascript:<b>"x" #?`: {7}}), "")
	page := string(s.get("").body)
	link := "./javascript:%3Cb%3E%22x%22%20%23%3F.bin"
	if strings.Contains(page, "<b>") || !strings.Contains(page, `href="`+link+`"`) || s.get(link[2:]).body[0] != 7 {
		t.Errorf("the page is %s", page)
	}
}

// list pages through ListObjectsV2, and returns the keys and common prefixes in order.
func (s server) list(query url.Values) (all []string) {
	query.Set("list-type", "2")
	query.Set("encoding-type", "url")
	for {
		var page struct {
			Keys     []string `xml:"Contents>Key"`
			Prefixes []string `xml:"CommonPrefixes>Prefix"`
			Next     string   `xml:"NextContinuationToken"`
		}
		must(0, xml.Unmarshal(s.get("?"+query.Encode()).body, &page))
		var keys []string
		for _, key := range slices.Concat(page.Keys, page.Prefixes) {
			keys = append(keys, must(url.QueryUnescape(key)))
		}
		all = append(all, slices.Sorted(slices.Values(keys))...)
		if page.Next == "" {
			return all
		}
		query.Set("continuation-token", page.Next)
	}
}

func TestListingsAreThoseOfASortedListOfKeys(t *testing.T) {
	tensors := map[string][]byte{}
	keys := []string{"__index__.json", "__metadata__.json"}
	for _, name := range []string{"a", "a/a", "a/b/a", "a/b/b", "a.b/a", "a b+", "b/a/a/a", "b0"} {
		tensors[name] = []byte{1}
		keys = append(keys, name+".bin", name+".json")
	}
	slices.Sort(keys)
	s := start(t, fixture.Safetensors(tensors), "")
	text := rapid.StringOfN(rapid.RuneFrom([]rune("ab/.")), 0, 4, -1)
	rapid.Check(t, func(t *rapid.T) {
		prefix, after := text.Draw(t, "prefix"), text.Draw(t, "after")
		delimiter := rapid.SampledFrom([]string{"", "/", ".", "/b"}).Draw(t, "delimiter")
		var want []string
		for _, key := range keys {
			rest, matches := strings.CutPrefix(key, prefix)
			if head, _, found := strings.Cut(rest, delimiter); found && delimiter != "" {
				key = prefix + head + delimiter
			}
			if matches && key > after && !slices.Contains(want, key) {
				want = append(want, key)
			}
		}
		got := s.list(url.Values{
			"prefix": {prefix}, "delimiter": {delimiter}, "start-after": {after},
			"max-keys": {fmt.Sprint(rapid.IntRange(1, 5).Draw(t, "page size"))},
		})
		if !slices.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
	if got := s.list(url.Values{"prefix": {".tensorfs/safetensors"}}); !slices.Equal(got, []string{wholeView}) {
		t.Errorf("the loader's folder has %q", got)
	}
}
