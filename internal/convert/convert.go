// Package convert writes a model's tensors as safetensors, GGUF or .zt, or the folder that its loader takes.
package convert

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/formats/zt"
	"tensorfs/internal/array/prefetch"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/phrase"
	"tensorfs/internal/progress"
	"tensorfs/internal/write/atomicfile"
)

// Options say what to write, and how.
type Options struct {
	Out          string // a file, or a folder with its final slash
	Force        bool
	ZT           *zt.Options // nil for the other formats
	IsGGUF       bool
	MaxShardSize int64 // 0 for one file
	Part         Part
	HasOverlay   bool
	Progress     progress.Func
}

// IsFolder reports whether Out is to be the folder that the safetensors view shows.
func (o Options) IsFolder() bool { return strings.HasSuffix(o.Out, "/") }

// Result is what was written.
type Result struct {
	File    string // OUT, or the index of its shards
	Tensors int
	Notes   []string // what the target could not hold as it was
}

// job is one conversion.
type job struct {
	ctx      context.Context
	model    *model.Model
	metadata map[string]any
	tensors  []tensor.Tensor // sorted by name
	strict   bool            // the source is a .zt 2, and keeps that version's rules for data
	follower *prefetch.Follower
	advance  func(bytes int64) // counts progress
	total    int64             // of the parts that a .zt has been given so far
	piping   sync.WaitGroup

	// isPatch says that an overlay is applied to a safetensors model. The output then keeps its shards, and its data may stay unaligned.
	isPatch bool
	disk    string               // a folder on the file system that is written to
	sharing map[tensor.File]bool // whether it can share a source file's blocks

	changes []*change
}

// Run writes m. An error is [ErrInterrupted], a [SourceError], a [fault.ErrMisuse] if the options or the folder are
// at fault, or else one of writing.
func Run(ctx context.Context, m *model.Model, options Options) (Result, error) {
	j := start(ctx, m)
	outputs, err := j.plan(options)
	if err != nil {
		return Result{}, inSource(fmt.Errorf("%s: %w", m.Source(), err))
	}
	result, sources, isPart := Result{File: options.Out, Notes: j.notes()}, m.Paths(), options.Part.Count > 0
	if options.IsFolder() {
		sources = append(sources, m.SidePaths()...)
	} else if slices.ContainsFunc(outputs, func(out output) bool { return out.path == options.Out && out.isRemoval() }) {
		result.File += indexSuffix
	}
	if err := checkPlaces(outputs, sources, options.Force || isPart); err != nil {
		return Result{}, fault.Misuse("%w", err)
	}
	var present []output
	if isPart {
		if outputs, present, err = options.Part.share(outputs); err != nil {
			return Result{}, err
		}
		j.tensors, options.Force = tensorsOf(slices.Concat(present, outputs)), false
	}
	result.Tensors = len(j.tensors)
	err = j.carryOut(outputs, present, options)
	if ctx.Err() != nil && errors.Is(err, context.Cause(ctx)) {
		return Result{}, ErrInterrupted
	}
	return result, err
}

func start(ctx context.Context, m *model.Model) *job {
	header := m.Header()
	return &job{ctx: ctx, model: m, metadata: header.Metadata, tensors: header.Tensors, strict: header.Format == "zt" && header.Version == "2"}
}

func (j *job) plan(options Options) ([]output, error) {
	j.isPatch = options.HasOverlay && j.model.Header().Format == "safetensors"
	j.disk, j.sharing = nearestExisting(atomicfile.Folder(options.Out)), map[tensor.File]bool{}
	if options.IsGGUF {
		return j.planGGUF(options.Out)
	}
	if err := checkReadable(j.tensors); err != nil {
		return nil, err
	}
	for _, key := range slices.Sorted(maps.Keys(j.metadata)) {
		j.noteUnread(key, j.metadata[key])
	}
	switch {
	case options.IsFolder() && j.model.Components() != nil:
		return j.planPipeline(options)
	case options.IsFolder():
		return j.planFolder(options)
	case options.ZT == nil:
		return j.planSafetensors(options.Out, options.MaxShardSize)
	}
	writer, err := j.planZT(options.ZT)
	return []output{{path: options.Out, size: j.total, content: func(w io.Writer) error {
		_, err := writer.WriteTo(w)
		return err
	}}}, err
}

// carryOut makes the changes, once the files that are present have proved to be right.
func (j *job) carryOut(outputs, present []output, options Options) error {
	least := j.newBytes(outputs)
	if options.ZT != nil && options.ZT.Zstd {
		least = 0 // only compressing tells
	}
	batch := &atomicfile.Batch{Folder: atomicfile.Folder(options.Out), Task: options.Part.String()}
	defer batch.Close()
	batch.Sweep()
	if err := makeRoom(options.Out, least); err != nil {
		return err
	}
	j.advance = options.Progress.Counter(sizeOf(outputs) + sizeOf(present))
	j.follower = j.model.Follow(j.tensors)
	defer j.follower.Close()
	defer j.piping.Wait()
	if err := checkContents(present); err != nil {
		return err
	}
	return write(j.ctx, batch, outputs, options.Force)
}

const renamed = "renamed, since the name repeats or is not allowed"

// A change is one way in which the output differs from the source, and the names that it concerns.
type change struct {
	what, first string
	count       int
}

// changed records that what, a clause such as "written as float32", holds for a tensor or a key.
func (j *job) changed(name, what string) {
	for _, c := range j.changes {
		if c.what == what {
			c.count++
			return
		}
	}
	j.changes = append(j.changes, &change{what, name, 1})
}

func (j *job) notes() (notes []string) {
	for _, c := range j.changes {
		notes = append(notes, phrase.AndOthers(fmt.Sprintf("%.100q", c.first), c.count)+": "+c.what)
	}
	return notes
}
