package content

import (
	"fmt"
	"io"
	"slices"
	"sort"
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/internal/codec"
)

const (
	// A smaller frame decodes faster than a cache entry is made.
	smallFrame = 64 << 10
	// An open file holds its latest frames, so that small reads do not decode
	// them again even if the cache has no room.
	heldFrames = 4
)

// framed reads a seekable part, and decodes only the frames that a read touches.
type framed struct {
	store  *Store
	key    string
	stored *stored
	frames []codec.Frame
	size   int64

	mu   sync.Mutex
	held []*entry // oldest first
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
	r := &framed{store: s, key: s.key(part, 1), stored: storedOf(part), size: part.Size}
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
		if err := r.readFrame(frame, piece, at-frame.Start); err != nil {
			return n, err
		}
		n += len(piece)
	}
	return n, nil
}

func (r *framed) readFrame(frame codec.Frame, p []byte, offset int64) error {
	decode := func(dst io.WriterAt) error {
		return r.store.run("zstd", func() error { return frame.Decode(dst, r.stored) })
	}
	if frame.Size < smallFrame {
		decoded := make(codec.Buffer, frame.Size)
		err := decode(decoded)
		copy(p, decoded[offset:])
		return err
	}
	e, err := r.store.entries.get(fmt.Sprintf("%s frame(%d)", r.key, frame.Start), frame.Size, decode)
	if err != nil {
		return err
	}
	defer r.hold(e)
	_, err = e.ReadAt(p, offset)
	return err
}

// hold takes over a use of e, and ends an earlier one.
func (r *framed) hold(e *entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.Index(r.held, e); i >= 0 || len(r.held) == heldFrames {
		i = max(i, 0)
		r.held[i].Close()
		r.held = slices.Delete(r.held, i, i+1)
	}
	r.held = append(r.held, e)
}

func (r *framed) Close() error {
	for _, e := range r.held {
		e.Close()
	}
	return nil
}
