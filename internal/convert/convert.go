// Package convert writes a model's tensors as safetensors, GGUF or .zt, or the folder that its loader takes.
//
// A conversion is first planned, from headers alone, as a list of outputs: files to write, links and folders to make,
// and old files to remove. All files are then written as drafts, and only after that does the folder change.
package convert

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/formats/zt"
	"tensorfs/internal/array/prefetch"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/progress"
	"tensorfs/internal/vfs/view"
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
	options  Options
	metadata map[string]any
	tensors  []tensor.Tensor // sorted by name

	// isPatch says that an overlay is applied to a safetensors model.
	// The output then keeps the source's shards, and its data may stay unaligned.
	isPatch  bool
	disk     string               // a folder on the file system that is written to
	canShare map[tensor.File]bool // whether that file system can share a source file's blocks
	ztSize   int64                // of the parts that a .zt has been given so far
	notes    notes

	follower *prefetch.Follower
	advance  func(bytes int64) // counts progress
	piping   sync.WaitGroup    // the goroutines of [job.pipe]
}

// Run writes m. An error is [ErrInterrupted], a [SourceError], an [OverflowError], a [fault.ErrMisuse] if the options
// or the folder are at fault, or else one of writing.
func Run(ctx context.Context, m *model.Model, options Options) (Result, error) {
	j := newJob(ctx, m, options)
	outputs, err := j.plan()
	if err != nil {
		return Result{}, inSource(fmt.Errorf("%s: %w", m.Source(), err))
	}
	isPart := options.Part.Count > 0
	sources := m.Paths()
	if options.IsFolder() {
		sources = append(sources, m.SidePaths()...)
	}
	if err := checkPaths(outputs, sources, options.Force || isPart); err != nil {
		return Result{}, fault.Misuse("%w", err)
	}

	result := Result{File: mainFile(outputs, options), Tensors: len(j.tensors)}
	if isPart {
		result.Tensors, err = j.writePart(outputs)
	} else {
		err = j.writeAll(outputs)
		isNewFolder := options.IsFolder() && j.disk != options.Out
		if err != nil && isNewFolder {
			_ = os.Remove(options.Out) // only if it is empty
		}
	}
	if ctx.Err() != nil && errors.Is(err, context.Cause(ctx)) {
		return Result{}, ErrInterrupted
	}
	result.Notes = j.notes.lines()
	return result, err
}

func newJob(ctx context.Context, m *model.Model, options Options) *job {
	return &job{
		ctx:      ctx,
		model:    m,
		options:  options,
		metadata: m.Header().Metadata,
		tensors:  refuseOverflow(m.Header().Tensors, m.Store()),
		isPatch:  options.HasOverlay && m.Traits().IsPatchable,
		disk:     nearestExisting(atomicfile.Folder(options.Out)),
		canShare: map[tensor.File]bool{},
	}
}

// mainFile returns Out, or the index if Out names a file and shards take its place.
func mainFile(outputs []output, options Options) string {
	removesOut := func(out output) bool { return out.path == options.Out && out.isRemoval() }
	if slices.ContainsFunc(outputs, removesOut) {
		return options.Out + view.IndexSuffix
	}
	return options.Out
}

func (j *job) plan() ([]output, error) {
	if j.options.IsGGUF {
		return j.planGGUF()
	}
	if err := checkReadable(j.tensors); err != nil {
		return nil, err
	}
	for _, key := range slices.Sorted(maps.Keys(j.metadata)) {
		j.noteUnread(key, j.metadata[key])
	}
	switch {
	case j.options.IsFolder() && j.model.Components() != nil:
		return j.planPipeline()
	case j.options.IsFolder():
		return j.planFolder()
	case j.options.ZT != nil:
		return j.planZT()
	}
	return j.planSafetensors()
}

// writeAll makes all the changes of a conversion.
func (j *job) writeAll(outputs []output) error {
	batch, err := j.startBatch(outputs)
	if err != nil {
		return err
	}
	defer batch.Close()
	j.advance = j.options.Progress.Counter(sizeOf(outputs))
	drafts, err := j.writeDrafts(batch, outputs, j.tensors)
	if err != nil {
		return err
	}
	_, err = publish(outputs, drafts, j.options.Force)
	return err
}

// startBatch clears away what killed runs have left, and makes the folder if the outputs can fit its disk.
func (j *job) startBatch(outputs []output) (*atomicfile.Batch, error) {
	minSize := j.unsharedSize(outputs)
	if j.options.ZT != nil && j.options.ZT.Zstd {
		minSize = 0 // the compressed size is not known beforehand
	}
	batch := &atomicfile.Batch{Folder: atomicfile.Folder(j.options.Out), Task: j.options.Part.String()}
	batch.Sweep()
	if err := checkSpace(j.options.Out, minSize); err != nil {
		return nil, err
	}
	return batch, os.MkdirAll(batch.Folder, 0o777)
}

// startPrefetch starts to prepare tensors, which are sorted by name, ahead of the outputs that read them.
// stop returns once nothing reads for those outputs any more.
func (j *job) startPrefetch(tensors []tensor.Tensor) (stop func()) {
	j.follower = j.model.Follow(tensors)
	return func() {
		j.piping.Wait()
		j.follower.Close()
	}
}
