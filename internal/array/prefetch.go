package array

import (
	"context"
	"math"

	"tensorfs/formats/tensor"
	"tensorfs/internal/source"
	"tensorfs/internal/sys"
)

// For a local extent smaller than minPrefetchedExtent, asking the disk ahead costs as much as reading it.
const minPrefetchedExtent = 16 << 10

// Prefetch does the slow work for the first length bytes of a part before its reader comes: it checks,
// decodes, fetches or reads from the disk. It ignores failures, which that reader will meet again.
func (s *Store) Prefetch(ctx context.Context, part *tensor.Part, length int64) {
	if length == part.Size {
		length = math.MaxInt64 // the extents may be larger than the part, for example by their own headers
	}
	for extent := range part.Extents {
		isDecoded := len(extent.Steps) > 0
		if ctx.Err() != nil || length <= 0 || isDecoded && extent.Size > length {
			return
		}
		if extent == part || extent.Length >= minPrefetchedExtent || isDecoded || source.IsRemote(fileOf(extent)) {
			s.prefetchExtent(ctx, extent, min(extent.Size, length))
		}
		length -= extent.Size
	}
}

func (s *Store) prefetchExtent(ctx context.Context, extent *tensor.Part, length int64) {
	if len(extent.Steps) == 0 && !s.checks(extent) {
		fileOf(extent).Prefetch(extent.Offset, length)
		return
	}
	if len(extent.Steps) > 0 && !s.canDecodeAhead(length) {
		return
	}
	r, err := s.Open(ctx, Of(extent))
	if err != nil {
		return
	}
	defer r.Close()
	if frames, hasFrames := r.opened.(*joined); hasFrames {
		for i := range frames.ends {
			frame, err := s.Open(ctx, frames.piece(i))
			if err != nil {
				return
			}
			frame.Close()
		}
	}
}

// canDecodeAhead keeps work that nobody has asked for from filling the disk, or a cache whose limit has been lowered.
func (s *Store) canDecodeAhead(length int64) bool {
	stats := s.cache.Stats()
	disk, known := sys.DiskSpace(stats.Dir)
	return length <= stats.Limit/4 && (!known || disk.Available >= 4*length+1<<30)
}
