// Package model is an open model: its tensors, metadata and side files, the files that they come from, and the
// store that reads their bytes. Package load makes a Model from a path or an address, and each transform makes
// one Model from another.
//
// The package imports no format. What other code must know of one comes as [Traits] and [Facts].
// Its subpackages do the work of opening: they find a model's files, detect their format and join them.
//
// Callers may rely on tensors that are sorted by name and have passed [Validate].
// A Model never changes, and is safe for concurrent use until Close.
package model

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"tensorfs/cache"
	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/prefetch"
	"tensorfs/internal/names"
	"tensorfs/internal/source"
	"tensorfs/internal/source/remote"
)

// An Origin is where a model was read from. The models derived from it share it.
type Origin struct {
	Source  string    // an absolute path, or an address without its secrets
	ModTime time.Time // the latest among the files of the weights
	Traits  Traits
	Cache   *cache.Cache
	Store   *array.Store
	Traffic *remote.Traffic // nil for a local model
	// Components are those of a pipeline that have weights.
	Components []string
}

// Model is an open model.
type Model struct {
	origin       Origin
	header       *tensor.Model
	sideFiles    *editedSideFiles
	facts        *Facts
	flags        []string
	journalFlags []string
	changes      *changes // nil for a model as it is stored
	notes        Notes
	files        []source.File     // those that the header may not name
	traffic      []*remote.Traffic // of each source that is remote
	closers      []func() error
}

// A Change is what a model gains over the one that it is made from. What is left out stays as it was.
type Change struct {
	// Header gives other tensors or metadata. Its tensors are sorted in place.
	Header *tensor.Model
	// SideFiles gives other side files altogether, and Put adds, replaces or removes some.
	SideFiles SideFileSet
	Put       []SideFile
	Facts     *Facts
	Notes     Notes
	// Flags are the command-line flags that asked for the change. JournalFlags are the same without --overlay.
	Flags, JournalFlags []string
	// Files are what the model was read from, besides the files that hold its stored tensors.
	Files []source.File
	// With are further models that its tensors come from. It takes over their files and notes, and closes them.
	With []*Model
	// Close releases what the change has opened.
	Close func() error
}

// New returns the model that was read from origin.
func New(origin Origin, contents Change) *Model {
	empty := Model{origin: origin, header: &tensor.Model{}, sideFiles: &editedSideFiles{}, facts: &Facts{}}
	if origin.Traffic != nil {
		empty.traffic = append(empty.traffic, origin.Traffic)
	}
	return empty.Derive(contents)
}

// Derive returns a changed model, and leaves m as it is. Closing the result closes m too.
func (m *Model) Derive(change Change) *Model {
	derived := *m
	derived.notes = slices.Concat(m.notes, change.Notes)
	if change.Header != nil || change.Files != nil || change.With != nil { // else it spares a pass over the tensors
		derived.files = slices.Concat(m.Files(), change.Files)
	}
	derived.flags = slices.Concat(m.flags, change.Flags)
	derived.journalFlags = slices.Concat(m.journalFlags, change.JournalFlags)
	derived.sideFiles = m.sideFiles.with(change.SideFiles, change.Put)
	if change.Header != nil {
		derived.header = change.Header
		names.Sort(change.Header.Tensors)
	}
	if change.Facts != nil {
		derived.facts = change.Facts
		derived.facts.GGUF = cmp.Or(change.Facts.GGUF, m.facts.GGUF)
		derived.facts.HasGivenConfig = change.Facts.HasGivenConfig || m.facts.HasGivenConfig
		if change.Facts.KeyChanges == nil {
			derived.facts.KeyChanges = m.facts.KeyChanges
		}
	}
	for _, other := range change.With {
		derived.notes = append(derived.notes, other.notes...)
		derived.files = append(derived.files, other.Files()...)
		derived.closers = slices.Concat(other.closers, derived.closers)
		derived.traffic = slices.Concat(derived.traffic, other.traffic)
	}
	if change.Close != nil {
		derived.closers = append([]func() error{change.Close}, derived.closers...)
	}
	return &derived
}

// Header returns the tensors, sorted bytewise by name, and the metadata. The caller must not change them.
func (m *Model) Header() *tensor.Model { return m.header }

// Find returns the first tensor of that name.
func (m *Model) Find(name string) (*tensor.Tensor, bool) {
	i, found := names.Search(m.header.Tensors, name)
	if !found {
		return nil, false
	}
	return &m.header.Tensors[i], true
}

// Follow starts to prefetch the tensors ahead of a reader that reads these in turn. They are sorted by name.
func (m *Model) Follow(tensors []tensor.Tensor) *prefetch.Follower {
	limits := prefetch.Limits{
		MaxDecoded: m.Cache().Stats().Limit / 4,
		Workers:    runtime.GOMAXPROCS(0),
		Metered:    m.IsRemote(),
	}
	if limits.Metered {
		limits.Workers = max(limits.Workers, 8) // they mostly wait
		limits.MaxDecoded = source.PrefetchLimit(m.Cache())
	}
	return prefetch.New(tensors, m.Store().Prefetch, limits)
}

// Source returns the absolute path that was opened, or the address without its secrets.
func (m *Model) Source() string { return m.origin.Source }

// ModTime returns when a file of the model's weights was last written.
func (m *Model) ModTime() time.Time { return m.origin.ModTime }

// Cache returns the cache that parts are decoded into.
func (m *Model) Cache() *cache.Cache { return m.origin.Cache }

// Store returns the store that opens the model's parts.
func (m *Model) Store() *array.Store { return m.origin.Store }

// IsRemote reports whether any of the model's bytes come over the network.
func (m *Model) IsRemote() bool { return m.traffic != nil }

// Traffic returns the requests made and the bytes received so far.
func (m *Model) Traffic() (requests, bytes int64) {
	for _, t := range m.traffic {
		requests += t.Requests.Load()
		bytes += t.Bytes.Load()
	}
	return requests, bytes
}

// Notes are what the user should be told about how a model was read.
type Notes []string

// Addf adds a note.
func (n *Notes) Addf(format string, args ...any) { *n = append(*n, fmt.Sprintf(format, args...)) }

// Notes returns the model's notes, oldest first.
func (m *Model) Notes() Notes { return slices.Clone(m.notes) }

// Close closes the files of the model, and of those that it was derived from.
func (m *Model) Close() (err error) {
	for _, release := range m.closers {
		err = errors.Join(err, release())
	}
	return err
}

// Flags returns the flags that made this model from the stored one. They are for showing to the user.
// Code that must know what was done asks [Model.Facts].
func (m *Model) Flags() []string { return slices.Clone(m.flags) }

// JournalFlags returns the flags that a new overlay's journal records. --overlay is not among them,
// since an overlay may be moved.
func (m *Model) JournalFlags() []string { return slices.Clone(m.journalFlags) }

// Borrowed returns the same model, but closing it, or what is derived from it, leaves m open.
func (m *Model) Borrowed() *Model {
	borrowed := *m
	borrowed.closers = nil
	return &borrowed
}
