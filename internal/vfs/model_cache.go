package vfs

import (
	"context"
	"maps"
	"sync"
	"syscall"
	"time"

	"tensorfs/internal/lru"
	"tensorfs/internal/source/flight"
	"tensorfs/internal/vfs/catalog"
)

// Limits on the models that stay open for their next reader. A model with an open file stays in any case.
const (
	maxOpenModels = 32
	// Past one of these, a model is closed as soon as its readers pause. Closing it
	// sooner would reopen it at every read of a program that takes turns among large models.
	maxOpenFiles   = 128
	maxOpenTensors = 200_000 // about 80 MB of headers
)

// An idleTimeout is how long an unused model stays open: at least minimum, and longer if it was slow to open.
type idleTimeout struct {
	minimum   time.Duration
	openTimes time.Duration // a multiple of the time that opening took
}

var (
	withinLimits = idleTimeout{minimum: 10 * time.Second, openTimes: 30}
	overLimits   = idleTimeout{minimum: time.Second, openTimes: 4}
)

// A modelCache opens the models of a catalog on demand, and closes those that are idle or have changed on disk.
type modelCache struct {
	fs      *FS
	open    catalog.Opener
	opening flight.Group[string, snapshotID]
	ctx     context.Context // ends at close
	cancel  func()

	mu      sync.Mutex
	opened  *lru.Cache[string, *openModel] // by path
	evicted []*snapshot                    // to be released once mu is unlocked
	// These remember closed models too. One that is unchanged gets its snapshot's ID back, and so its node IDs.
	byPath map[string]*modelVersion
	byID   map[snapshotID]*modelVersion
}

// A modelVersion is the content that the model at a path had when it was last opened.
type modelVersion struct {
	path    string
	listed  catalog.Node // how the catalog gave it
	content catalog.Content
	id      snapshotID
	created time.Time
}

// An openModel holds a reference to its snapshot.
type openModel struct {
	snapshot      *snapshot
	source        string
	stamp         *catalog.Stamp
	openTime      time.Duration
	used, checked time.Time // guarded by the cache's lock
}

func (m *openModel) isIdle(timeout idleTimeout) bool {
	return time.Since(m.used) > max(timeout.minimum, timeout.openTimes*m.openTime)
}

func newModelCache(f *FS, open catalog.Opener) *modelCache {
	c := &modelCache{
		fs: f, open: open,
		byPath: map[string]*modelVersion{}, byID: map[snapshotID]*modelVersion{},
	}
	c.opened = lru.New(maxOpenModels, func(_ string, m *openModel) { c.evicted = append(c.evicted, m.snapshot) })
	c.ctx, c.cancel = context.WithCancel(context.Background())
	f.snapshots.reopen = c.reopen
	go c.sweepUntilClosed()
	return c
}

// unlock unlocks the cache, and then releases what was evicted, since closing a model can take a while.
func (c *modelCache) unlock() {
	evicted := c.evicted
	c.evicted = nil
	c.mu.Unlock()
	for _, s := range evicted {
		s.release()
	}
}

// acquire returns a reference to the current snapshot of the model at a path.
func (c *modelCache) acquire(ctx context.Context, path string, listed catalog.Node) (*snapshot, error) {
	if s := c.acquireFresh(path, listed); s != nil {
		return s, nil
	}
	for {
		id, done, err := c.opening.Get(ctx, path, func() (snapshotID, error) { return c.refresh(path, listed) })
		if err != nil {
			return nil, unreadableModel(err)
		}
		done()
		if s := c.fs.snapshots.acquireOpen(id); s != nil { // unless other readers have evicted it already
			return s, nil
		}
	}
}

// acquireFresh returns a reference to a model that was compared with the disk a moment ago, or nil.
func (c *modelCache) acquireFresh(path string, listed catalog.Node) *snapshot {
	c.mu.Lock()
	defer c.unlock()
	m, found := c.opened.Get(path)
	if !found || m.source != listed.Source || time.Since(m.checked) >= catalog.Fresh {
		return nil
	}
	m.used = time.Now()
	m.snapshot.retain()
	return m.snapshot
}

