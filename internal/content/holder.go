package content

import (
	"io"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// A file's latest pieces stay open, since its next read is likely to follow on.
	latestPieces = 4
	// So do earlier ones that are half read, as readers may be taking turns. Over all files of a model, so many
	// stay on a guess. Up to mostPieces stay, whatever their size, if they were closed once and wanted again.
	guessedPieces, guessedBytes = 128, 1 << 30
	mostPieces                  = 256

	idleTime     = 2 * time.Second // without a read of the file, after which only what was wanted again stays
	longIdleTime = time.Minute     // without a read of the piece, after which it goes in any case
)

// A Holder keeps the pieces of one file, such as its tensors or frames, open between reads.
// A piece that the cache has no room for would otherwise be decoded again for each.
type Holder[T io.Closer] struct {
	shared *holders

	mu      sync.Mutex
	open    []*Piece[T]  // least recently used first
	cutOff  map[int]bool // pieces that were closed half read
	reading int
	timer   *time.Timer
}

// A Piece is open from Acquire to Release, and perhaps longer.
type Piece[T io.Closer] struct {
	Open T

	index, users int
	cost, served int64
	used         time.Time
	wantedAgain  bool
	extra        bool // it counts in holders
}

// NewHolder returns a holder whose bounds are shared with all others of the store.
func NewHolder[T io.Closer](s *Store) *Holder[T] {
	return &Holder[T]{shared: &s.entries.holders, cutOff: map[int]bool{}}
}

// Acquire returns a piece, which open must decode cost bytes for. Reads that call open together share one decode in the store.
func (h *Holder[T]) Acquire(index int, cost int64, open func() (T, error)) (*Piece[T], error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.reading++
	if p := h.use(index); p != nil {
		return p, nil
	}
	h.shared.enrol(h, true)
	reader, err := func() (T, error) {
		h.mu.Unlock()
		defer h.mu.Lock()
		return open()
	}()
	if err != nil {
		h.endRead()
		return nil, err
	}
	if p := h.use(index); p != nil {
		reader.Close()
		return p, nil
	}
	h.open = append(h.open, &Piece[T]{Open: reader, index: index, cost: cost, wantedAgain: h.cutOff[index]})
	delete(h.cutOff, index)
	return h.use(index), nil
}

func (h *Holder[T]) use(index int) *Piece[T] {
	for i, p := range slices.Backward(h.open) {
		if p.index == index {
			p.users++
			h.open = append(slices.Delete(h.open, i, i+1), p)
			return p
		}
	}
	return nil
}

// Release ends a read that took so many bytes from p.
func (h *Holder[T]) Release(p *Piece[T], served int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	p.users--
	p.served, p.used = p.served+served, time.Now()
	latest := slices.Clone(h.open[max(len(h.open)-latestPieces, 0):])
	h.closeUnless(func(q *Piece[T]) bool {
		if slices.Contains(latest, q) {
			return true
		}
		if !q.unfinished(p.used) {
			return false
		}
		q.extra = q.extra || h.shared.admit(q.guess())
		return q.extra
	})
	h.endRead()
}

func (p *Piece[T]) unfinished(now time.Time) bool {
	return p.served < p.cost && now.Sub(p.used) < longIdleTime
}

// guess returns the bytes that p holds with no proof that they will be read.
func (p *Piece[T]) guess() int64 {
	if p.wantedAgain {
		return 0
	}
	return p.cost
}

func (h *Holder[T]) endRead() {
	h.reading--
	if h.timer == nil {
		h.timer = time.AfterFunc(idleTime, h.expire)
	}
	h.timer.Reset(idleTime)
}

func (h *Holder[T]) expire() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.reading > 0 { // a long decode is no pause
		return
	}
	if h.closeUnless(func(p *Piece[T]) bool { return p.wantedAgain && p.unfinished(time.Now()) }); len(h.open) > 0 {
		h.timer.Reset(idleTime)
	}
}

// closeUnless closes the pieces that are neither in use nor to be kept.
func (h *Holder[T]) closeUnless(keep func(*Piece[T]) bool) {
	h.open = slices.DeleteFunc(h.open, func(p *Piece[T]) bool {
		if p.users > 0 || keep(p) {
			return false
		}
		if p.extra {
			h.shared.dismiss(p.guess())
		}
		if p.served < p.cost {
			h.cutOff[p.index] = true
		}
		p.Open.Close()
		return true
	})
	if len(h.open) == 0 && h.reading == 0 {
		h.shared.enrol(h, false)
	}
}

// Close closes the pieces that no read is using. A later read opens what it needs again.
func (h *Holder[T]) Close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closeUnless(func(*Piece[T]) bool { return false })
	return nil
}

// holders bounds what the Holders of one store keep beyond their latest pieces.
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
