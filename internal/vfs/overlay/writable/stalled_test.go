package writable_test

import (
	"bytes"
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"tensorfs/internal/test/fixture"
	"tensorfs/internal/test/modeltest"
)

func TestAStalledDownloadHoldsUpNobodyElse(t *testing.T) {
	const size = 32 << 20
	stored := fixture.Safetensors(map[string][]byte{"w": make([]byte, size)})
	var isStalled atomic.Bool
	waiting := make(chan bool, 1000)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path != "/model.safetensors":
			http.NotFound(w, r)
		case isStalled.Load():
			waiting <- true
			<-t.Context().Done()
		default:
			w.Header().Set("ETag", `"1"`)
			http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(stored))
		}
	}))
	t.Cleanup(server.Close)
	d := openFolder(t, modeltest.MustOpen(t, server.URL+"/model.safetensors"), t.TempDir())
	defer d.Close()
	isStalled.Store(true)

	reader := d.open("w.bin", os.O_RDONLY)
	defer reader.Close()
	ctx, kill := context.WithCancel(t.Context())
	defer kill()
	results := make(chan error)
	go func() {
		_, err := reader.Read(ctx, make([]byte, 4096), size/2)
		results <- err
	}()
	<-waiting
	for range 2 { // one waits for its copy, and the other for the first
		go func() {
			_, err := reader.Open(ctx, os.O_RDWR)
			results <- err
		}()
	}
	check(t, d.open("w.bin", os.O_RDONLY).Close())
	kill()
	for range 3 {
		if <-results == nil {
			t.Error("a request has succeeded without its bytes")
		}
	}
	if entries, _ := os.ReadDir(d.Dir()); len(entries) != 1 {
		t.Errorf("the overlay has %v", entries)
	}
}
