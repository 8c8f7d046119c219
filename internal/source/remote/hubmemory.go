package remote

import (
	"encoding/json"
	"fmt"
	"time"
)

// What the hub told is kept in the cache beside the blocks, which are of no use offline without it.

func (r *repository) factKey(what string) string {
	return fmt.Sprintf("%s at(%s) %q", r.identity(), r.state.Commit, what)
}

// recall reports whether it found a fact about the commit. While the hub has to be asked for the commit, it is asked for the rest too.
func (r *repository) recall(what string, into any) bool {
	return r.recalls && json.Unmarshal(r.cache.Load(r.factKey(what)), into) == nil
}

func (r *repository) remember(what string, fact any) {
	if key := r.factKey(what); r.state.Commit != "" && r.cache.Load(key) == nil {
		r.store(key, fact)
	}
}

func (r *repository) store(key string, value any) {
	if text, err := json.Marshal(value); err == nil {
		_ = r.cache.Store(key, text) // a model can be listed without a cache
	}
}

// A sighting is the commit that a revision stood for, and since when that is known.
type sighting struct {
	Commit string
	Time   time.Time
}

func (r *repository) revisionKey() string {
	return fmt.Sprintf("%s revision(%q)", r.identity(), r.revision)
}

// lastSightings returns our own and that of huggingface_hub, each of which may be empty.
func (r *repository) lastSightings() (ours, theirs sighting) {
	_ = json.Unmarshal(r.cache.Load(r.revisionKey()), &ours)
	return ours, r.downloads.sighting(r.revision)
}

// lastCommit returns what the revision stood for when it was last seen from this machine, or "".
func (r *repository) lastCommit() string {
	ours, theirs := r.lastSightings()
	if theirs.Time.After(ours.Time) {
		return theirs.Commit
	}
	return ours.Commit
}

func (r *repository) rememberCommit() {
	ours, theirs := r.lastSightings()
	isNews := ours.Commit != r.state.Commit || theirs.Commit != r.state.Commit && theirs.Time.After(ours.Time)
	if isNews && !r.recalls && r.state.Commit != "" {
		r.store(r.revisionKey(), sighting{r.state.Commit, time.Now()})
	}
}
