package cache

import (
	"os"
	"sync"
)

// flights lets the goroutines that want one entry take turns.
type flights struct {
	mu   sync.Mutex
	byID map[entryID]*flight
}

type flight struct {
	members int // guarded by flights.mu
	turn    sync.Mutex
	file    *os.File // what a member filled; the rest get it even if the folder did not keep it
}

// join returns when it is the caller's turn.
func (s *flights) join(id entryID) *flight {
	s.mu.Lock()
	f := s.byID[id]
	if f == nil {
		if s.byID == nil {
			s.byID = map[entryID]*flight{}
		}
		f = &flight{}
		s.byID[id] = f
	}
	f.members++
	s.mu.Unlock()
	f.turn.Lock()
	return f
}

func (s *flights) any() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.byID) > 0
}

func (s *flights) leave(id entryID, f *flight) {
	f.turn.Unlock()
	s.mu.Lock()
	f.members--
	last := f.members == 0
	if last {
		delete(s.byID, id)
	}
	s.mu.Unlock()
	if last && f.file != nil {
		_ = f.file.Close()
	}
}
