// Package load opens a path or an address as a model. It wires its siblings together:
// choose picks a folder's file, shards and detect read it, copied reads a copied mount,
// pipeline a diffusers pipeline, and companion finds the side files.
//
// Opening reads headers only. Errors name the file, and leave nothing open.
package load

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"tensorfs/cache"
	"tensorfs/formats/gguf"
	"tensorfs/formats/tensor"
	"tensorfs/formats/tensorflow"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/model/choose"
	"tensorfs/internal/model/companion"
	"tensorfs/internal/model/copied"
	"tensorfs/internal/model/pipeline"
	"tensorfs/internal/model/shards"
	"tensorfs/internal/names"
	"tensorfs/internal/parse/training"
	"tensorfs/internal/source"
	"tensorfs/internal/source/ollama"
	"tensorfs/internal/source/remote"
)

// Options are those of package formats, which explains them, and two more.
type Options struct {
	CacheDir  string
	CacheSize int64
	NoVerify  bool
	NoMmap    bool
	// Shared, if set, is used in place of a cache of the model's own, and is left open.
	Shared *cache.Cache
	// PrefersAdapter makes a folder stand for its PEFT adapter, whatever other weights it holds.
	PrefersAdapter bool
}

// Open opens a model file, a shard index, a model's folder, a copied mount or one .bin of a mount. ctx bounds only the opening.
func Open(ctx context.Context, location string, options Options) (*model.Model, error) {
	if remote.IsPublicPage(location) {
		return nil, suggestHub(location, fault.Malformed("%s: this is a web page", remote.Shown(location)))
	}
	m, err := newLoader(location, options).open(ctx, location)
	if err != nil {
		return nil, suggestHub(location, err)
	}
	return m, nil
}

func (l *loader) open(ctx context.Context, location string) (*model.Model, error) {
	name, err := l.locate(ctx)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		name, err = l.locatePrefix(ctx, location, err)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", l.shown, err)
	}
	return l.load(ctx, name)
}

// Bytes opens a model of one file that is in memory.
func Bytes(data []byte, options Options) (*model.Model, error) {
	options.CacheSize = 1 // keeps and evicts nothing: no later open could find what this one decodes
	l := newLoader(source.MemoryName, options)
	l.Folder = source.InMemory(data)
	return l.load(context.Background(), source.MemoryName)
}

type loader struct {
	shards.Reader
	origin            model.Origin
	shown             string // the location as messages give it
	mapped, ownsCache bool
	prefersAdapter    bool
	pieces            []source.File // of a training checkpoint or a pipeline
	pipeline          *pipeline.Pipeline
}

func newLoader(location string, options Options) *loader {
	c := options.Shared
	if c == nil {
		c = cache.New(options.CacheDir, options.CacheSize)
	}
	store := array.NewStore(c, !options.NoVerify, !options.NoMmap)
	return &loader{origin: model.Origin{Source: location, Cache: c, Store: store}, shown: location, mapped: !options.NoMmap, ownsCache: options.Shared == nil, prefersAdapter: options.PrefersAdapter}
}

// locate opens the folder, and returns the name of the file in it, if the location is one.
func (l *loader) locate(ctx context.Context) (name string, err error) {
	location := l.origin.Source
	if strings.HasPrefix(location, ollama.Scheme) {
		if location, l.Notes, err = ollama.Resolve(location); err == nil {
			l.Folder, name, err = source.Locate(location, l.mapped)
		}
		if err != nil && location != "" {
			err = fmt.Errorf("%s: %w", location, err)
		}
	} else if l.Remote = remote.IsAddress(location); l.Remote {
		l.shown = remote.Shown(location)
		l.origin.Source, l.origin.Traffic = l.shown, &remote.Traffic{}
		l.Folder, name, err = source.LocateRemote(ctx, location, l.mapped, l.origin.Cache, l.origin.Traffic)
	} else if l.origin.Source, err = filepath.Abs(location); err == nil {
		l.Folder, name, err = source.Locate(location, l.mapped)
	}
	return name, err
}

// locatePrefix is for a location that is absent, as the prefix of a TensorFlow bundle is. Without an index, that error stands.
func (l *loader) locatePrefix(ctx context.Context, location string, absent error) (string, error) {
	given, shown := l.origin.Source, l.shown
	l.origin.Source = location + tensorflow.IndexSuffix
	index, err := l.locate(ctx)
	l.origin.Source, l.shown = given, shown
	if err != nil {
		return "", absent
	}
	if name := strings.TrimSuffix(index, tensorflow.IndexSuffix); name != "" {
		return name, nil
	}
	_ = l.Folder.Close() // what ends in .index is a folder
	return "", absent
}

