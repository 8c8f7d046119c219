// Package verify reads a whole model and checks all that can be checked:
// digests, that each part decodes, and the format's rules for data.
package verify

import (
	"cmp"
	"fmt"
	"io"
	"runtime"

	"golang.org/x/sync/errgroup"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/values"
	"tensorfs/internal/cli/progress"
	"tensorfs/internal/content"
	"tensorfs/internal/parse/limit"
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
}

// Finding is about a tensor, or about a file that has a checksum of its own.
type Finding struct {
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

const noChecksum = "no checksum"

// Run verifies model on all cores, and with it those of its files that are named by their hashes.
// It shows its progress on screen, if that is a terminal.
func Run(model *tensor.Model, store *content.Store, screen io.Writer, files ...source.File) *Report {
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

	guardErrs, errs := make([]error, len(model.Guarded)), make([]error, len(model.Tensors))
	var workers errgroup.Group
	workers.SetLimit(runtime.GOMAXPROCS(0))
	for _, b := range blobs {
		workers.Go(func() error { b.check(bar.Add); return nil })
	}
	for i := range model.Guarded {
		workers.Go(func() error {
			guardErrs[i] = store.Verify(&model.Guarded[i])
			bar.Add(model.Guarded[i].Size)
			return nil
		})
	}
	for i := range model.Tensors {
		workers.Go(func() error {
			errs[i] = check(model, store, &model.Tensors[i])
			bar.Add(model.Tensors[i].Size())
			return nil
		})
	}
	_ = workers.Wait() // the errors are in the slices

	report := &Report{Tensors: len(model.Tensors), Failed: []Finding{}, Unchecked: []Finding{}}
	for _, b := range blobs {
		if b.err != nil {
			report.Failed = append(report.Failed, Finding{b.file.Name(), b.err.Error()})
		}
	}
	for i, err := range guardErrs {
		if err != nil {
			report.Failed = append(report.Failed, Finding{model.Guarded[i].Name, err.Error()})
		}
	}
	guards := newGuards(model.Guarded, guardErrs, blobs)
	for i := range model.Tensors {
		report.add(&model.Tensors[i], errs[i], guards)
	}
	report.OK = len(report.Failed) == 0
	return report
}

func (r *Report) add(t *tensor.Tensor, err error, guards guards) {
	switch {
	case values.IsBlank(t):
		// Strings and objects are no arrays of numbers, and no damage either.
		r.Unchecked = append(r.Unchecked, Finding{t.Name, "not read: " + t.Err().Error()})
		return
	case err != nil:
		r.Failed = append(r.Failed, Finding{t.Name, err.Error()})
		return
	}
	r.Bytes += t.Size()
	var unchecked string
	for i := range t.Parts {
		reason, failed := guards.doubt(&t.Parts[i])
		if failed {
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

func check(model *tensor.Model, store *content.Store, t *tensor.Tensor) error {
	for i := range t.Parts {
		part := &t.Parts[i]
		err := cmp.Or(part.Err, limit.Expansion(part.Length, "bytes").Check(uint64(part.Size)))
		if err == nil {
			err = store.Verify(part)
		}
		if err != nil {
			return inPart(part, err)
		}
	}
	if model.Rules == nil {
		return nil
	}
	var opened []content.Reader
	defer func() {
		for _, reader := range opened {
			reader.Close()
		}
	}()
	return model.Rules(t, func(part *tensor.Part) (*io.SectionReader, error) {
		reader, err := store.Open(part)
		if err != nil {
			return nil, err
		}
		opened = append(opened, reader)
		return content.Section(reader), nil
	})
}

func inPart(part *tensor.Part, err error) error {
	if part.Name == "" {
		return err
	}
	return fmt.Errorf("part %q: %w", part.Name, err)
}
