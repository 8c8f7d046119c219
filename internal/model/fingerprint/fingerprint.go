// Package fingerprint tells models apart without reading them whole.
//
// A fingerprint covers each tensor's name, type and shape, and samples of all the stored bytes that the tensor is made
// from, such as its codes, its scales and an adapter's factors. Settings that lie in no tensor, such as an adapter's
// alpha, show in samples of computed values. Paths, times, metadata and side files are left out, so a copy of a model
// has the same fingerprint on any machine, whether it is local or remote.
//
// Different fingerprints prove that two models differ. Equal ones do not prove the opposite: a change to a few
// elements of a large tensor can lie between the samples.
//
// Overlays store fingerprints, so a change to what is hashed needs a migration.
package fingerprint

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/parallel"
	"tensorfs/internal/source"
)

const (
	sampleBytes = 1024
	// samplesPerRange includes a range's first and last bytes.
	samplesPerRange = 4
	// A model with more than manyTensors gets one sample for each range, since each may cost a request to a server.
	manyTensors = 4096
	// maxRanges bounds the samples of a tensor that is stored in very many pieces.
	maxRanges = 32
	workers   = 32 // they mostly wait
)

// Of returns m's fingerprint, as 32 hexadecimal digits.
func Of(ctx context.Context, m *model.Model) (string, error) {
	tensors := m.Header().Tensors
	s := sampler{ctx: ctx, store: m.Store(), samples: samplesPerRange}
	if len(tensors) > manyTensors {
		s.samples = 1
	}
	isExample := computedExamples(tensors)
	digests := make([][sha256.Size]byte, len(tensors))
	err := parallel.Each(len(tensors), workers, func(i int) error {
		sum := sha256.New()
		if err := s.hashTensor(sum, &tensors[i], isExample[i]); err != nil {
			return fmt.Errorf("tensor %.100q: %w", tensors[i].Name, err)
		}
		digests[i] = [sha256.Size]byte(sum.Sum(nil))
		return context.Cause(ctx)
	})
	if err != nil {
		return "", err
	}
	sum := sha256.New()
	for i := range digests {
		sum.Write(digests[i][:])
	}
	return hex.EncodeToString(sum.Sum(nil)[:16]), nil
}

// computedExamples picks the tensors whose values are sampled: the first of each kind that is computed from several
// inputs. Tensors are of one kind if their names differ only in numbers. Opening a tensor can decode all of its
// inputs, so sampling the values of every one could read the whole model.
func computedExamples(tensors []tensor.Tensor) map[int]bool {
	type kind struct {
		name   string
		inputs int
	}
	isExample := map[int]bool{}
	seen := map[kind]bool{}
	for i := range tensors {
		t := &tensors[i]
		if len(t.Parts) != 1 || t.Err() != nil {
			continue
		}
		values := array.Of(&t.Parts[0])
		if array.Pieces(&t.Parts[0]) > 0 { // it is only joined
			continue
		}
		inputs := countRanges(values)
		if inputs < 2 {
			continue
		}
		k := kind{name: strings.Join(strings.FieldsFunc(t.Name, unicode.IsDigit), "#"), inputs: inputs}
		if !seen[k] {
			seen[k] = true
			isExample[i] = true
		}
	}
	return isExample
}

func countRanges(a *array.Array) (count int) {
	for range a.Extents {
		count++
	}
	return count
}

type sampler struct {
	ctx     context.Context
	store   *array.Store
	samples int64 // for each range
}

func (s sampler) hashTensor(sum io.Writer, t *tensor.Tensor, withValues bool) error {
	fmt.Fprintf(sum, "%q %q %d %q\n", t.Name, string(t.DType), []int64(t.Shape), t.Layout)
	for i := range t.Parts {
		part := &t.Parts[i]
		fmt.Fprintf(sum, "%q %q %d\n", part.Name, string(part.DType), []int64(part.Shape))
		if part.Err != nil {
			continue
		}
		if err := s.hashInputs(sum, array.Of(part)); err != nil {
			return err
		}
	}
	if !withValues {
		return nil
	}
	err := s.hashValues(sum, array.Of(&t.Parts[0]))
	if fault.Recurs(err) { // a damaged tensor is damaged in every copy, and the others can still be used
		return nil
	}
	return err
}

// hashInputs samples the stored ranges that a is made from. It neither decodes them nor checks their digests.
// Their order does not count, since it depends on how a computation happens to be written.
func (s sampler) hashInputs(sum io.Writer, a *array.Array) error {
	stride := (countRanges(a) + maxRanges - 1) / maxRanges
	var digests []string
	position := -1
	for stored := range a.Extents {
		position++
		file, isFile := stored.File.(source.File)
		if position%stride != 0 || !isFile {
			continue
		}
		digest, err := s.sample(stored.Length, func(p []byte, offset int64) error {
			return source.ReadSample(s.ctx, file, p, stored.Offset+offset)
		})
		if err != nil {
			return fmt.Errorf("%s: %w", file.Path(), err)
		}
		digests = append(digests, digest)
	}
	slices.Sort(digests)
	fmt.Fprintln(sum, slices.Compact(digests))
	return nil
}

func (s sampler) hashValues(sum io.Writer, a *array.Array) error {
	reader, err := s.store.Open(s.ctx, a)
	if err != nil {
		return err
	}
	defer reader.Close()
	digest, err := s.sample(a.Size, func(p []byte, offset int64) error { return reader.Read(s.ctx, p, offset) })
	if err == nil {
		fmt.Fprintln(sum, digest)
	}
	return err
}

// sample returns a digest of evenly spaced samples of size bytes, or of all of them if they are few.
func (s sampler) sample(size int64, read func(p []byte, offset int64) error) (string, error) {
	length := int64(sampleBytes)
	var offsets []int64
	switch last := size - sampleBytes; {
	case size <= s.samples*sampleBytes:
		length = size
		offsets = []int64{0}
	case s.samples == 1:
		offsets = []int64{last / 2}
	default:
		for i := range s.samples - 1 {
			offsets = append(offsets, last/(s.samples-1)*i)
		}
		offsets = append(offsets, last)
	}
	sum := sha256.New()
	fmt.Fprintln(sum, size)
	buffer := make([]byte, length)
	for _, offset := range offsets {
		if err := read(buffer, offset); err != nil {
			return "", err
		}
		sum.Write(buffer)
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}
