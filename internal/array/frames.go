package array

import (
	"context"
	"fmt"
	"io"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/codec"
)

// A frame or piece smaller than minCachedBytes decodes faster than a cache entry is made.
const minCachedBytes = 64 << 10

// framed makes whole, which step decodes from raw, open as a sequence of frames, so that a read decodes only
// the frames that it touches. Checking a digest decodes everything at open anyway, so the array is then
// cached whole if it fits.
func framed(whole, raw *Array, step codec.Seekable) *Array {
	a := *whole
	a.open = func(ctx context.Context, s *Store) (opened, error) {
		checks := s.checks(raw.stored)
		if checks && whole.Size <= s.firstLimit()/2 {
			return whole.open(ctx, s)
		}
		input, err := s.Open(ctx, raw)
		if err != nil {
			return nil, err
		}
		frames, _, err := s.frames.Get(ctx, whole.key(s.verify), func() ([]codec.Frame, error) {
			if checks {
				if err := whole.fill(context.Background(), s, discard{}); err != nil {
					return nil, err
				}
			}
			return step.Frames(input.Section(context.Background()))
		})
		ends := make([]int64, len(frames))
		for i, frame := range frames {
			ends[i] = frame.Start + frame.Size
		}
		frameAt := func(i int) *Array { return frameOf(s, raw, frameStep{frames[i]}) }
		return &joined{pieceCache: newPieceCache(s), ends: ends, piece: frameAt}, NameFile(raw.stored, err)
	}
	return &a
}

func frameOf(s *Store, raw *Array, step frameStep) *Array {
	if step.Size() >= minCachedBytes {
		return Decoded(raw, step)
	}
	decode := func(ctx context.Context, in Readers, dst []byte, _ int64) error {
		return NameFile(raw.stored, s.decode(ctx, step, codec.Buffer(dst), in[0]))
	}
	return Compute(step.Key(), tensor.Shape{step.Size()}, step.Size(), decode, raw)
}

// A frameStep decodes one frame out of all the stored bytes.
type frameStep struct{ frame codec.Frame }

func (s frameStep) Name() string { return "zstd" }
func (s frameStep) Key() string  { return fmt.Sprint("zstd-frame", s.frame) }
func (s frameStep) Size() int64  { return s.frame.Size }

func (s frameStep) Decode(dst io.WriterAt, src *io.SectionReader) error {
	return s.frame.Decode(dst, src)
}
