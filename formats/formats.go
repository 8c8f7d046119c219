// Package formats reads a model of any supported format, with no mount.
//
// The format is detected from a file's content, and opening reads headers only. The
// packages beneath this one parse them; safetensors and zt also write, and
// package fs mounts an open [Model].
//
// # Errors
//
// Errors name the file. With [errors.Is] they match [ErrNotFound], [ErrType],
// one of the kinds in package tensor, or an error of io/fs such as ErrNotExist
// or, after [Model.Close], ErrClosed.
//
// # How long bytes stay valid
//
// [Tensor.Bytes], [Slice] and [Tensor.Float32] make no copy of data that is
// stored as it is served. Treat what they return as read-only, and as valid
// until [Model.Close]. As with any mapping, touching it after the file has been
// cut short raises SIGBUS, and a rewrite in place shows through. [Tensor.Open]
// and [Options].NoMmap have neither risk.
package formats

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"tensorfs/formats/tensor"
	"tensorfs/internal/model"
	"tensorfs/internal/model/load"
	"tensorfs/internal/names"
	"tensorfs/internal/recipe"
)

var (
	// ErrNotFound is for a tensor or a part that the model does not have.
	ErrNotFound = errors.New("not found")
	// ErrType is for a tensor whose type or layout is not the one asked for.
	ErrType = errors.New("wrong type")
)

// Options change how a model is read. The zero value gives the defaults.
type Options struct {
	// CacheDir is where decoded parts are kept: $XDG_CACHE_HOME/tensorfs if empty.
	CacheDir string
	// CacheSize is the cache's limit in bytes. If zero, it is the one that the folder
	// remembers, 10 GiB at first. A larger one raises that; a smaller one is not remembered.
	CacheSize int64
	// NoVerify serves parts without checking their digests.
	NoVerify bool
	// NoMmap reads files instead of mapping them. That is slower, but even a
	// read that races a writer of the source then gets right bytes or an error.
	NoMmap bool
}

func (o *Options) internal() load.Options {
	if o == nil {
		return load.Options{}
	}
	return load.Options{CacheDir: o.CacheDir, CacheSize: o.CacheSize, NoVerify: o.NoVerify, NoMmap: o.NoMmap}
}

// Model is an open model. It and its tensors are safe for concurrent use, up to the call of Close.
type Model model.Model

// Open opens a model file, a shard index or a model's folder, by its path or by an
// http://, https://, hf:// or s3:// address. options may be nil.
func Open(source string, options *Options) (*Model, error) {
	return OpenContext(context.Background(), source, options)
}

// OpenContext is [Open], and gives up once ctx ends, with an error that matches ctx's.
// ctx bounds only the opening: the model stays usable after it has ended.
func OpenContext(ctx context.Context, source string, options *Options) (*Model, error) {
	return OpenWith(ctx, source, options)
}

// OpenBytes opens a model of one file that is in memory. It makes no copy, so
// data must not change until Close. A lone array is named "model". options may be nil.
//
// A compressed tensor is decoded on the cache's disk and stays only while it is
// open, since no later open could find it. So CacheSize has no effect.
func OpenBytes(data []byte, options *Options) (*Model, error) {
	m, err := load.Bytes(data, options.internal())
	return (*Model)(m), err
}

// OpenWith is [OpenContext] for the model that flags make of the source. They are those that change
// a model on the command line, such as "--dequantize" or "--dtype=bfloat16". A flag that is wrong,
// in itself or for this model, gives an error that matches [io/fs.ErrInvalid].
func OpenWith(ctx context.Context, source string, options *Options, flags ...string) (*Model, error) {
	r, err := recipe.Parse(flags)
	if err != nil {
		return nil, err
	}
	m, err := r.Open(ctx, source, options.internal())
	return (*Model)(m), err
}

func (m *Model) inner() *model.Model   { return (*model.Model)(m) }
func (m *Model) header() *tensor.Model { return m.inner().Header() }

// Close releases the model's files. Unmount it first.
func (m *Model) Close() error { return m.inner().Close() }

// Format returns the format's name, such as "zt" or "gguf", and its version, if it has one.
func (m *Model) Format() (name, version string) { return m.header().Format, m.header().Version }

// Len returns the number of tensors.
func (m *Model) Len() int { return len(m.header().Tensors) }

// Names returns the tensors' names, sorted bytewise. Some formats allow a name to repeat.
func (m *Model) Names() []string {
	names := make([]string, 0, m.Len())
	for t := range m.Tensors() {
		names = append(names, t.Name())
	}
	return names
}

// Tensors returns all tensors, in the order of [Model.Names].
func (m *Model) Tensors() iter.Seq[*Tensor] {
	return func(yield func(*Tensor) bool) {
		for i := range m.header().Tensors {
			if !yield(&Tensor{model: m.inner(), record: &m.header().Tensors[i]}) {
				return
			}
		}
	}
}

// Has reports whether a tensor has that name.
func (m *Model) Has(name string) bool {
	_, found := m.inner().Find(name)
	return found
}

// Tensor returns the tensor of that name, or the first in the file if there are several.
func (m *Model) Tensor(name string) (*Tensor, error) {
	t, found := m.inner().Find(name)
	if !found {
		return nil, fmt.Errorf("%s: tensor %q: %w", m.inner().Source(), name, ErrNotFound)
	}
	return &Tensor{model: m.inner(), record: t}, nil
}

// Metadata returns the value for a key of the file's own metadata, which the
// caller must not change. [tensor.Model] lists the kinds of value.
func (m *Model) Metadata(key string) (value any, found bool) {
	value, found = m.header().Metadata[key]
	return value, found
}

// MetadataKeys returns the keys of the file's own metadata, sorted.
func (m *Model) MetadataKeys() []string { return slices.Sorted(maps.Keys(m.header().Metadata)) }

// Summary returns a table of the tensors, in the order of `tensorfs ls`, with the
// model's own text escaped. It is for people, and its form may change.
func (m *Model) Summary() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	row := func(cells ...string) {
		for i, cell := range cells {
			quoted := strconv.QuoteToGraphic(cell)
			cells[i] = quoted[1 : len(quoted)-1]
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	header := m.header()
	row(strings.TrimSpace("format: " + header.Format + " " + header.Version))
	row("NAME", "DTYPE", "SHAPE", "BYTES", "LAYOUT")
	all, _ := names.Select(header.Tensors, nil)
	for _, i := range all {
		t := &header.Tensors[i]
		layout := t.Layout
		if err := t.Err(); err != nil {
			layout += "; error: " + err.Error()
		}
		row(t.Name, t.DType.String(), t.Shape.String(), strconv.FormatInt(t.Size(), 10), layout)
	}
	_ = table.Flush() // a Builder cannot fail
	return text.String()
}
