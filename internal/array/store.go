package array

import (
	"runtime"
	"sync"

	"tensorfs/cache"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/fault"
	"tensorfs/internal/source"
	"tensorfs/internal/source/flight"
)

// A Store opens arrays, and holds what their readers share. It is safe for concurrent use.
type Store struct {
	cache          *cache.Cache
	verify, mapped bool
	// firstLimit is the cache's limit when it was first needed. The limit may change later,
	// but the kernel wants all opens of one file served in the same way.
	firstLimit func() int64

	// Work that concurrent readers share, by key. Through cacheEntries, even an array that is
	// too large for the cache to keep is decoded only once while it is in use.
	cacheEntries flight.Group[string, *source.Mapping]
	digests      flight.Group[string, struct{}]
	frames       flight.Group[string, []codec.Frame]

	bands      *bandCache
	pieceQuota pieceQuota
	decoders   chan struct{} // a slot for each step that may run at once, which bounds memory
}

// NewStore returns a store that decodes into c.
// It checks digests if verify is set, and maps c's entries into memory if mapped is set.
func NewStore(c *cache.Cache, verify, mapped bool) *Store {
	s := &Store{
		cache: c, verify: verify, mapped: mapped,
		firstLimit: sync.OnceValue(func() int64 { return c.Stats().Limit }),
		bands:      newBandCache(),
		pieceQuota: pieceQuota{caches: map[*pieceCache]bool{}},
		// More slots than cores, so that a small part need not wait for large ones.
		decoders: make(chan struct{}, runtime.GOMAXPROCS(0)+2),
	}
	// Damaged data is not decoded again at every open. Other failures, such as a full disk, may pass.
	isFinal := func(err error) bool { return err == nil || fault.Recurs(err) }
	s.cacheEntries.Keep = fault.Recurs
	s.digests.Keep = isFinal
	s.frames.Keep = isFinal
	s.cacheEntries.Drop = func(m *source.Mapping) { m.Close() }
	// The bands lie in a budget that outlives the store.
	runtime.AddCleanup(s, (*bandCache).evictAll, s.bands)
	return s
}
