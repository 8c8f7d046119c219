package array

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// counter counts what a piece cache opens.
type counter struct {
	pieceCache *pieceCache
	cost       int64
	delay      time.Duration

	mu                sync.Mutex
	opens, open, peak int
}

func (p *counter) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open--
	return nil
}

func (p *counter) counts() (opens, open, peak int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.opens, p.open, p.peak
}

func (*counter) read(context.Context, []byte, int64) error { return nil }

// take reads a quarter of a piece.
func (p *counter) take(index int) {
	describe := func(int) *Array { return &Array{Size: p.cost, open: p.openOne} }
	piece, _ := p.pieceCache.acquire(context.Background(), index, describe)
	p.pieceCache.release(piece, p.cost/4)
}

func (p *counter) openOne(context.Context, *Store) (opened, error) {
	time.Sleep(p.delay)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.opens++
	p.open++
	p.peak = max(p.peak, p.open)
	return p, nil
}

func TestWhatAPieceCacheKeepsOpen(t *testing.T) {
	const mib, gib = 1 << 20, 1 << 30
	for name, c := range map[string]struct {
		count               int
		cost                int64
		inOrder             bool
		delay, pause        time.Duration
		wantOpens, wantPeak int
	}{
		"in order":     {count: 50, cost: mib, inOrder: true, wantOpens: 50, wantPeak: 5},
		"in turns":     {count: 50, cost: mib, wantOpens: 50, wantPeak: 50},
		"slow decodes": {count: 5, cost: mib, delay: 5 * time.Second, wantOpens: 5, wantPeak: 5},
		"slow reader":  {count: 1, cost: mib, pause: 5 * time.Second, wantOpens: 2, wantPeak: 1},
		"large":        {count: 50, cost: 2 * gib, wantOpens: 100, wantPeak: 50},
		"too many":     {count: 1000, cost: mib, wantOpens: 4000 - 2*256, wantPeak: 261},
	} {
		synctest.Test(t, func(t *testing.T) {
			p := &counter{pieceCache: newPieceCache(NewStore(nil, false, false)), cost: c.cost, delay: c.delay}
			for i := range 4 * c.count {
				if c.inOrder {
					p.take(i / 4)
				} else {
					p.take(i % c.count)
				}
				time.Sleep(c.pause)
			}
			time.Sleep(time.Minute + 3*time.Second)
			if opens, open, peak := p.counts(); opens > c.wantOpens || peak != c.wantPeak || open != 0 {
				t.Errorf("%s: %d opens, %d at once, %d left open", name, opens, peak, open)
			}
		})
	}
}
