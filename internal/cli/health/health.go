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

// A block is the lines about one mount.
type block []string

func (b *block) add(label, format string, args ...any) {
	*b = append(*b, term.Safe(fmt.Sprintf("  %-8s", label)+fmt.Sprintf(format, args...)))
}

func describe(h mounts.Health) string {
	b := block{term.Safe(h.Mountpoint)}
	b.add("source", "%s", h.Source)
	switch h.State {
	case mounts.Dead:
		b.add("state", "dead: its server is gone; run `tensorfs unmount %s`", names.ShellWord(h.Mountpoint))
	case mounts.Stuck:
		b.add("state", "stuck: its server did not answer within %v", mounts.Timeout)
		b.add("", "`tensorfs unmount %s` frees its readers", names.ShellWord(h.Mountpoint))
	case mounts.Unreadable:
		b.add("state", "not readable by this user")
	case mounts.Live:
		b.add("state", "live since %s, pid %d", localTime(h.Started), h.PID)
		b.addModel(h.Report)
		b.addCounters(h.Report)
		b.addErrors(h.Errors)
	}
	return strings.Join(b, "\n")
}

func localTime(t time.Time) string { return t.Local().Format(time.DateTime) }

func (b *block) addModel(r *status.Report) {
	if r.Format != status.ManyModels {
		b.add("model", "%s, %s", r.Format, phrase.Tensors(r.Tensors))
	}
	if len(r.Flags) > 0 {
		words := make([]string, len(r.Flags))
		for i, flag := range r.Flags {
			words[i] = names.ShellWord(flag)
		}
		b.add("flags", "%s", strings.Join(words, " "))
	}
	for _, note := range r.Notes {
		b.add("note", "%s", note)
	}
}

func (b *block) addCounters(r *status.Report) {
	b.add("served", "%s, %s", phrase.Bytes(r.BytesServed), phrase.Count(r.OpenFiles, "open file", "open files"))
	b.add("cache", "%s, %s, %s, %s written",
		phrase.Count(r.Cache.Hits, "hit", "hits"),
		phrase.Count(r.Cache.Misses, "miss", "misses"),
		phrase.Count(r.Cache.Evictions, "eviction", "evictions"),
		phrase.Bytes(r.Cache.BytesWritten))
	b.add("", "up to %s in %s", phrase.Bytes(r.Cache.Limit), r.Cache.Dir)
	if r.Network.Requests > 0 {
		requests := phrase.Count(r.Network.Requests, "request", "requests")
		b.add("network", "%s, %s", requests, phrase.Bytes(r.Network.BytesFetched))
	}
	if r.Network.Waiting != "" {
		b.add("", "%s", r.Network.Waiting)
	}
}

func (b *block) addErrors(errs []status.Error) {
	earlier := max(len(errs)-errorsShown, 0)
	if earlier > 0 {
		b.add("errors", "%d earlier, which --json shows", earlier)
	}
	for _, e := range errs[earlier:] {
		b.add("error", "%s: %s, last at %s", e.Path, phrase.Count(e.Count, "time", "times"), localTime(e.Time))
		b.add("", "%s", e.Error)
	}
}
