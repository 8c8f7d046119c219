package writable

import (
	"context"
	"maps"
	"slices"
	"time"
)

// The kernel reports the end of a handle only after close or munmap has returned, so a program's next request can
// overtake that report. A request that depends on a writer which may have been closed waits for the report this long,
// counted from the close. If none comes, the writer was only a duplicate.
const (
	// fullTimeout is for a draft that nothing else would publish, and for a request that would otherwise fail.
	fullTimeout = 500 * time.Millisecond
	// publishedTimeout is for a file that is published already. Waiting only spares a snapshot its copy.
	publishedTimeout = 20 * time.Millisecond
)

func (d *Folder) allWriters() []*Handle {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Keys(d.writers))
}

func (d *Folder) writersAt(paths ...string) (writers []*Handle) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, at := range paths {
		if f := d.open[at]; f != nil {
			writers = slices.AppendSeq(writers, maps.Keys(f.writers))
		}
	}
	return writers
}

func (h *Handle) otherWriters() []*Handle {
	h.folder.mu.Lock()
	defer h.folder.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Keys(h.writers)), func(other *Handle) bool { return other == h })
}

// awaitClosed returns once those writers whose last descriptor is closed have published. The caller holds no mutex.
func awaitClosed(ctx context.Context, writers []*Handle) error {
	return awaitClosedWithin(ctx, writers, publishedTimeout)
}

// awaitClosedWithin is awaitClosed with another timeout for the files that are published already.
func awaitClosedWithin(ctx context.Context, writers []*Handle, timeout time.Duration) error {
	for _, h := range writers {
		wait := time.Until(h.closeDeadline(timeout))
		if wait <= 0 {
			continue
		}
		select {
		case <-h.closed:
		case <-time.After(wait):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		h.closeDeadline(timeout) // if Close has begun, this waits for it to publish
	}
	return nil
}

// closeDeadline publishes what it can of a handle that may have been closed, and returns until when to expect Close.
func (h *Handle) closeDeadline(timeout time.Duration) time.Time {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.writers[h] || h.mayBeClosedAt.IsZero() {
		return time.Time{}
	}
	_ = h.publishIfComplete() // the writer hears of a failure, if it is still there
	if h.isDirty {
		return h.mayBeClosedAt.Add(fullTimeout)
	}
	return h.mayBeClosedAt.Add(timeout)
}
