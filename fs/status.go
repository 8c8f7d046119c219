package fs

import (
	"encoding/json"
	"errors"
	"log"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/internal/mount/status"
	"tensorfs/internal/source/remote"
)

const recentErrors = 20

// journal keeps what status.json tells of the server's work.
type journal struct {
	log                        *log.Logger // or nil
	started                    time.Time
	bytesServed, passedThrough atomic.Int64

	mu     sync.Mutex
	errors []status.Error
}

// fail records why a request failed, and returns the errno for it.
func (j *journal) fail(path string, err error) fuse.Status {
	latest := status.Error{Time: time.Now().Truncate(time.Second), Path: path, Error: err.Error(), Count: 1}
	j.mu.Lock()
	defer j.mu.Unlock()
	same := func(e status.Error) bool { return e.Path == latest.Path && e.Error == latest.Error }
	if i := slices.IndexFunc(j.errors, same); i >= 0 {
		latest.Count += j.errors[i].Count
		j.errors = slices.Delete(j.errors, i, i+1)
	} else if j.log != nil {
		j.log.Printf("%q: %v", path, err)
	}
	j.errors = append(j.errors[max(0, len(j.errors)-recentErrors+1):], latest)

	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return fuse.Status(unix.ENOSPC)
	}
	return fuse.EIO
}

func (j *journal) recent() []status.Error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return append([]status.Error{}, j.errors...)
}

// report renders status.json.
func (f *fileSystem) report(s *served) []byte {
	header := s.model.Header()
	requests, fetched := s.model.Traffic()
	flags := append([]string{}, s.model.Flags()...)
	if f.overlay != "" {
		flags = append(flags, "--writable")
	}
	text, _ := json.MarshalIndent(status.Report{ // plain fields cannot fail
		PID:              os.Getpid(),
		Source:           s.model.Source(),
		Flags:            flags,
		Mountpoint:       f.mountpoint,
		Format:           header.Format,
		Tensors:          len(header.Tensors),
		Started:          f.journal.started.Truncate(time.Second),
		OpenFiles:        f.handles.count(func(h *handle) bool { return h.data != nil }),
		Goroutines:       runtime.NumGoroutine(),
		BytesServed:      f.journal.bytesServed.Load(),
		PassthroughOpens: f.journal.passedThrough.Load(),
		Cache:            status.Cache(s.model.Cache().Stats()),
		Network:          status.Network{Requests: requests, BytesFetched: fetched, Waiting: remote.Waiting()},
		Errors:           f.journal.recent(),
	}, "", "  ")
	return append(text, '\n')
}
