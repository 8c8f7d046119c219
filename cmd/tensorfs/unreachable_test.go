package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"tensorfs/internal/cli/exit"
	"tensorfs/internal/test/fixture"
)

func TestAnUnreachableServerIsToldOnce(t *testing.T) {
	inScratch(t)
	vectors := map[string][]byte{}
	for i := range 24 {
		vectors[fmt.Sprintf("w%02d", i)] = make([]byte, 1<<20)
	}
	file := fixture.Safetensors(vectors)
	// It gives the start of the file, and for the rest asks for a longer wait than tensorfs accepts.
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/m.safetensors" {
			http.NotFound(w, r)
			return
		}
		if asked := r.Header.Get("Range"); asked != "" && !strings.HasPrefix(asked, "bytes=0-") {
			w.Header().Set("Retry-After", "3600")
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		http.ServeContent(w, r, "", time.Unix(1, 0), bytes.NewReader(file))
	}))
	defer server.Close()
	source := " " + server.URL + "/m.safetensors"

	const cause = "it asks to wait"
	// The number that was not read, and then that of all failures, in the last line.
	counts := regexp.MustCompile(`(?s)(\d\d) tensors were not read.*: (\d+) (tensors could not be|checks failed)`)
	for line, status := range map[string]exit.Status{
		"diff" + source + source: exit.Source,
		"stats" + source:         exit.Source, "verify" + source: exit.Failed,
	} {
		stdout, stderr := invoke(t, status, line)
		all := stdout + stderr
		found := counts.FindStringSubmatch(all)
		if found == nil || found[1] != found[2] ||
			strings.Count(all, cause) != 1 || strings.Count(stderr, "\n") > 2 {
			t.Errorf("%s prints\n%s", line, all)
		}

		var result struct{ Failed []any }
		stdout, stderr = invoke(t, status, line+" --json")
		err := json.Unmarshal([]byte(stdout), &result)
		if err != nil || len(result.Failed) < len(vectors)/2 ||
			strings.Count(stderr, cause) > 1 {
			t.Errorf("%s --json prints\n%s%s%v", line, stdout, stderr, err)
		}
	}
}
