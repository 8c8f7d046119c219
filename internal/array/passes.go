package array

import (
	"context"
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"tensorfs/formats/tensor"
)

// Verify reads, checks and decodes all of a part, whatever the cache already holds for it.
// Its errors leave the naming to the caller.
func (s *Store) Verify(ctx context.Context, part *tensor.Part) error {
	err := s.verifyArray(ctx, Of(part))
	if b, namesFile := errors.AsType[blamed](err); namesFile {
		return b.cause
	}
	return err
}

func (s *Store) verifyArray(ctx context.Context, a *Array) error {
	switch {
	case a.Err != nil:
		return a.Err
	case a.stored != nil && s.checks(a.stored):
		return s.checkStored(ctx, a.stored)
	case a.fill == nil:
		return s.copyAll(ctx, discard{}, a)
	}
	for input := range a.inputs {
		if input.stored == nil { // the step reads stored bytes itself
			if err := s.verifyArray(ctx, input); err != nil {
				return err
			}
		}
	}
	return a.fill(ctx, s, discard{})
}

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

// Prepare does for the first length bytes of a stored part what would keep its reader
// waiting: it checks, decodes, or reads from the disk. Failures are left for that reader to meet.
func (s *Store) Prepare(ctx context.Context, part *tensor.Part, length int64) {
	if len(part.Steps) == 0 && !s.checks(part) {
		fileOf(part).Pull(part.Offset, length)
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

// hasRoomAhead keeps work that nobody has asked for from taking the last of the disk, or of a limit that has been lowered.
func (s *Store) hasRoomAhead(length int64) bool {
	var disk unix.Statfs_t
	stats := s.cache.Stats()
	return length <= stats.Limit/4 && (unix.Statfs(stats.Dir, &disk) != nil || int64(disk.Bavail)*disk.Frsize >= 4*length+1<<30)
}
