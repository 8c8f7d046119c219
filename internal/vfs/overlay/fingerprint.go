package overlay

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"tensorfs/internal/array"
	"tensorfs/internal/model"
	"tensorfs/internal/source"
	"tensorfs/internal/vfs/overlay/journal"
)

// Fingerprint is the same for a model and a copy of it. It covers all names, types and shapes, and a
// few bytes from tensors all over the model, which tell two steps of a run apart without reading them.
//
// Overlays store it, so it must not change.
func Fingerprint(ctx context.Context, m *model.Model) (string, error) {
	const mostTensors, sampleBytes = 64, 256
	sum, tensors := sha256.New(), m.Header().Tensors
	for i := range tensors {
		fmt.Fprintf(sum, "%q %s %v\n", tensors[i].Name, tensors[i].DType, tensors[i].Shape)
	}
	samples := make([][]byte, min(len(tensors), mostTensors))
	reads, ctx := errgroup.WithContext(ctx) // each may be a request to a server
	for i := range samples {
		parts := tensors[i*len(tensors)/len(samples)].Parts
		if len(parts) == 0 {
			continue
		}
		part := parts[0].FirstExtent()
		if part == nil || part.Err != nil {
			continue
		}
		if file, isStored := part.File.(source.File); isStored {
			samples[i] = make([]byte, min(part.Length, sampleBytes))
			middle := part.Offset + (part.Length-int64(len(samples[i])))/2
			reads.Go(func() error { return array.NameFile(part, file.ReadFull(ctx, samples[i], middle)) })
		}
	}
	err := reads.Wait()
	sum.Write(slices.Concat(samples...))
	return hex.EncodeToString(sum.Sum(nil)[:16]), err
}

// NoteOtherModel tells the user if the overlay in dir was made on a model whose fingerprint is not this one.
func NoteOtherModel(notes *model.Notes, dir string, made *journal.Journal, fingerprint string) {
	if made.Model != fingerprint {
		notes.Addf("the overlay %s was made on a different model, or with other flags; its edits are applied to this one all the same", dir)
	}
}
