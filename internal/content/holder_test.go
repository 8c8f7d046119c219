package content_test

import (
	"bytes"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"tensorfs/internal/content"
	"tensorfs/internal/test/fixture"
)

// pieces counts what a holder opens.
type pieces struct {
	holder *content.Holder[*pieces]
	cost   int64
	delay  time.Duration

	mu                sync.Mutex
	opens, open, most int
}

func (p *pieces) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open--
	return nil
}

func (p *pieces) counts() (opens, open, most int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.opens, p.open, p.most
}

// read takes a quarter of a piece.
func (p *pieces) read(index int) {
	piece, _ := p.holder.Acquire(index, p.cost, func() (*pieces, error) {
		time.Sleep(p.delay)
		p.mu.Lock()
		defer p.mu.Unlock()
		p.opens, p.open, p.most = p.opens+1, p.open+1, max(p.most, p.open+1)
		return p, nil
	})
	p.holder.Release(piece, p.cost/4)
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
			p := &pieces{holder: content.NewHolder[*pieces](content.NewStore(nil, false, false)), cost: c.cost, delay: c.delay}
			for i := range 4 * c.count {
				if c.inOrder {
					p.read(i / 4)
				} else {
					p.read(i % c.count)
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

func TestFramesReadInTurnsAreDecodedOnce(t *testing.T) {
	c := fixture.Cache(t, 1)
	reader, got := mustOpen(t, c, seekablePart(t, fixture.Seekable(framedData, frameSize))), make([]byte, frameSize/10)
	for i := range 100 {
		offset := i%10*frameSize + i/10*len(got)
		if _, err := reader.ReadAt(got, int64(offset)); err != nil || !bytes.Equal(got, framedData[offset:][:len(got)]) {
			t.Fatalf("wrong bytes, or %v", err)
		}
	}
	if written := c.Stats().BytesWritten; written != 10*frameSize {
		t.Errorf("wrote %d bytes for %d", written, 10*frameSize)
	}
}
