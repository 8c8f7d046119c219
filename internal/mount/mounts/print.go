package mounts

import (
	"fmt"
	"strings"
	"time"

	"tensorfs/internal/cli/term"
)

const errorsShown = 5

// String returns the mount's health as a few lines of safe text.
func (h Health) String() string {
	lines := []string{h.Mountpoint}
	add := func(label, format string, args ...any) {
		lines = append(lines, fmt.Sprintf("  %-8s", label)+fmt.Sprintf(format, args...))
	}
	add("source", "%s", h.Source)
	switch h.State {
	case Dead:
		add("state", "dead: its server is gone; run `tensorfs unmount %s`", term.Word(h.Mountpoint))
	case Stuck:
		add("state", "stuck: its server did not answer within %v", patience)
	case Unreadable:
		add("state", "not readable by this user")
	case Live:
		add("state", "live since %s, pid %d", h.Started.Local().Format(time.DateTime), h.PID)
		add("model", "%s, %s", h.Format, term.Count(h.Tensors, "tensor", "tensors"))
		add("served", "%s, %s", term.Bytes(h.BytesServed), term.Count(h.OpenFiles, "open file", "open files"))
		add("cache", "%s, %s, %s, %s written", term.Count(h.Cache.Hits, "hit", "hits"),
			term.Count(h.Cache.Misses, "miss", "misses"),
			term.Count(h.Cache.Evictions, "eviction", "evictions"), term.Bytes(h.Cache.BytesWritten))
		add("", "up to %s in %s", term.Bytes(h.Cache.Limit), h.Cache.Dir)
		if h.Network.Requests > 0 {
			add("network", "%s, %s", term.Count(h.Network.Requests, "request", "requests"), term.Bytes(h.Network.BytesFetched))
		}
		earlier := max(len(h.Errors)-errorsShown, 0)
		if earlier > 0 {
			add("errors", "%d earlier, which --json shows", earlier)
		}
		for _, e := range h.Errors[earlier:] {
			add("error", "%s: %s, last at %s", e.Path, term.Count(e.Count, "time", "times"), e.Time.Local().Format(time.DateTime))
			add("", "%s", e.Error)
		}
	}
	for i, line := range lines {
		lines[i] = term.Safe(line)
	}
	return strings.Join(lines, "\n")
}
