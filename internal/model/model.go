// Package model opens a source as one model: it finds the file, tells the
// format by content, joins shards, and checks what the parsers claim.
package model

import (
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"tensorfs/cache"
	"tensorfs/formats/tensor"
	"tensorfs/internal/array/prefetch"
	"tensorfs/internal/content"
	"tensorfs/internal/source"
	"tensorfs/internal/source/remote"
)

// Options are those of package formats.
type Options struct {
	CacheDir  string
	CacheSize int64
	NoVerify  bool
	NoMmap    bool
}

// Model is an open model. It is safe for concurrent use until Close.
type Model struct {
	header  *tensor.Model
	source  string
	main    source.File
	notes   []string
	others  []string                    // the folder's models that were passed over
	indexes map[tensor.File]*shardIndex // only while loading
	folder  *source.Folder
	cache   *cache.Cache
	store   *content.Store
	traffic *remote.Traffic // nil for a local model
}

// Open reads the headers of a file, a shard index, a model folder or a copied mount.
// Its errors name the file.
func Open(location string, options Options) (*Model, error) {
	if remote.IsAddress(location) {
		return openRemote(location, options)
	}
	folder, name, err := source.Locate(location, !options.NoMmap)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", location, err)
	}
	absolute, err := filepath.Abs(location)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", location, err)
	}
	return open(folder, location, absolute, name, options)
}

// OpenBytes reads the header of a model of one file that is in memory.
func OpenBytes(data []byte, options Options) (*Model, error) {
	options.CacheSize = 1 // keeps and evicts nothing: no later open could find what this one decodes
	return open(source.InMemory(data), source.MemoryName, source.MemoryName, source.MemoryName, options)
}

func open(folder *source.Folder, location, absolute, name string, options Options) (*Model, error) {
	m := &Model{source: absolute, folder: folder, cache: cache.New(options.CacheDir, options.CacheSize)}
	return m.open(location, name, options)
}

func (m *Model) open(location, name string, options Options) (*Model, error) {
	m.store = content.NewStore(m.cache, !options.NoVerify, !options.NoMmap)
	if err := m.load(location, name); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func (m *Model) load(location, name string) (err error) {
	m.indexes = map[tensor.File]*shardIndex{}
	defer clear(m.indexes)
	chosen := name == ""
	if chosen {
		if name, err = m.choose(); err != nil {
			return fmt.Errorf("%s: %w", location, err)
		}
	}
	if name == "" {
		err = m.loadTree()
	} else {
		err = m.loadFile(name, chosen)
	}
	if err == nil {
		m.folder.HeadersRead(m.header.Tensors)
		sortByName(m.header.Tensors)
	}
	return err
}

func (m *Model) loadFile(name string, chosen bool) error {
	file, err := m.folder.File(name)
	if err == nil {
		m.main = file
		m.header, err = m.parse(file, chosen)
	}
	if len(m.others) > 0 {
		others := "the folder also holds " + someOf(m.others)
		m.note("using %s; %s", m.folder.Path(name), others)
		if err != nil {
			err = fmt.Errorf("%w (%s)", err, others)
		}
	}
	if err != nil {
		return fmt.Errorf("%s: %w", m.folder.Path(name), err)
	}
	if len(m.header.Tensors) == 0 {
		m.note("%s holds no tensors, only metadata or the data of another file", m.folder.Path(name))
	}
	return nil
}

// sortByName keeps the file's order among equal names. It sorts positions and
// then moves each tensor once, as a stable sort of large elements is slow.
func sortByName(tensors []tensor.Tensor) {
	from := make([]int32, len(tensors))
	for i := range from {
		from[i] = int32(i)
	}
	slices.SortFunc(from, func(a, b int32) int {
		if order := strings.Compare(tensors[a].Name, tensors[b].Name); order != 0 {
			return order
		}
		return int(a - b)
	})
	for start := range from {
		first, at := tensors[start], start
		for int(from[at]) != start {
			next := int(from[at])
			tensors[at], from[at] = tensors[next], int32(at)
			at = next
		}
		tensors[at], from[at] = first, int32(at)
	}
}

// Header returns what the files say, with the tensors sorted bytewise by name.
func (m *Model) Header() *tensor.Model { return m.header }

// Follow starts to prepare the tensors ahead of a reader that goes through these, which are sorted by name.
func (m *Model) Follow(tensors []tensor.Tensor) *prefetch.Follower {
	limits := prefetch.Limits{Room: m.cache.Stats().Limit / 4, Workers: runtime.GOMAXPROCS(0), Metered: m.IsRemote()}
	if limits.Metered {
		limits.Workers = max(limits.Workers, 8) // they mostly wait
	}
	return prefetch.New(tensors, m.store.Prepare, limits)
}

// Find returns the first tensor of that name.
func (m *Model) Find(name string) (*tensor.Tensor, bool) {
	i, found := slices.BinarySearchFunc(m.header.Tensors, name, func(t tensor.Tensor, name string) int { return strings.Compare(t.Name, name) })
	if !found {
		return nil, false
	}
	return &m.header.Tensors[i], true
}

// Source returns the absolute path that was opened, or the address without its secrets.
func (m *Model) Source() string { return m.source }

// ModTime returns when the model's main file was last written.
func (m *Model) ModTime() time.Time { return m.main.ModTime() }

// Notes returns what the user should be told about how the source was read.
func (m *Model) Notes() []string { return m.notes }

// Cache returns the cache that parts are decoded into.
func (m *Model) Cache() *cache.Cache { return m.cache }

// Content returns the store that opens the model's parts.
func (m *Model) Content() *content.Store { return m.store }

// Close closes the model's files.
func (m *Model) Close() error {
	defer m.cache.Close() // decoders fail at their next read
	return m.folder.Close()
}

func (m *Model) note(format string, args ...any) {
	m.notes = append(m.notes, fmt.Sprintf(format, args...))
}
