package array

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// counter counts what a holder opens.
type counter struct {
	holder *holder
	cost   int64
	delay  time.Duration

	mu                sync.Mutex
	opens, open, most int
}

func (p *counter) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open--
	return nil
}

func (p *counter) counts() (opens, open, most int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.opens, p.open, p.most
}

func (*counter) read(context.Context, []byte, int64) error { return nil }

// take reads a quarter of a piece.
func (p *counter) take(index int) {
	piece, _ := p.holder.acquire(context.Background(), index, func(int) *Array { return &Array{Size: p.cost, open: p.openOne} })
	p.holder.release(piece, p.cost/4)
}

func (p *counter) openOne(context.Context, *Store) (opened, error) {
	time.Sleep(p.delay)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.opens, p.open, p.most = p.opens+1, p.open+1, max(p.most, p.open+1)
	return p, nil
}

func TestWhatAHolderKeepsOpen(t *testing.T) {
	const mib, gib = 1 << 20, 1 << 30
	for name, c := range map[string]struct {
		count               int
		cost                int64
		inOrder             bool
		delay, pause        time.Duration
		wantOpens, wantMost int
	}{
		"in order":     {count: 50, cost: mib, inOrder: true, wantOpens: 50, wantMost: 5},
		"in turns":     {count: 50, cost: mib, wantOpens: 50, wantMost: 50},
		"slow decodes": {count: 5, cost: mib, delay: 5 * time.Second, wantOpens: 5, wantMost: 5},
		"slow reader":  {count: 1, cost: mib, pause: 5 * time.Second, wantOpens: 2, wantMost: 1},
		"large":        {count: 50, cost: 2 * gib, wantOpens: 100, wantMost: 50},
		"too many":     {count: 1000, cost: mib, wantOpens: 4000 - 2*256, wantMost: 261},
	} {
		synctest.Test(t, func(t *testing.T) {
			p := &counter{holder: newHolder(NewStore(nil, false, false)), cost: c.cost, delay: c.delay}
			for i := range 4 * c.count {
				if c.inOrder {
					p.take(i / 4)
				} else {
					p.take(i % c.count)
				}
				time.Sleep(c.pause)
			}
			time.Sleep(time.Minute + 3*time.Second)
			if opens, open, most := p.counts(); opens > c.wantOpens || most != c.wantMost || open != 0 {
				t.Errorf("%s: %d opens, %d at once, %d left open", name, opens, most, open)
			}
		})
	}
}
