// Package formats opens a model of any supported format.
//
// The format is told by a file's content. Opening reads headers only; the
// packages beneath this one parse them, and package fs mounts the result.
package formats

import "tensorfs/internal/model"

// Options change how a model is read. The zero value gives the defaults.
type Options struct {
	// CacheDir is where decoded parts are kept: $XDG_CACHE_HOME/tensorfs if empty.
	CacheDir string
	// CacheSize is the cache's limit in bytes: 10 GiB if zero.
	CacheSize int64
	// NoVerify serves parts without checking their digests.
	NoVerify bool
	// NoMmap reads files instead of mapping them. That is slower, but even a
	// read that races a writer of the source then gets right bytes or an error.
	NoMmap bool
}

// Model is an open model. It is safe for concurrent use until it is closed.
type Model model.Model

// Open opens a model file, a shard index or a model's folder. options may be nil.
// Errors name the file, and match the kinds in package tensor or io/fs.
func Open(source string, options *Options) (*Model, error) {
	if options == nil {
		options = &Options{}
	}
	m, err := model.Open(source, model.Options(*options))
	return (*Model)(m), err
}

// Close releases the model's files. Unmount it first.
func (m *Model) Close() error { return (*model.Model)(m).Close() }
