package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"tensorfs/internal/sys"
	"tensorfs/internal/test/fixture"
)

// A serverFault answers a request wrongly. healthy gives the right answer.
type serverFault struct {
	answer func(w http.ResponseWriter, r *http.Request, healthy http.HandlerFunc)
	// isRetried says that a command tries for most of a minute before it gives up.
	isRetried bool
}

func refusingWith(status int, header ...string) func(http.ResponseWriter, *http.Request, http.HandlerFunc) {
	return func(w http.ResponseWriter, _ *http.Request, _ http.HandlerFunc) {
		if header != nil {
			w.Header().Set(header[0], header[1])
		}
		w.WriteHeader(status)
	}
}

// headersOnly sends the headers of the right answer, and then calls instead in place of the body.
type headersOnly struct {
	http.ResponseWriter
	instead func()
}

func (w headersOnly) Write([]byte) (int, error) {
	w.ResponseWriter.(http.Flusher).Flush()
	w.instead()
	panic(http.ErrAbortHandler)
}

// resetConnection closes its side of a connection and then resets it, so that the client's next write fails with EPIPE.
func resetConnection(connection net.Conn) {
	tcp := connection.(*net.TCPConn)
	_ = errors.Join(tcp.CloseWrite(), tcp.SetLinger(0), tcp.Close()) // the client may have gone
}

var serverFaults = map[string]serverFault{
	"401":         {answer: refusingWith(http.StatusUnauthorized)},
	"403":         {answer: refusingWith(http.StatusForbidden)},
	"404":         {answer: refusingWith(http.StatusNotFound)},
	"412":         {answer: refusingWith(http.StatusPreconditionFailed)},
	"416":         {answer: refusingWith(http.StatusRequestedRangeNotSatisfiable)},
	"a long wait": {answer: refusingWith(http.StatusTooManyRequests, "Retry-After", "3600")},
	"429":         {answer: refusingWith(http.StatusTooManyRequests), isRetried: true},
	"503":         {answer: refusingWith(http.StatusServiceUnavailable), isRetried: true},
	"endless redirects": {answer: func(w http.ResponseWriter, r *http.Request, _ http.HandlerFunc) {
		http.Redirect(w, r, r.URL.Path, http.StatusFound)
	}},
	"other bytes": {answer: func(w http.ResponseWriter, r *http.Request, healthy http.HandlerFunc) {
		r.Header.Set("Range", "bytes=1-9")
		healthy(w, r)
	}},
	"no ranges": {answer: func(w http.ResponseWriter, r *http.Request, healthy http.HandlerFunc) {
		r.Header.Del("Range")
		healthy(w, r)
	}},
	"dropped at once": {isRetried: true, answer: func(http.ResponseWriter, *http.Request, http.HandlerFunc) {
		panic(http.ErrAbortHandler)
	}},
	"dropped midway": {isRetried: true, answer: func(w http.ResponseWriter, r *http.Request, healthy http.HandlerFunc) {
		healthy(headersOnly{w, func() {}}, r)
	}},
	"silent": {isRetried: true, answer: func(_ http.ResponseWriter, r *http.Request, _ http.HandlerFunc) {
		<-r.Context().Done()
	}},
	"stalled midway": {isRetried: true, answer: func(w http.ResponseWriter, r *http.Request, healthy http.HandlerFunc) {
		healthy(headersOnly{w, func() { <-r.Context().Done() }}, r)
	}},
	"reset": {isRetried: true, answer: func(w http.ResponseWriter, _ *http.Request, _ http.HandlerFunc) {
		if connection, _, err := w.(http.Hijacker).Hijack(); err == nil {
			resetConnection(connection)
		}
	}},
}

