// Package health prints what `tensorfs status` shows. Paths and errors come out escaped.
package health

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"tensorfs/internal/cli/term"
	"tensorfs/internal/mount/mounts"
	"tensorfs/internal/mount/status"
	"tensorfs/internal/names"
	"tensorfs/internal/phrase"
)

const errorsShown = 5 // so that a mount fits on a screen

// Print writes a few lines for each mount.
func Print(w io.Writer, healths []mounts.Health) error {
	var blocks []string
	for _, h := range healths {
		blocks = append(blocks, describe(h))
	}
	_, err := fmt.Fprintln(w, cmp.Or(strings.Join(blocks, "\n\n"), "No models are mounted."))
	return err
}

func describe(h mounts.Health) string {
	lines := []string{h.Mountpoint}
	add := func(label, format string, args ...any) {
		lines = append(lines, fmt.Sprintf("  %-8s", label)+fmt.Sprintf(format, args...))
	}
	add("source", "%s", h.Source)
	switch h.State {
	case mounts.Dead:
		add("state", "dead: its server is gone; run `tensorfs unmount %s`", names.ShellWord(h.Mountpoint))
	case mounts.Stuck:
		add("state", "stuck: its server did not answer within %v", mounts.Patience)
		add("", "`tensorfs unmount %s` frees its readers", names.ShellWord(h.Mountpoint))
	case mounts.Unreadable:
		add("state", "not readable by this user")
	case mounts.Live:
		add("state", "live since %s, pid %d", h.Started.Local().Format(time.DateTime), h.PID)
		if h.Format != status.ManyModels {
			add("model", "%s, %s", h.Format, phrase.Tensors(h.Tensors))
		}
		if len(h.Flags) > 0 {
			words := make([]string, len(h.Flags))
			for i, flag := range h.Flags {
				words[i] = names.ShellWord(flag)
			}
			add("flags", "%s", strings.Join(words, " "))
		}
		for _, note := range h.Notes {
			add("note", "%s", note)
		}
		add("served", "%s, %s", phrase.Bytes(h.BytesServed), phrase.Count(h.OpenFiles, "open file", "open files"))
		add("cache", "%s, %s, %s, %s written", phrase.Count(h.Cache.Hits, "hit", "hits"),
			phrase.Count(h.Cache.Misses, "miss", "misses"),
			phrase.Count(h.Cache.Evictions, "eviction", "evictions"), phrase.Bytes(h.Cache.BytesWritten))
		add("", "up to %s in %s", phrase.Bytes(h.Cache.Limit), h.Cache.Dir)
		if h.Network.Requests > 0 {
			add("network", "%s, %s", phrase.Count(h.Network.Requests, "request", "requests"), phrase.Bytes(h.Network.BytesFetched))
		}
		if h.Network.Waiting != "" {
			add("", "%s", h.Network.Waiting)
		}
		earlier := max(len(h.Errors)-errorsShown, 0)
		if earlier > 0 {
			add("errors", "%d earlier, which --json shows", earlier)
		}
		for _, e := range h.Errors[earlier:] {
			add("error", "%s: %s, last at %s", e.Path, phrase.Count(e.Count, "time", "times"), e.Time.Local().Format(time.DateTime))
			add("", "%s", e.Error)
		}
	}
	for i, line := range lines {
		lines[i] = term.Safe(line)
	}
	return strings.Join(lines, "\n")
}
