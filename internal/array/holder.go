package array

import (
	"context"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"tensorfs/internal/source"
)

const (
	// A file's latest pieces stay open, since its next read is likely to follow on.
	latestPieces = 4
	// So do earlier ones that are half read, as readers may be taking turns. Over all files of a model, so many
	// stay on a guess. Up to mostPieces stay, whatever their size, if they were closed once and wanted again.
	guessedPieces, guessedBytes = 128, 1 << 30

	idleTime     = 2 * time.Second // without a read of the file, after which only what was wanted again stays
	longIdleTime = time.Minute     // without a read of the piece, after which it goes in any case
)

// A piece may hold a file of the cache open.
var mostPieces = min(256, source.Descriptors())

// A holder keeps the pieces of one file, such as its tensors or frames, open between reads.
// A piece that the cache has no room for would otherwise be decoded again for each.
type holder struct {
	store *Store

	mu      sync.Mutex
	open    []*piece     // least recently used first
	cutOff  map[int]bool // pieces that were closed half read
	reading int
	timer   *time.Timer
}

// A piece is open from acquire to release, and perhaps longer.
type piece struct {
	*Reader

	index, users int
	cost, served int64
	used         time.Time
	wantedAgain  bool
	extra        bool // it counts in holders
}

// newHolder returns a holder whose bounds are shared with all others of the store.
func newHolder(s *Store) *holder {
	return &holder{store: s, cutOff: map[int]bool{}}
}

// acquire returns a piece, which describe makes if it is not open. Reads that open it together share one decode in the store.
func (h *holder) acquire(ctx context.Context, index int, describe func(int) *Array) (*piece, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.reading++
	if p := h.use(index); p != nil {
		return p, nil
	}
	h.store.holders.enrol(h, true)
	reader, err := func() (*Reader, error) {
		h.mu.Unlock()
		defer h.mu.Lock()
		return h.store.Open(ctx, describe(index))
	}()
	if err != nil {
		h.endRead()
		return nil, err
	}
	if p := h.use(index); p != nil {
		reader.Close()
		return p, nil
	}
	cost := reader.Size // the bytes that opening it again would decode
	if reader.mapped || reader.plain() != nil {
		cost = 0
	}
	h.open = append(h.open, &piece{Reader: reader, index: index, cost: cost, wantedAgain: h.cutOff[index]})
	delete(h.cutOff, index)
	return h.use(index), nil
}

// sliceOf serves only pieces whose slices outlive their being open.
func (h *holder) sliceOf(ctx context.Context, index int, describe func(int) *Array, offset, length int64) (data []byte, err error) {
	held, err := h.acquire(ctx, index, describe)
	if err != nil {
		return nil, err
	}
	if held.slicesLast() {
		data, err = held.MappedRange(ctx, offset, length)
	}
	h.release(held, int64(len(data)))
	return data, err
}

// slicesOf needs no such care, as [Reader.MappedRanges] gives only slices that last.
func (h *holder) slicesOf(ctx context.Context, index int, describe func(int) *Array, offset, length int64) ([][]byte, error) {
	held, err := h.acquire(ctx, index, describe)
	if err != nil {
		return nil, err
	}
	runs, err := held.MappedRanges(ctx, offset, length)
	if runs == nil {
		length = 0
	}
	h.release(held, length)
	return runs, err
}

func (h *holder) use(index int) *piece {
	for i, p := range slices.Backward(h.open) {
		if p.index == index {
			p.users++
			h.open = append(slices.Delete(h.open, i, i+1), p)
			return p
		}
	}
	return nil
}

// release ends a read that took so many bytes from p.
func (h *holder) release(p *piece, served int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	p.users--
	p.served, p.used = p.served+served, time.Now()
	latest := slices.Clone(h.open[max(len(h.open)-latestPieces, 0):])
	h.closeUnless(func(q *piece) bool {
		if slices.Contains(latest, q) {
			return true
		}
		if !q.unfinished(p.used) {
			return false
		}
		q.extra = q.extra || h.store.holders.admit(q.guess())
		return q.extra
	})
	h.endRead()
}

func (p *piece) unfinished(now time.Time) bool {
	return p.served < p.cost && now.Sub(p.used) < longIdleTime
}

// guess returns the bytes that p holds with no proof that they will be read.
func (p *piece) guess() int64 {
	if p.wantedAgain {
		return 0
	}
	return p.cost
}

func (h *holder) endRead() {
	h.reading--
	if h.timer == nil {
		h.timer = time.AfterFunc(idleTime, h.expire)
	}
	h.timer.Reset(idleTime)
}

func (h *holder) expire() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.reading > 0 { // a long decode is no pause
		return
	}
	if h.closeUnless(func(p *piece) bool { return p.wantedAgain && p.unfinished(time.Now()) }); len(h.open) > 0 {
		h.timer.Reset(idleTime)
	}
}

// closeUnless closes the pieces that are neither in use nor to be kept.
func (h *holder) closeUnless(keep func(*piece) bool) {
	h.open = slices.DeleteFunc(h.open, func(p *piece) bool {
		if p.users > 0 || keep(p) {
			return false
		}
		if p.extra {
			h.store.holders.dismiss(p.guess())
		}
		if p.served < p.cost {
			h.cutOff[p.index] = true
		}
		p.Close()
		return true
	})
	if len(h.open) == 0 && h.reading == 0 {
		h.store.holders.enrol(h, false)
	}
}

// Close closes the pieces that no read is using. A later read opens what it needs again.
func (h *holder) Close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closeUnless(func(*piece) bool { return false })
	return nil
}

// holders bounds what the holders of one store keep beyond their latest pieces.
type holders struct {
	mu      sync.Mutex
	busy    map[io.Closer]bool
	pieces  int
	guessed int64
}

func (s *holders) enrol(h io.Closer, busy bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if busy {
		s.busy[h] = true
	} else {
		delete(s.busy, h)
	}
}

func (s *holders) admit(guess int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pieces >= mostPieces || guess > 0 && (s.pieces >= guessedPieces || guess > guessedBytes-s.guessed) {
		return false
	}
	s.pieces, s.guessed = s.pieces+1, s.guessed+guess
	return true
}

func (s *holders) dismiss(guess int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pieces, s.guessed = s.pieces-1, s.guessed-guess
}

// shed closes every idle piece, and reports whether that may have freed some of the disk.
func (s *holders) shed() bool {
	s.mu.Lock()
	busy := slices.Collect(maps.Keys(s.busy))
	s.mu.Unlock()
	for _, h := range busy {
		h.Close()
	}
	return len(busy) > 0
}