// refresh makes sure that the model at a path is open and current.
func (c *modelCache) refresh(path string, listed catalog.Node) (snapshotID, error) {
	c.mu.Lock()
	m, found := c.opened.Get(path)
	if found {
		m.used = time.Now()
	}
	c.unlock()
	if found && m.source == listed.Source && c.check(path, m) {
		return m.snapshot.id, nil
	}

	began := time.Now()
	opened, stamp, err := catalog.OpenStamped(c.ctx, listed, c.open)
	if err != nil {
		return 0, err
	}
	c.fs.reportNotes(path, opened.Notes())
	s := c.fs.newSnapshot(opened)
	s.prefix = path + "/"
	s.ownsModel = true
	now := time.Now()
	m = &openModel{source: listed.Source, stamp: stamp, openTime: now.Sub(began), used: now, checked: now}

	c.mu.Lock()
	m.snapshot = c.register(s, &modelVersion{path: path, listed: listed, content: stamp.Content})
	c.opened.Add(path, m, 1)
	if c.ctx.Err() != nil { // the cache was closed meanwhile
		c.opened.Clear()
	}
	c.evictIdle()
	c.unlock()
	if m.snapshot != s {
		s.close()
	}
	return m.snapshot.id, c.ctx.Err()
}

// register enters a new snapshot in the table, and returns a reference to it or to a live one of the same content.
func (c *modelCache) register(s *snapshot, version *modelVersion) *snapshot {
	if earlier := c.byPath[version.path]; earlier != nil {
		if earlier.content == version.content && earlier.listed.Source == version.listed.Source {
			s.created = earlier.created
			return c.fs.snapshots.restore(s, earlier.id)
		}
		delete(c.byID, earlier.id)
	}
	c.fs.snapshots.add(s)
	version.id, version.created = s.id, s.created
	c.byPath[version.path] = version
	c.byID[version.id] = version
	return s
}

// check reports whether an open model is still what is on disk, and evicts it if not.
func (c *modelCache) check(path string, m *openModel) bool {
	isCurrent := m.stamp.IsCurrent()
	c.mu.Lock()
	defer c.unlock()
	if cached, _ := c.opened.Peek(path); cached != m {
		return false
	}
	m.checked = time.Now()
	if !isCurrent {
		c.opened.Evict(path)
	}
	return isCurrent
}

// reopen serves a request for a node whose model has been closed. If the model has changed since, the node is stale.
func (c *modelCache) reopen(ctx context.Context, id snapshotID) (*snapshot, error) {
	c.mu.Lock()
	version := c.byID[id]
	c.unlock()
	if version == nil {
		return nil, syscall.ESTALE
	}
	s, err := c.acquire(ctx, version.path, version.listed)
	if err != nil && ctx.Err() != nil {
		return nil, err
	}
	if err != nil {
		return nil, syscall.ESTALE // the next lookup of its path gives the reason
	}
	if s.id != id {
		s.release()
		return nil, syscall.ESTALE
	}
	return s, nil
}

// evictIdle evicts the models that have been unused for too long. The cache must be locked.
func (c *modelCache) evictIdle() {
	var files, tensors int
	for _, m := range c.opened.All() {
		files += m.stamp.FileCount()
		tensors += len(m.snapshot.model.Header().Tensors)
	}
	for path, m := range c.opened.All() {
		// Two models may be of any size, so that they can be compared.
		isOverLimits := c.opened.Len() > 2 && (files > maxOpenFiles || tensors > maxOpenTensors)
		if m.isIdle(withinLimits) || isOverLimits && m.isIdle(overLimits) {
			files -= m.stamp.FileCount()
			tensors -= len(m.snapshot.model.Header().Tensors)
			c.opened.Evict(path)
		}
	}
}

// sweepUntilClosed evicts idle models, and deleted ones, whose open files would keep their disk space.
func (c *modelCache) sweepUntilClosed() {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-c.ctx.Done():
			return
		case <-ticker.C:
		}
		c.mu.Lock()
		c.evictIdle()
		remaining := maps.Collect(c.opened.All())
		c.unlock()
		for path, m := range remaining {
			c.check(path, m)
		}
	}
}

func (c *modelCache) close() {
	c.cancel()
	c.mu.Lock()
	defer c.unlock()
	c.opened.Clear()
}
