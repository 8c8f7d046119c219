package mounts

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/internal/mount/status"
)

// Timeout is how long a server may take to answer before it counts as stuck.
const Timeout = 3 * time.Second

// State says whether a mount can be used.
type State string

// The states of a mount.
const (
	Live       State = "live"
	Dead       State = "dead"       // its server is gone
	Stuck      State = "stuck"      // its server does not answer
	Unreadable State = "unreadable" // as a rule, another user's
)

// Health is the result of probing a mount.
type Health struct {
	Mountpoint     string `json:"mountpoint"`
	Source         string `json:"source"`
	State          State  `json:"state"`
	*status.Report        // nil unless the mount is live
}

// Probe asks all the mounts for their reports at once, and waits a few seconds at most.
func Probe(list []Mount) []Health {
	healths := make([]Health, len(list))
	var group sync.WaitGroup
	for i, mount := range list {
		group.Go(func() { healths[i] = mount.probe() })
	}
	group.Wait()
	return healths
}

func (m Mount) probe() Health {
	answer := make(chan Health, 1)
	go func() { answer <- m.ask() }()
	select {
	case health := <-answer:
		return health
	case <-time.After(Timeout):
		return m.inState(Stuck)
	}
}

func (m Mount) ask() Health {
	// The kernel answers a stat from its cache, but never a statfs.
	err := unix.Statfs(m.Dir, new(unix.Statfs_t))
	if errors.Is(err, unix.ENOTCONN) || errors.Is(err, unix.ECONNABORTED) {
		return m.inState(Dead)
	}
	var report status.Report
	text, err := os.ReadFile(filepath.Join(m.Dir, status.Path))
	if err != nil || json.Unmarshal(text, &report) != nil {
		return m.inState(Unreadable)
	}
	return Health{Mountpoint: m.Dir, Source: report.Source, State: Live, Report: &report}
}

func (m Mount) inState(state State) Health {
	return Health{Mountpoint: m.Dir, Source: m.Source, State: state}
}
