package overlay

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	"tensorfs/internal/array"
	"tensorfs/internal/model"
	"tensorfs/internal/parallel"
	"tensorfs/internal/source"
)

// schema1Fingerprint is the fingerprint that journals of schema 1 store, so it must not change. It covers all names,
// types and shapes, and the middle of the first stored range of evenly spaced tensors.
func schema1Fingerprint(ctx context.Context, m *model.Model) (string, error) {
	const maxSamples, sampleBytes = 64, 256
	tensors := m.Header().Tensors
	samples := make([][]byte, min(len(tensors), maxSamples))
	err := parallel.Each(len(samples), maxSamples, func(i int) error { // each may be a request to a server
		parts := tensors[i*len(tensors)/len(samples)].Parts
		if len(parts) == 0 {
			return nil
		}
		part := parts[0].FirstExtent()
		if part == nil || part.Err != nil {
			return nil
		}
		file, isStored := part.File.(source.File)
		if !isStored {
			return nil
		}
		samples[i] = make([]byte, min(part.Length, sampleBytes))
		middle := part.Offset + (part.Length-int64(len(samples[i])))/2
		return array.NameFile(part, file.ReadFull(ctx, samples[i], middle))
	})
	sum := sha256.New()
	for i := range tensors {
		fmt.Fprintf(sum, "%q %s %v\n", tensors[i].Name, tensors[i].DType, tensors[i].Shape)
	}
	sum.Write(slices.Concat(samples...))
	return hex.EncodeToString(sum.Sum(nil)[:16]), err
}
