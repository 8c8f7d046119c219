package cache

import (
	"os"
	"sync"
)

// flights lets the goroutines that want one entry take turns, so that only the first fills it.
type flights struct {
	mu   sync.Mutex
	byID map[entryID]*flight
}

type flight struct {
	references int // guarded by flights.mu
	turn       sync.Mutex
	file       *os.File // what one of them filled; the rest get it even if the folder did not keep it
}

// acquire returns when it is the caller's turn.
func (s *flights) acquire(id entryID) *flight {
	s.mu.Lock()
	f := s.byID[id]
	if f == nil {
		if s.byID == nil {
			s.byID = map[entryID]*flight{}
		}
		f = &flight{}
		s.byID[id] = f
	}
	f.references++
	s.mu.Unlock()
	f.turn.Lock()
	return f
}

func (s *flights) release(id entryID, f *flight) {
	f.turn.Unlock()
	s.mu.Lock()
	f.references--
	isLast := f.references == 0
	if isLast {
		delete(s.byID, id)
	}
	s.mu.Unlock()
	if isLast && f.file != nil {
		_ = f.file.Close()
	}
}

func (s *flights) any() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.byID) > 0
}