func (l *loader) load(ctx context.Context, name string) (*model.Model, error) {
	// The model's closures must not hold l, whose shard indexes can outweigh the tensors.
	folder, c, ownsCache := l.Folder, l.origin.Cache, l.ownsCache
	closeAll := func() error {
		if ownsCache {
			defer c.Close() // decoders fail at their next read
		}
		return folder.Close()
	}
	stop := context.AfterFunc(ctx, folder.Abandon)
	header, main, err := l.read(ctx, name)
	if stop(); ctx.Err() != nil { // whatever else went wrong may have come of that
		err = fmt.Errorf("%s: %w", l.shown, ctx.Err())
	}
	if err != nil {
		_ = closeAll()
		return nil, err
	}
	files := append([]source.File{main}, l.pieces...)
	gguf.Annotate(header)
	facts := &model.Facts{}
	if header.Format == gguf.Format {
		facts.GGUF = &model.GGUF{Describe: func() (*gguf.Source, error) { return gguf.Describe(main, folder) }}
		// A split GGUF opens whole from any of its files, and the first may hold only metadata.
		if name, numbered := shards.First(main.Name()); numbered {
			if first, err := folder.File(name); err == nil {
				files = append(files, first)
			}
		}
	}
	folder.HeadersRead(array.Extents(header.Tensors))
	l.origin.ModTime = main.ModTime()
	beside := companion.Of(folder, main.Name(), header.Tensors, l.pieces != nil)
	if given, _ := folder.Given(); l.pipeline != nil {
		beside = companion.OfPipeline(given, l.pipeline.Components)
	}
	return model.New(l.origin, model.Change{Header: header, Facts: facts, Notes: l.Notes, Files: files, Close: closeAll, Beside: beside}), nil
}

// read reads the file of that name or, without one, the folder's model.
func (l *loader) read(ctx context.Context, name string) (header *tensor.Model, main source.File, err error) {
	if !l.Remote && copied.IsTensor(l.Folder, name) {
		return copied.ReadTensor(l.Folder, name, &l.Notes)
	}
	var choice choose.Choice
	isFolder := name == ""
	if isFolder {
		choice, err = choose.Model(&l.Reader, l.prefersAdapter)
	} else {
		choice, err = choose.Checkpoint(&l.Reader, name)
	}
	name, others := choice.Name, choice.Others
	if given, _ := l.Folder.Given(); choice.IsInPipeline && err == nil {
		l.Notes.Addf("for the pipeline, with each component's name in front, give %s", given.Path(model.PipelineIndex))
	}
	switch {
	case name == model.PipelineIndex || isFolder && l.meansPipeline(err):
		return l.readPipeline(ctx)
	case err != nil:
		return nil, nil, fmt.Errorf("%s: %w", l.shown, err)
	case choice.Kind != nil:
		return l.readCheckpoint(ctx, choice)
	case name == "":
		return copied.Read(l.Folder, &l.Notes)
	}
	if main, err = l.Folder.File(name); err == nil {
		header, err = l.Parse(ctx, main, isFolder)
	}
	path := l.Folder.Path(name)
	if len(others) > 0 {
		also := "the folder also holds " + names.Some(others)
		l.Notes.Addf("using %s; %s", path, also)
		if err != nil {
			err = fmt.Errorf("%w (%s)", err, also)
		}
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	if len(header.Tensors) == 0 {
		l.Notes.Addf("%s holds no tensors, only metadata or the data of another file", path)
	}
	return header, main, nil
}

// readCheckpoint gives as the main file the one that was written last.
func (l *loader) readCheckpoint(ctx context.Context, choice choose.Choice) (header *tensor.Model, main source.File, err error) {
	header, err = choice.Kind.Read(ctx, &training.Folder{
		Folder: l.Folder, Files: choice.Files, Folders: choice.Folders, Given: choice.Name, Notes: &l.Notes,
	})
	if err == nil {
		err = model.Validate(header, nil)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", l.shown, err)
	}
	if len(choice.Others) > 0 {
		l.Notes.Addf("the folder also holds %s", names.Some(choice.Others))
	}
	l.pieces = l.Folder.Opened()
	return header, lastWritten(l.pieces), nil
}
