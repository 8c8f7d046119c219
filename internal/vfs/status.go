package vfs

import (
	"encoding/json"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tensorfs/internal/mount/status"
	"tensorfs/internal/source/remote"
)

// status.json lists this many of the latest errors, and of the latest notes on models that were opened on demand.
const (
	maxRecentErrors = 20
	maxRecentNotes  = 100
)

// activity is what status.json says about the server's work.
type activity struct {
	started          time.Time
	openFiles        atomic.Int64
	bytesServed      atomic.Int64
	passthroughOpens atomic.Int64

	mu     sync.Mutex
	errors []status.Error // oldest first
	notes  []string       // oldest first
}

// Report records why a request for a path failed. Repeats of a recent failure are counted, and not logged again.
func (f *FS) Report(path string, err error) {
	latest := status.Error{Time: time.Now().Truncate(time.Second), Path: path, Error: err.Error(), Count: 1}
	isSame := func(e status.Error) bool { return e.Path == latest.Path && e.Error == latest.Error }
	a := &f.activity
	a.mu.Lock()
	defer a.mu.Unlock()
	if i := slices.IndexFunc(a.errors, isSame); i >= 0 {
		latest.Count += a.errors[i].Count
		a.errors = slices.Delete(a.errors, i, i+1)
	} else if f.options.Log != nil {
		f.options.Log.Printf("%q: %v", path, err)
	}
	a.errors = appendRecent(a.errors, latest, maxRecentErrors)
}

// reportNotes records the notes of the model that was opened at a path.
func (f *FS) reportNotes(path string, notes []string) {
	a := &f.activity
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, note := range notes {
		line := path + ": " + note
		if slices.Contains(a.notes, line) {
			continue
		}
		a.notes = appendRecent(a.notes, line, maxRecentNotes)
		if f.options.Log != nil {
			f.options.Log.Printf("%q: note: %s", path, note)
		}
	}
}

// appendRecent appends to a list, and drops its oldest element once it would pass the limit.
func appendRecent[T any](list []T, latest T, limit int) []T {
	return append(list[max(0, len(list)-limit+1):], latest)
}

// renderStatus returns the text of a snapshot's status.json.
func (f *FS) renderStatus(s *snapshot) []byte {
	requests, fetched := s.model.Traffic()
	a := &f.activity
	report := status.Report{
		PID:              os.Getpid(),
		Source:           s.model.Source(),
		Flags:            append([]string{}, s.model.Flags()...),
		Mountpoint:       f.options.Mountpoint,
		Identity:         f.options.Identity,
		Format:           s.model.Header().Format,
		Tensors:          len(s.model.Header().Tensors),
		Started:          a.started.Truncate(time.Second),
		OpenFiles:        a.openFiles.Load(),
		Goroutines:       runtime.NumGoroutine(),
		BytesServed:      a.bytesServed.Load(),
		PassthroughOpens: a.passthroughOpens.Load(),
		Cache:            status.Cache(s.model.Cache().Stats()),
		Network:          status.Network{Requests: requests, BytesFetched: fetched, Waiting: remote.Waiting()},
		Notes:            append([]string{}, s.model.Notes()...),
	}
	f.namespace.amendStatus(&report)
	a.mu.Lock()
	report.Errors = append([]status.Error{}, a.errors...)
	if s == f.top {
		report.Notes = append(report.Notes, a.notes...)
	}
	a.mu.Unlock()
	text, _ := json.MarshalIndent(report, "", "  ") // plain fields cannot fail
	return append(text, '\n')
}
