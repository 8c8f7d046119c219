package quant

import (
	"context"
	"crypto/sha256"
	"sync"

	"tensorfs/internal/array"
)

// A settingsStore reads the small tensors that hold a weight's settings, such as its shape.
type settingsStore struct {
	store *array.Store

	mu sync.Mutex
	// results, unless it is nil, keeps each outcome by the hash of the array's key.
	// Describing a weight a second time then reads nothing, and gives the same array.
	results map[[sha256.Size]byte]readResult
}

type readResult struct {
	data []byte
	err  error
}

// Store hides the model's own store, so that no scheme can read past [settingsStore.results].
func (c *checkpoint) Store() *settingsStore { return c.settingsStore }

// keepResults must come before the first description of a weight.
func (s *settingsStore) keepResults() { s.results = map[[sha256.Size]byte]readResult{} }

// ReadAll is [array.Store.ReadAll]. The caller must not change the bytes.
func (s *settingsStore) ReadAll(ctx context.Context, a *array.Array, maxSize int64) ([]byte, error) {
	if s.results == nil || a.Err != nil {
		return s.store.ReadAll(ctx, a, maxSize)
	}
	key := sha256.Sum256(a.AppendKey(nil))
	s.mu.Lock()
	result, found := s.results[key]
	s.mu.Unlock()
	if found {
		return result.data, result.err
	}
	result.data, result.err = s.store.ReadAll(ctx, a, maxSize)
	s.mu.Lock()
	defer s.mu.Unlock()
	if earlier, found := s.results[key]; found {
		return earlier.data, earlier.err
	}
	s.results[key] = result
	return result.data, result.err
}
