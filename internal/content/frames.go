package content

import (
	"fmt"
	"io"
	"sort"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/codec"
)

// A smaller frame decodes faster than a cache entry is made.
const smallFrame = 64 << 10

// framed reads a seekable part, and decodes only the frames that a read touches.
type framed struct {
	store  *Store
	key    string
	stored *stored
	frames []codec.Frame
	size   int64
	held   *Holder[*entry]
}

// byFrames reports whether a part is better read frame by frame. A digest needs
// all of it decoded at open, and then it may as well be kept, if there is room.
func (s *Store) byFrames(part *tensor.Part) (codec.Seekable, bool) {
	if len(part.Steps) != 1 {
		return nil, false
	}
	step, seekable := part.Steps[0].(codec.Seekable)
	return step, seekable && (!s.checks(part) || part.Size > s.firstLimit()/2)
}

func (s *Store) openFramed(part *tensor.Part, step codec.Seekable) (Reader, error) {
	r := &framed{store: s, key: s.key(part, 1), stored: storedOf(part), size: part.Size, held: NewHolder[*entry](s)}
	var err error
	r.frames, err = s.frames.once(r.key, func() ([]codec.Frame, error) {
		if s.checks(part) {
			if err := s.decodeFirst(part, discard{}); err != nil {
				return nil, err
			}
		}
		return step.Frames(Section(r.stored))
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}

func (r *framed) Size() int64 { return r.size }

func (r *framed) ReadAt(p []byte, offset int64) (n int, err error) {
	if err := r.stored.file.Check(); err != nil {
		return 0, err
	}
	for n < len(p) {
		at := offset + int64(n)
		i := sort.Search(len(r.frames), func(i int) bool { return r.frames[i].Start+r.frames[i].Size > at })
		if i == len(r.frames) {
			return n, io.EOF
		}
		frame := r.frames[i]
		piece := p[n:][:min(int64(len(p)-n), frame.Start+frame.Size-at)]
		if err := r.readFrame(i, piece, at-frame.Start); err != nil {
			return n, err
		}
		n += len(piece)
	}
	return n, nil
}

func (r *framed) readFrame(index int, p []byte, offset int64) error {
	frame := r.frames[index]
	if frame.Size < smallFrame {
		decoded := make(codec.Buffer, frame.Size)
		err := r.decode(frame, decoded)
		copy(p, decoded[offset:])
		return err
	}
	piece, err := r.held.Acquire(index, frame.Size, func() (*entry, error) { return r.open(frame) })
	if err != nil {
		return err
	}
	defer r.held.Release(piece, int64(len(p)))
	_, err = piece.Open.ReadAt(p, offset)
	return err
}

func (r *framed) open(frame codec.Frame) (*entry, error) {
	key := fmt.Sprintf("%s frame(%d)", r.key, frame.Start)
	return r.store.entries.get(key, frame.Size, func(dst io.WriterAt) error { return r.decode(frame, dst) })
}

func (r *framed) decode(frame codec.Frame, dst io.WriterAt) error {
	return r.store.run("zstd", func() error { return frame.Decode(dst, r.stored) })
}

func (r *framed) Close() error { return r.held.Close() }
