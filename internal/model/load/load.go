// Package load opens a path or an address as a model. It wires its siblings together:
// choose picks a folder's file, shards and detect read it, copied reads a copied mount,
// pipeline a diffusers pipeline, and companion finds the side files.
//
// Opening reads headers only. Errors name the file, and leave nothing open.
package load

import (
	"context"
	"fmt"
	"slices"
	"time"

	"tensorfs/cache"
	"tensorfs/formats/gguf"
	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/model/choose"
	"tensorfs/internal/model/companion"
	"tensorfs/internal/model/copied"
	"tensorfs/internal/model/detect"
	"tensorfs/internal/model/loaders"
	"tensorfs/internal/model/pipeline"
	"tensorfs/internal/model/shards"
	"tensorfs/internal/names"
	"tensorfs/internal/parse/training"
	"tensorfs/internal/source"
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

// Open opens a model file, a shard index, a model's folder, a copied mount or one .bin of a mount.
// ctx bounds only the opening.
func Open(ctx context.Context, location string, options Options) (*model.Model, error) {
	return newLoader(location, options).openOrSuggest(ctx, location)
}

// openOrSuggest is open, with the hub's address in an error where the user may have meant that.
func (l *loader) openOrSuggest(ctx context.Context, location string) (*model.Model, error) {
	if remote.IsPublicPage(location) {
		return nil, suggestHub(location, fault.Malformed("%s: this is a web page", remote.Shown(location)))
	}
	m, err := l.open(ctx)
	if err != nil {
		return nil, suggestHub(location, err)
	}
	return m, nil
}

// Bytes opens a model of one file that is in memory.
func Bytes(data []byte, options Options) (*model.Model, error) {
	options.CacheSize = 1 // keeps and evicts nothing: no later open could find what this one decodes
	l := newLoader(source.MemoryName, options)
	l.Folder = source.InMemory(data)
	return l.load(context.Background(), source.MemoryName)
}

// A loader opens one model.
type loader struct {
	shards.Reader
	options Options
	origin  model.Origin
	shown   string // the location as messages give it

	pieces   []source.File      // the files of a training checkpoint or a pipeline, and otherwise nil
	pipeline *pipeline.Pipeline // nil for any other model
}

func newLoader(location string, options Options) *loader {
	c := options.Shared
	if c == nil {
		c = cache.New(options.CacheDir, options.CacheSize)
	}
	store := array.NewStore(c, !options.NoVerify, !options.NoMmap)
	return &loader{options: options, origin: model.Origin{Source: location, Cache: c, Store: store}, shown: location}
}

func (l *loader) open(ctx context.Context) (*model.Model, error) {
	location := l.origin.Source
	name, err := l.locate(ctx)
	if fault.IsAbsent(err) {
		name, err = l.locatePrefix(ctx, location, err)
	}
	if err != nil {
		if l.options.Shared == nil {
			l.origin.Cache.Close()
		}
		return nil, fmt.Errorf("%s: %w", l.shown, err)
	}
	return l.load(ctx, name)
}

// load opens the file of that name in l.Folder or, without a name, the folder's model.
func (l *loader) load(ctx context.Context, name string) (*model.Model, error) {
	// The model's closures must not hold l, whose shard indexes can take more memory than the tensors.
	folder, c := l.Folder, l.origin.Cache
	ownsCache := l.options.Shared == nil
	closeAll := func() error {
		if ownsCache {
			defer c.Close() // decoders fail at their next read
		}
		return folder.Close()
	}
	stop := context.AfterFunc(ctx, folder.Abandon)
	header, main, err := l.read(ctx, name)
	stop()
	if ctx.Err() != nil { // any other error may have come of that
		err = fmt.Errorf("%s: %w", l.shown, ctx.Err())
	}
	if err != nil {
		_ = closeAll()
		return nil, err
	}

	gguf.Annotate(header) // in any format, as a copy of a GGUF keeps its keys
	format := detect.Of(header)
	facts := &model.Facts{}
	if format.IsGGUF {
		facts.GGUF = &model.GGUF{File: main, Folder: folder}
	}
	files := append([]source.File{main}, l.pieces...)
	if name, isNumbered := shards.First(main.Name()); isNumbered && format.JoinsOwnShards {
		// The set opens whole from any of its files, and the first may hold only metadata.
		if first, err := folder.File(name); err == nil {
			files = append(files, first)
		}
	}
	folder.HeadersRead(array.Extents(header.Tensors))
	l.origin.Traits = format.Traits
	l.origin.ModTime = latestModTime(files, header.Tensors)
	return model.New(l.origin, model.Change{
		Header:    header,
		Facts:     facts,
		Notes:     l.Notes,
		Files:     files,
		SideFiles: l.sideFiles(main, header),
		Close:     closeAll,
	}), nil
}

func (l *loader) sideFiles(main source.File, header *tensor.Model) model.SideFileSet {
	if l.pipeline != nil {
		given, _ := l.Folder.Given()
		return companion.OfPipeline(given, l.pipeline.Components)
	}
	isCheckpoint := l.pieces != nil
	return companion.Of(l.Folder, main.Name(), header.Tensors, isCheckpoint)
}

// latestModTime returns when the last of these files, or of those that hold the tensors, was written.
// A shard can be replaced behind an index that stays as it is.
func latestModTime(files []source.File, tensors []tensor.Tensor) time.Time {
	latest := lastWritten(files).ModTime()
	for i := range tensors {
		for j := range tensors[i].Parts {
			if file, isStored := tensors[i].Parts[j].File.(source.File); isStored && file.ModTime().After(latest) {
				latest = file.ModTime()
			}
		}
	}
	return latest
}

func lastWritten(files []source.File) source.File {
	return slices.MaxFunc(files, func(a, b source.File) int { return a.ModTime().Compare(b.ModTime()) })
}

// read reads the file of that name or, without one, the folder's model.
func (l *loader) read(ctx context.Context, name string) (header *tensor.Model, main source.File, err error) {
	defer fault.Contain("the reader of "+l.shown, &err) // a panic in a parser must cost only this model
	if !l.Remote && copied.IsTensor(l.Folder, name) {
		return copied.ReadTensor(l.Folder, name, &l.Notes)
	}
	var choice choose.Choice
	isFolder := name == ""
	if isFolder {
		choice, err = choose.Model(&l.Reader, l.options.PrefersAdapter)
	} else {
		choice, err = choose.File(&l.Reader, name)
	}
	if choice.IsInPipeline && err == nil {
		given, _ := l.Folder.Given()
		l.Notes.Addf("for the pipeline, with each component's name in front, give %s", given.Path(model.PipelineIndex))
	}
	switch {
	case choice.Name == model.PipelineIndex || isFolder && l.meansPipeline(err):
		return l.readPipeline(ctx)
	case err != nil:
		return nil, nil, fmt.Errorf("%s: %w", l.shown, err)
	case choice.Kind != nil:
		return l.readCheckpoint(ctx, choice)
	case choice.Name == "":
		return copied.Read(l.Folder, &l.Notes)
	}
	return l.readFile(ctx, choice, isFolder)
}

// readFile reads a model file or a shard index. If its folder was given, a numbered file stands for its whole set.
func (l *loader) readFile(
	ctx context.Context, choice choose.Choice, isFolder bool,
) (header *tensor.Model, main source.File, err error) {
	main, err = l.Folder.File(choice.Name)
	if err == nil {
		header, err = l.Parse(ctx, main, isFolder)
	}
	path := l.Folder.Path(choice.Name)
	if len(choice.Others) > 0 {
		also := "the folder also holds " + names.Some(choice.Others)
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
func (l *loader) readCheckpoint(ctx context.Context, choice choose.Choice) (*tensor.Model, source.File, error) {
	header, err := choice.Kind.Read(ctx, &training.Folder{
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
	l.pieces = loaders.OpenedWeights(l.Folder)
	return header, lastWritten(l.pieces), nil
}
