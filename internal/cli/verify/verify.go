// Package verify reads a whole model and checks all that can be checked:
// digests, that each part decodes, and the format's rules for data.
package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/scan"
	"tensorfs/internal/array/values"
	"tensorfs/internal/cli/progress"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/source"
)

// Report is the outcome. Each tensor is either checked or in one of the lists.
type Report struct {
	OK      bool  `json:"ok"`
	Tensors int   `json:"tensors"`
	Bytes   int64 `json:"bytes"`
	// Checked counts the tensors that a checksum showed to be as they were written.
	Checked   int       `json:"checked"`
	Failed    []Finding `json:"failed"`
	Unchecked []Finding `json:"unchecked"`

	unreachable   []int // the positions in Failed of what a server that stopped answering has cost
	unreadTensors int   // how many of those are tensors
}

// Finding is about a tensor, or about a file that has a checksum of its own.
type Finding struct {
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

const noChecksum = "no checksum"

// Run verifies model on all cores, and with it those of its files that are named by their hashes.
// It shows its progress on screen, if that is a terminal.
func Run(ctx context.Context, model *tensor.Model, store *array.Store, screen io.Writer, files ...source.File) *Report {
	var total int64
	blobs := findBlobs(files)
	for _, b := range blobs {
		total += b.file.Size()
	}
	for i := range model.Guarded {
		total += model.Guarded[i].Size
	}
	for i := range model.Tensors {
		total += model.Tensors[i].Size()
	}
	bar := progress.Start(screen, "verifying", total)
	defer bar.Stop()

	unaudited := make([][]*tensor.Part, len(model.Tensors))       // the stored parts of each that still need a checksum
	guarded, tensors := len(blobs), len(blobs)+len(model.Guarded) // where each kind of job starts
	all := scan.New(ctx, store, bar.Add).Each(tensors+len(model.Tensors), func(s *scan.Scanner, i int) error {
		switch {
		case i < guarded:
			return blobs[i].check(s.Context(), store, bar.Add)
		case i < tensors:
			defer bar.Add(model.Guarded[i-guarded].Size)
			return store.Verify(s.Context(), &model.Guarded[i-guarded])
		}
		defer bar.Add(model.Tensors[i-tensors].Size())
		parts := &unaudited[i-tensors]
		return check(s.Context(), model, store, &model.Tensors[i-tensors], func(part *tensor.Part) { *parts = append(*parts, part) })
	})
	guardErrs, errs := all[guarded:tensors], all[tensors:]

	report := &Report{Tensors: len(model.Tensors), Failed: []Finding{}, Unchecked: []Finding{}}
	for i, b := range blobs {
		if b.err = all[i]; b.err != nil {
			report.fail(b.file.Name(), b.err)
		}
	}
	for i, err := range guardErrs {
		if err != nil {
			report.fail(model.Guarded[i].Name, err)
		}
	}
	guards := newGuards(model.Guarded, guardErrs, blobs)
	unreadFiles := len(report.unreachable)
	for i := range model.Tensors {
		report.add(&model.Tensors[i], errs[i], unaudited[i], guards)
	}
	report.unreadTensors = len(report.unreachable) - unreadFiles
	report.OK = len(report.Failed) == 0
	return report
}

func (r *Report) fail(name string, err error) {
	if errors.Is(err, fault.ErrUnreachable) {
		r.unreachable = append(r.unreachable, len(r.Failed))
	}
	r.Failed = append(r.Failed, Finding{name, err.Error()})
}

func (r *Report) add(t *tensor.Tensor, err error, stored []*tensor.Part, guards guards) {
	switch {
	case values.IsBlank(t):
		// Strings and objects are no arrays of numbers, and no damage either.
		r.Unchecked = append(r.Unchecked, Finding{t.Name, "not read: " + t.Err().Error()})
		return
	case err != nil:
		r.fail(t.Name, err)
		return
	}
	r.Bytes += t.Size()
	var unchecked string
	for _, part := range stored {
		reason, failed := guards.doubt(part)
		if failed {
			if part.File != t.Parts[0].File {
				reason = fmt.Sprintf("its piece in %s is %s", part.File.Name(), reason)
			}
			r.Failed = append(r.Failed, Finding{t.Name, reason})
			return
		}
		unchecked = cmp.Or(unchecked, reason)
	}
	if unchecked != "" {
		r.Unchecked = append(r.Unchecked, Finding{t.Name, unchecked})
		return
	}
	r.Checked++
}

func check(ctx context.Context, model *tensor.Model, store *array.Store, t *tensor.Tensor, unaudited func(*tensor.Part)) error {
	for i := range t.Parts {
		part := &t.Parts[i]
		err := cmp.Or(part.Err, limit.Expansion(array.Of(part).StoredBytes(), "bytes").Check(uint64(part.Size)))
		if err == nil {
			err = store.VerifyPieces(ctx, part, unaudited)
		}
		if err != nil {
			return inPart(part, err)
		}
	}
	if model.Rules == nil {
		return nil
	}
	var opened array.Readers
	defer func() { opened.Close() }()
	return model.Rules(t, func(part *tensor.Part) (*io.SectionReader, error) {
		reader, err := store.Open(ctx, array.Of(part))
		if err != nil {
			return nil, err
		}
		opened = append(opened, reader)
		return reader.Section(ctx), nil
	})
}

func inPart(part *tensor.Part, err error) error {
	if part.Name == "" {
		return err
	}
	return fmt.Errorf("part %q: %w", part.Name, err)
}
