// Package convert writes a model's tensors as safetensors or as .zt.
package convert

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/formats/zt"
	"tensorfs/internal/array"
	"tensorfs/internal/array/prefetch"
	"tensorfs/internal/cli/exit"
	"tensorfs/internal/cli/progress"
	"tensorfs/internal/cli/term"
	"tensorfs/internal/model"
)

// Options say what to write, and how.
type Options struct {
	Out          string
	Force        bool
	ZT           *zt.Options // nil for safetensors
	MaxShardSize int64       // 0 for one file
	Progress     io.Writer
}

// Result is what was written.
type Result struct {
	File  string   // OUT, or the index of its shards
	Notes []string // what the target could not hold as it was
}

// job is one conversion.
type job struct {
	ctx      context.Context
	store    *array.Store
	metadata map[string]any
	tensors  []tensor.Tensor // sorted by name
	strict   bool            // the source is a .zt 2, and keeps that version's rules for data
	follower *prefetch.Follower
	bar      *progress.Bar
	total    int64

	changes []*change
}

// Run writes m. Its errors carry an exit status.
func Run(ctx context.Context, m *model.Model, options Options) (Result, error) {
	j := start(ctx, m)
	defer j.follower.Close()

	outputs, err := j.plan(options)
	if err != nil {
		return Result{}, exit.Source.Wrap(fmt.Errorf("%s: %w", m.Source(), err))
	}
	if err := checkPlaces(outputs, m.Paths(), options.Force); err != nil {
		return Result{}, exit.Usage.Wrap(err)
	}
	least := j.total
	if options.ZT != nil && options.ZT.Zstd {
		least = 0 // only compressing tells
	}
	if err := makeRoom(options.Out, least); err != nil {
		return Result{}, err
	}
	j.bar = progress.Start(options.Progress, "converting", j.total)
	err = write(ctx, outputs, options.Force)
	j.bar.Stop()
	if ctx.Err() != nil && errors.Is(err, context.Cause(ctx)) {
		return Result{}, errors.New("interrupted; nothing was written")
	}
	result := Result{options.Out, j.notes()}
	if slices.Contains(outputs, output{path: options.Out}) {
		result.File += indexSuffix
	}
	return result, err
}

func start(ctx context.Context, m *model.Model) *job {
	header := m.Header()
	j := &job{ctx: ctx, store: m.Store(), metadata: header.Metadata, tensors: header.Tensors}
	j.strict = header.Format == "zt" && header.Version == "2"
	j.follower = m.Follow(header.Tensors)
	return j
}

func (j *job) plan(options Options) ([]output, error) {
	if err := checkReadable(j.tensors); err != nil {
		return nil, err
	}
	for _, key := range slices.Sorted(maps.Keys(j.metadata)) {
		j.noteUnread(key, j.metadata[key])
	}
	if options.ZT == nil {
		return j.planSafetensors(options.Out, options.MaxShardSize)
	}
	content, err := j.planZT(options.ZT)
	return []output{{options.Out, content}}, err
}

// array streams a, which is of the tensor of that name.
func (j *job) array(name string, a *array.Array) tensor.Array {
	j.total += a.Size
	return tensor.Array{DType: a.DType, Shape: a.Shape, Size: a.Size, Open: func() (io.ReadCloser, error) {
		j.follower.Opened(name)
		reader, err := j.store.Open(j.ctx, a)
		if err != nil {
			return nil, exit.Source.Wrap(err)
		}
		return &stream{reader.Section(j.ctx), reader, j}, nil
	}}
}

type stream struct {
	section *io.SectionReader
	io.Closer
	job *job
}

func (s *stream) Read(p []byte) (int, error) {
	n, err := s.section.Read(p)
	s.job.bar.Add(int64(n))
	if err != nil && !errors.Is(err, io.EOF) {
		err = exit.Source.Wrap(err)
	}
	return n, err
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
		who := fmt.Sprintf("%.100q", c.first)
		if c.count > 1 {
			who += " and " + term.Count(c.count-1, "other", "others")
		}
		notes = append(notes, who+": "+c.what)
	}
	return notes
}
