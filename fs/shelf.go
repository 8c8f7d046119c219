package fs

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"
	"time"

	"tensorfs/internal/model"
	"tensorfs/internal/source/flight"
	"tensorfs/internal/vfs/catalog"
	"tensorfs/internal/vfs/tree"
)

// Models stay open until one of these is passed, or until they are idle. Those that have a file open stay in any case.
const (
	mostModels      = 32
	mostDescriptors = 128
	mostTensors     = 200_000 // about 80 MB of headers
	idleTime        = 10 * time.Second
	// A model that is slow to open stays for so many times as long as that took.
	idleFactor = 30
)

// A shelf opens the models of a catalog when they are wanted, and closes them again.
type shelf struct {
	trees   *trees
	open    func(context.Context, string) (*model.Model, error)
	nest    bool
	opening flight.Group[string, *shelved]
	life    context.Context

	mu     sync.Mutex
	byPath map[string]*shelved
	bySlot map[uint64]*shelved
	held   []*shelved // least recently used first
}

// shelved is a model that has been open. While its files stay the same it keeps its slot, and so its node ids.
type shelved struct {
	path  string
	entry catalog.Entry
	slot  uint64
	files [sha256.Size]byte

	// While the shelf holds it:
	served        *served
	stamp         *catalog.Stamp
	used, checked time.Time
	keep          time.Duration
}

// get returns the tree of the model at a path. The caller leaves it.
func (s *shelf) get(ctx context.Context, path string, e catalog.Entry) (*served, error) {
	for {
		s.mu.Lock()
		if m := s.byPath[path]; m != nil && m.served != nil && m.entry.Source == e.Source && time.Since(m.checked) < catalog.Fresh {
			s.held = append(slices.DeleteFunc(s.held, func(other *shelved) bool { return other == m }), m)
			m.used = time.Now()
			defer s.mu.Unlock()
			return s.trees.useOpen(m.slot), nil
		}
		s.mu.Unlock()
		m, leave, err := s.opening.Get(ctx, path, func() (*shelved, error) { return s.refresh(path, e) })
		if err != nil {
			return nil, fmt.Errorf("%w: %w", errUnreadable, err)
		}
		leave()
		if tree := s.trees.useOpen(m.slot); tree != nil {
			return tree, nil
		}
	}
}

func (s *shelf) refresh(path string, e catalog.Entry) (*shelved, error) {
	s.mu.Lock()
	m := s.byPath[path]
	s.mu.Unlock()
	if m != nil && s.check(m) && m.entry.Source == e.Source {
		return m, nil
	}
	began := time.Now()
	opened, stamp, err := catalog.OpenStamped(s.life, e, s.open)
	if err != nil {
		return nil, err
	}
	fresh := newServed(opened, tree.New(opened.Header(), s.nest, opened.SideFiles()...))
	fresh.prefix, fresh.close = path+"/", func() { _ = opened.Close() }

	s.mu.Lock()
	defer s.mu.Unlock()
	if m != nil {
		s.release(m)
	}
	if m != nil && m.files == stamp.Content && m.entry.Source == e.Source {
		if m.served = s.trees.restore(fresh, m.slot); m.served != fresh {
			fresh.end()
		}
	} else {
		if m != nil {
			delete(s.bySlot, m.slot)
		}
		m = &shelved{path: path, entry: e, files: stamp.Content, served: s.trees.add(fresh)}
		m.slot, s.byPath[path], s.bySlot[fresh.slot] = fresh.slot, m, m
	}
	m.stamp, m.used, m.checked, m.keep = stamp, time.Now(), time.Now(), max(idleTime, idleFactor*time.Since(began))
	for s.held = append(s.held, m); len(s.held) > 2 && s.isFull(); { // two can always be compared
		s.release(s.held[0])
	}
	return m, nil
}

func (s *shelf) isFull() bool {
	var descriptors, tensors int
	for _, m := range s.held {
		descriptors, tensors = descriptors+m.stamp.Files(), tensors+len(m.served.model.Header().Tensors)
	}
	return len(s.held) > mostModels || descriptors > mostDescriptors || tensors > mostTensors
}

// check reports whether a model is held and unchanged, and lets go of one that has changed or gone.
func (s *shelf) check(m *shelved) bool {
	s.mu.Lock()
	stamp := m.stamp
	s.mu.Unlock()
	holds := stamp != nil && stamp.IsCurrent()
	s.mu.Lock()
	defer s.mu.Unlock()
	if m.stamp != stamp {
		return m.stamp != nil
	} else if m.checked = time.Now(); !holds {
		s.release(m)
	}
	return holds
}

// release closes a model once its readers are done.
func (s *shelf) release(m *shelved) {
	if m.served != nil {
		s.held = slices.DeleteFunc(s.held, func(other *shelved) bool { return other == m })
		s.trees.leave(m.served)
		m.served, m.stamp = nil, nil
	}
}

// revive serves the kernel's use of a node whose model was closed meanwhile.
func (s *shelf) revive(slot uint64) *served {
	s.mu.Lock()
	m := s.bySlot[slot]
	s.mu.Unlock()
	if m == nil {
		return nil
	}
	tree, err := s.get(s.life, m.path, m.entry)
	if err == nil && tree.slot != slot {
		s.trees.leave(tree)
		return nil
	}
	return tree
}

// tidy lets go of idle models, and of deleted ones, whose disk space they hold, until the shelf's life ends.
func (s *shelf) tidy() {
	for isOver := false; !isOver; {
		select {
		case <-s.life.Done():
			isOver = true
		case <-time.After(time.Second):
		}
		s.mu.Lock()
		held := slices.Clone(s.held)
		for _, m := range held {
			if isOver || time.Since(m.used) > m.keep {
				s.release(m)
			}
		}
		s.mu.Unlock()
		for _, m := range held {
			s.check(m)
		}
	}
}