// faultyServer serves a model as a web server, as S3 and as the hub do. The fault hits every request for the file's
// bytes or, with inData, only those that reach its second half.
func faultyServer(t *testing.T, file []byte, fault serverFault, inData bool) string {
	const commit = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"
	healthy := func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"`+fixture.SHA256(file)+`"`)
		w.Header().Set("X-Repo-Commit", commit)
		http.ServeContent(w, r, "", time.Unix(1, 0), bytes.NewReader(file))
	}
	isInFirstHalf := func(r *http.Request) bool {
		var first, last int
		_, err := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-%d", &first, &last)
		return err == nil && last < len(file)/2
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.Contains(r.URL.Path, "/revision/"):
			fmt.Fprintf(w, `{"sha": %q, "siblings": [{"rfilename": "m.safetensors"}]}`, commit)
		case strings.Contains(r.URL.Path, "/tree/"):
			fmt.Fprint(w, `[{"type": "file", "path": "m.safetensors"}]`)
		case !strings.HasSuffix(r.URL.Path, "/m.safetensors"):
			http.NotFound(w, r)
		case r.Method == http.MethodHead || inData && isInFirstHalf(r):
			healthy(w, r)
		default:
			fault.answer(w, r, healthy)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// resettingServer resets each connection before the client has sent its request.
func resettingServer(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			connection, err := listener.Accept()
			if err != nil {
				return
			}
			resetConnection(connection)
		}
	}()
	return "http://" + listener.Addr().String()
}

// commandsOn returns a call of each command that reads the source's header or, with inData, the tensor w01.
func commandsOn(source, scratch string, inData bool) [][]string {
	commands := [][]string{
		{"cat", source, "w01"}, {"stats", source}, {"verify", source}, {"diff", source, source},
		{"convert", source, filepath.Join(scratch, "out.safetensors")},
	}
	if inData {
		return commands
	}
	if sys.CanMount {
		commands = append(commands, []string{"mount", source, filepath.Join(scratch, "out.mount")})
	}
	return append(commands, []string{"ls", source}, []string{"meta", source})
}

// commandAgainst points all three kinds of address at server.
func commandAgainst(server, home string, args ...string) *exec.Cmd {
	command := exec.Command(binary, args...)
	command.Env = []string{
		"HOME=" + home, "GORACE=" + os.Getenv("GORACE"), "HF_ENDPOINT=" + server, "AWS_ENDPOINT_URL=" + server,
		"AWS_ACCESS_KEY_ID=dummy", "AWS_SECRET_ACCESS_KEY=dummy", "AWS_REGION=us-east-1",
		"AWS_EC2_METADATA_DISABLED=true",
	}
	return command
}

func wantLoudFailure(t *testing.T, fault, server, scratch string, args []string) {
	// Each has a home, and so a cache, of its own. Processes that share one take turns at a block.
	command := commandAgainst(server, t.TempDir(), args...)
	var stderr bytes.Buffer
	command.Stderr = &stderr
	_ = command.Run() // the status tells
	status := command.ProcessState.ExitCode()
	isFailedCheck := status == 1 && args[0] == "verify"
	if status != 3 && !isFailedCheck || !strings.Contains(stderr.String(), "tensorfs: ") {
		t.Errorf("%s: %q exits with %d, and says %q", fault, args, status, &stderr)
	}
	if left, _ := filepath.Glob(filepath.Join(scratch, "out.*")); left != nil {
		t.Errorf("%s: %q leaves %q", fault, args, left)
	}
}

func TestEveryCommandFailsAloudOnEveryFaultOfAServer(t *testing.T) {
	// The file is too large for one request. To a request for all of a file, an answer without a range is right.
	file := fixture.Safetensors(vectors(2, 5<<19))
	var waiting sync.WaitGroup
	defer waiting.Wait()
	try := func(fault, server, source string, isRetried, inData bool) {
		scratch := t.TempDir()
		for _, args := range commandsOn(source, scratch, inData) {
			if isRetried { // these mostly sleep, so they run side by side
				waiting.Go(func() { wantLoudFailure(t, fault, server, scratch, args) })
			} else {
				wantLoudFailure(t, fault, server, scratch, args)
			}
		}
	}
	if !testing.Short() {
		server := resettingServer(t)
		for _, source := range []string{server + "/m.safetensors", "s3://b/m.safetensors", "hf://o/r/m.safetensors"} {
			try("reset on connecting", server, source, true, false)
		}
	}
	for name, fault := range serverFaults {
		if fault.isRetried && testing.Short() {
			continue
		}
		for _, inData := range []bool{false, true} {
			server := faultyServer(t, file, fault, inData)
			sources := []string{server + "/m.safetensors"}
			if !fault.isRetried { // one loop retries for all three, and each further process takes memory
				sources = append(sources, "s3://b/m.safetensors", "hf://o/r/m.safetensors")
			}
			for _, source := range sources {
				try(name, server, source, fault.isRetried, inData)
			}
		}
	}
}

func TestTheFaultyServerWorksWithoutItsFault(t *testing.T) {
	none := serverFault{answer: func(w http.ResponseWriter, r *http.Request,
		healthy http.HandlerFunc) {
		healthy(w, r)
	}}
	tensors := vectors(2, 64<<10)
	server := faultyServer(t, fixture.Safetensors(tensors), none, false)
	for _, source := range []string{server + "/m.safetensors", "s3://b/m.safetensors", "hf://o/r/m.safetensors"} {
		got, err := commandAgainst(server, t.TempDir(), "cat", source, "w01").Output()
		if err != nil || !bytes.Equal(got, tensors["w01"]) {
			t.Errorf("%s gives %d bytes and %v", source, len(got), err)
		}
	}
}
