package readahead

import "testing"

const kernelRead = 128 << 10

// kernel reads as a page cache does: in small steps, and not what has been pushed.
type kernel struct {
	*Stretches
	pushes  []*Push
	stopped int
}

func (k *kernel) begin(from, to int64) *Push {
	k.pushes = append(k.pushes, &Push{From: from, To: to, Done: make(chan struct{}), Stop: func() { k.stopped++ }})
	return k.pushes[len(k.pushes)-1]
}

func (k *kernel) read(from, to, limit int64) (asked int64) {
	for at := from; at < to; at += kernelRead {
		for _, push := range k.pushes {
			if push.From == at {
				at = push.To
			}
		}
		if at < to {
			k.Follow(at, at+kernelRead, limit, k.begin)
			asked += kernelRead
		}
	}
	return asked
}

func TestMostOfALongReadIsPushedOnceAndWithinBounds(t *testing.T) {
	const end, limit = 200 << 20, 210 << 20
	k := &kernel{Stretches: NewStretches()}
	if asked := k.read(0, end, limit); asked > end/6 || k.stopped > 0 {
		t.Errorf("the kernel asked for %d of %d bytes, and met %d pushes", asked, end, k.stopped)
	}
	var last int64
	for _, push := range k.pushes {
		if push.From < last || push.To > min(limit, end+pushAhead.Most+stretchBytes) {
			t.Errorf("%d to %d is pushed after %d", push.From, push.To, last)
		}
		last = push.To
	}
}

func TestAFewRowsPushNothing(t *testing.T) {
	k := &kernel{Stretches: NewStretches()}
	for row := range int64(10) {
		k.read(row*5<<20, row*5<<20+2*kernelRead, 1<<30)
	}
	if len(k.pushes) > 0 {
		t.Errorf("%d pushes", len(k.pushes))
	}
}

// The kernel locks the pages that it reads, so a read that waited for a push of the same pages would wait for ever.
func TestOnlyAReadOfTheGapWaitsForItsPush(t *testing.T) {
	k := &kernel{Stretches: NewStretches()}
	k.read(0, stretchBytes, 1<<30)
	first := k.pushes[0]
	if _, await := k.Follow(stretchBytes, stretchBytes+kernelRead, 1<<30, k.begin); await != first.Done {
		t.Error("a read of the gap does not wait")
	}
	if _, await := k.Follow(stretchBytes, first.From+kernelRead, 1<<30, k.begin); await != nil || k.stopped != 1 {
		t.Errorf("a read past the gap waits, or leaves the push running")
	}
}
