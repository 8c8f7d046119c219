package array

import (
	"context"
	"io"
	"math"

	"tensorfs/formats/tensor"
	"tensorfs/internal/source"
	"tensorfs/internal/sys"
)

func (s *Store) copyAll(ctx context.Context, dst io.WriterAt, a *Array) error {
	r, err := s.Open(ctx, a)
	if err != nil {
		return err
	}
	defer r.Close()
	piece := pieces.Get().(*[pieceBytes]byte)
	defer pieces.Put(piece)
	_, err = io.CopyBuffer(io.NewOffsetWriter(dst, 0), r.Section(ctx), piece[:])
	return err
}

// Prefetch does for the first length bytes of a part what would keep its reader
// waiting: it checks, decodes, or reads from the disk. Failures are left for that reader to meet.
func (s *Store) Prefetch(ctx context.Context, part *tensor.Part, length int64) {
	if part.File == nil {
		s.prepareExtents(ctx, Of(part), length)
		return
	}
	if len(part.Steps) == 0 && !s.checks(part) {
		fileOf(part).Prefetch(part.Offset, length)
		return
	}
	if len(part.Steps) > 0 && !s.hasRoomAhead(length) {
		return
	}
	r, err := s.Open(ctx, Of(part))
	if err != nil {
		return
	}
	defer r.Close()
	if frames, byFrames := r.opened.(*joined); byFrames {
		for i := range frames.ends {
			frame, err := s.Open(ctx, frames.piece(i))
			if err != nil {
				return
			}
			frame.Close()
		}
	}
}

// prepareExtents takes the stored parts in their order.
func (s *Store) prepareExtents(ctx context.Context, a *Array, length int64) {
	if length == a.Size {
		length = math.MaxInt64 // the headers of its pieces come on top
	}
	for part := range a.Extents {
		if ctx.Err() != nil || length <= 0 || len(part.Steps) > 0 && part.Size > length {
			return
		}
		const leastWorth = 16 << 10 // asking a disk for less costs as much as reading it
		if part.Length >= leastWorth || len(part.Steps) > 0 || source.IsRemote(fileOf(part)) {
			s.Prefetch(ctx, part, min(part.Size, length))
		}
		length -= part.Size
	}
}

// hasRoomAhead keeps work that nobody has asked for from taking the last of the disk, or of a limit that has been lowered.
func (s *Store) hasRoomAhead(length int64) bool {
	stats := s.cache.Stats()
	space, known := sys.DiskSpace(stats.Dir)
	return length <= stats.Limit/4 && (!known || space.Available >= 4*length+1<<30)
}
