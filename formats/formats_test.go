package formats_test

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"tensorfs/formats"
	"tensorfs/internal/test/fixture"
)

func TestSummaryEscapesNames(t *testing.T) {
	m, err := formats.OpenBytes(fixture.Safetensors(map[string][]byte{"a\x1b[2J\t\n\u202e": {1}}), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	if got := m.Summary(); !strings.Contains(got, `a\x1b[2J\t\n\u202e  uint8`) {
		t.Errorf("got %q", got)
	}
}

func TestTheContextBoundsOnlyTheOpening(t *testing.T) {
	file := fixture.Safetensors(map[string][]byte{"w": fixture.Random(1, 1<<20)})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"1"`)
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(file))
	}))
	defer server.Close()
	for _, source := range []string{fixture.Write(t, file, t.TempDir(), "m"), server.URL + "/m.safetensors"} {
		ctx, cancel := context.WithCancel(t.Context())
		options := &formats.Options{CacheDir: t.TempDir()}
		m, err := formats.OpenContext(ctx, source, options)
		cancel()
		if err != nil {
			t.Fatal(err)
		}
		defer m.Close()
		for w := range m.Tensors() {
			if got, err := w.Bytes(); err != nil || !bytes.Equal(got, file[len(file)-1<<20:]) {
				t.Errorf("%s: wrong bytes, or %v", source, err)
			}
		}
		if _, err := formats.OpenContext(ctx, source, options); !errors.Is(err, context.Canceled) {
			t.Errorf("%s: got %v", source, err)
		}
	}
}

func TestTheContextEndsTheWaitForAServer(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	}))
	defer server.Close()
	_, err := formats.OpenContext(ctx, server.URL+"/m.safetensors", &formats.Options{CacheDir: t.TempDir()})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
