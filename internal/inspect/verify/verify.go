// Package verify reads a whole model and checks all that can be checked:
// digests, that each part decodes, and the format's rules for data.
package verify

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/scan"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/progress"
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
	Err    error  `json:"-"` // what reading it gave, if that failed
	IsFile bool   `json:"-"` // it is about a file, or a range of one
}

// NoChecksum is the Reason for a tensor that was read, but that no checksum covers.
const NoChecksum = "no checksum"

// Run verifies model on all cores, and with it those of its files that are named by their hashes.
func Run(
	ctx context.Context, model *tensor.Model, store *array.Store, onProgress progress.Func, files ...source.File,
) *Report {
	blobs := findBlobs(files)
	advance := onProgress.Counter(totalSize(model, blobs))

	// One scan checks the blobs, then the guarded ranges, and then the tensors.
	firstGuard := len(blobs)
	firstTensor := firstGuard + len(model.Guarded)
	unaudited := make([][]*tensor.Part, len(model.Tensors)) // the stored parts of each that still need a checksum
	errs := scan.New(ctx, store, advance).Each(firstTensor+len(model.Tensors), func(s *scan.Scanner, i int) error {
		switch {
		case i < firstGuard:
			return blobs[i].check(s.Context(), store, advance)
		case i < firstTensor:
			guarded := &model.Guarded[i-firstGuard]
			defer advance(guarded.Size)
			return store.Verify(s.Context(), guarded)
		}
		t := &model.Tensors[i-firstTensor]
		defer advance(t.Size())
		parts := &unaudited[i-firstTensor]
		return check(s.Context(), model, store, t, func(part *tensor.Part) { *parts = append(*parts, part) })
	})
	guardErrs, tensorErrs := errs[firstGuard:firstTensor], errs[firstTensor:]

	report := &Report{Tensors: len(model.Tensors), Failed: []Finding{}, Unchecked: []Finding{}}
	for i, b := range blobs {
		b.err = errs[i]
		report.addFile(b.file.Name(), b.err)
	}
	for i, err := range guardErrs {
		report.addFile(model.Guarded[i].Name, err)
	}
	guards := newGuards(model.Guarded, guardErrs, blobs)
	for i := range model.Tensors {
		report.addTensor(&model.Tensors[i], tensorErrs[i], unaudited[i], guards)
	}
	report.OK = len(report.Failed) == 0
	return report
}

func totalSize(model *tensor.Model, blobs []*blob) (total int64) {
	for _, b := range blobs {
		total += b.file.Size()
	}
	for i := range model.Guarded {
		total += model.Guarded[i].Size
	}
	for i := range model.Tensors {
		total += model.Tensors[i].Size()
	}
	return total
}

func (r *Report) addFile(name string, err error) {
	if err != nil {
		r.Failed = append(r.Failed, Finding{Name: name, Reason: err.Error(), Err: err, IsFile: true})
	}
}

// addTensor files t under its outcome. err is that of reading it, and stored are its parts that need a checksum.
func (r *Report) addTensor(t *tensor.Tensor, err error, stored []*tensor.Part, guards guards) {
	switch {
	case values.IsBlank(t):
		// Strings and objects are no arrays of numbers, and no damage either.
		r.Unchecked = append(r.Unchecked, Finding{Name: t.Name, Reason: "not read: " + t.Err().Error()})
		return
	case err != nil:
		r.Failed = append(r.Failed, Finding{Name: t.Name, Reason: err.Error(), Err: err})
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
			r.Failed = append(r.Failed, Finding{Name: t.Name, Reason: reason})
			return
		}
		unchecked = cmp.Or(unchecked, reason)
	}
	if unchecked != "" {
		r.Unchecked = append(r.Unchecked, Finding{Name: t.Name, Reason: unchecked})
		return
	}
	r.Checked++
}

// check reads and decodes each part of t, and applies the format's rules.
func check(
	ctx context.Context, model *tensor.Model, store *array.Store, t *tensor.Tensor, unaudited func(*tensor.Part),
) error {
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
