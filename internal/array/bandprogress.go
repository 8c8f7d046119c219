package array

import (
	"sync"

	"tensorfs/internal/source/readahead"
)

// minFollowedBand is the size from which a band is worth filling ahead, and its memory worth reusing.
const minFollowedBand = 256 << 10

// maxReadLag is how far reads may lag behind the furthest one, as several cores compute ahead of a reader.
var maxReadLag = readahead.Cores << 20

// A span is the bytes of a band within its array.
type span struct{ start, end int64 }

func (s span) size() int64 { return s.end - s.start }

// A bandProgress counts what one open array has read of each band. It tells when to fill the next band, and which
// bands are finished with. Those are evicted, so that later bands can reuse their buffers.
//
// A reader that jumps about loses little by either, since it has by then read a good part of a band.
type bandProgress struct {
	mu        sync.Mutex
	bytesRead map[span]int64
	finished  []span // bands of which as many bytes were read as they have
}

// record notes a read of length bytes from offset, within band. It returns whether the next band is now due,
// and the finished bands that lie well behind.
func (p *bandProgress) record(band span, offset, length int64) (isNextDue bool, passed []span) {
	if band.size() < minFollowedBand {
		return false, nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bytesRead == nil {
		p.bytesRead = map[span]int64{}
	}
	before := p.bytesRead[band]
	reaches := func(mark int64) bool { return before < mark && mark <= before+length }
	p.bytesRead[band] += length
	if reaches(band.size()) {
		p.finished = append(p.finished, band)
	}
	recent := p.finished[:0]
	for _, finished := range p.finished {
		if finished.end+maxReadLag <= offset {
			passed = append(passed, finished)
			delete(p.bytesRead, finished)
		} else {
			recent = append(recent, finished)
		}
	}
	p.finished = recent
	return reaches(band.size() / 4), passed
}

// takeFinished returns the finished bands that record has not returned.
func (p *bandProgress) takeFinished() []span {
	p.mu.Lock()
	defer p.mu.Unlock()
	finished := p.finished
	p.finished = nil
	return finished
}
