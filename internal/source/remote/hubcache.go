package remote

import (
	"encoding/json"
	"fmt"
	"time"
)

// What the hub says is kept in the cache beside the blocks, which are of no use offline without it.

func (r *repository) factKey(what string) string {
	return fmt.Sprintf("%s at(%s) %q", r.identity(), r.state.Commit, what)
}

// loadFact reports whether it found a fact about the commit in the cache.
// While the hub has to be asked for the commit, it is asked for the rest too.
func (r *repository) loadFact(what string, into any) bool {
	return r.commitIsKnown && json.Unmarshal(r.cache.Load(r.factKey(what)), into) == nil
}

func (r *repository) storeFact(what string, fact any) {
	if key := r.factKey(what); r.state.Commit != "" && r.cache.Load(key) == nil {
		r.store(key, fact)
	}
}

func (r *repository) store(key string, value any) {
	if text, err := json.Marshal(value); err == nil {
		_ = r.cache.Store(key, text) // a model can be listed without a cache
	}
}

// A resolvedRevision is the commit that a revision stood for, and since when that is known.
type resolvedRevision struct {
	Commit string
	Time   time.Time
}

func (r *repository) revisionKey() string {
	return fmt.Sprintf("%s revision(%q)", r.identity(), r.revision)
}

// lastResolved returns our own and that of huggingface_hub, each of which may be empty.
func (r *repository) lastResolved() (ours, theirs resolvedRevision) {
	_ = json.Unmarshal(r.cache.Load(r.revisionKey()), &ours)
	return ours, r.downloads.resolve(r.revision)
}

// lastCommit returns what the revision stood for when it was last seen from this machine, or "".
func (r *repository) lastCommit() string {
	ours, theirs := r.lastResolved()
	if theirs.Time.After(ours.Time) {
		return theirs.Commit
	}
	return ours.Commit
}

// storeCommit records what the revision stands for, unless lastCommit would already say so.
func (r *repository) storeCommit() {
	ours, theirs := r.lastResolved()
	isNew := ours.Commit != r.state.Commit || theirs.Commit != r.state.Commit && theirs.Time.After(ours.Time)
	if isNew && !r.commitIsKnown && r.state.Commit != "" {
		r.store(r.revisionKey(), resolvedRevision{Commit: r.state.Commit, Time: time.Now()})
	}
}
