package fs

import (
	"context"
	"os"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/internal/fault"
	"tensorfs/internal/source/flight"
	"tensorfs/internal/source/readahead"
)

// pushBytes is how much one system call pushes. A reader that jumps into the range meets the push only within these.
const pushBytes = 256 << 10

// pusher puts pages into the kernel's cache ahead of readers that map a file or read it in small steps.
// Other cores then compute, allocate and fill the pages, and the reader only maps them.
type pusher struct {
	store   func(id uint64, offset int64, data []byte) fuse.Status // nil if nothing is pushed
	buffers *aheadBuffers
	journal *journal

	mu    sync.Mutex
	files map[uint64]*pushed // by node id, since all who have a file open share its pages
}

type pushed struct {
	*readahead.Stretches
	handles map[*handle]*pushes
}

// pushes are those that read from one handle.
type pushes struct {
	open    context.Context
	cancel  func()
	working sync.WaitGroup
}

// follow is told of a read for the page cache, and returns when that may be answered. It returns
// where the reader's last read ended if pushed pages lie between, or else start.
func (p *pusher) follow(ctx context.Context, h *handle, start, end int64) int64 {
	file, own := p.join(h)
	limit := h.data.Size
	// The kernel reads a little past the tensor that its reader is in.
	if inTensor := h.data.PieceEnd(max(start-requestSize, 0)); !h.readsSeveral.Load() && inTensor < limit {
		limit = inTensor - inTensor%int64(os.Getpagesize()) // the kernel keeps only whole pages
	}
	since, await := file.Follow(start, end, limit, func(from, to int64) *readahead.Push { return p.begin(h, own, from, to) })
	if await != nil {
		flight.Await(ctx, await)
	}
	return since
}

func (p *pusher) join(h *handle) (*pushed, *pushes) {
	p.mu.Lock()
	defer p.mu.Unlock()
	file := p.files[h.id(h.node)]
	if file == nil {
		file = &pushed{readahead.NewStretches(), map[*handle]*pushes{}}
		p.files[h.id(h.node)] = file
	}
	if file.handles[h] == nil {
		own := new(pushes)
		own.open, own.cancel = context.WithCancel(context.Background())
		file.handles[h] = own
	}
	return file, file.handles[h]
}

// leave returns once nothing reads from h any more.
func (p *pusher) leave(h *handle) {
	var own *pushes
	p.mu.Lock()
	if file := p.files[h.id(h.node)]; file != nil {
		own = file.handles[h]
		if delete(file.handles, h); len(file.handles) == 0 {
			delete(p.files, h.id(h.node))
		}
	}
	p.mu.Unlock()
	if own != nil {
		own.cancel()
		own.working.Wait()
	}
}

// begin pushes on another goroutine. The handler of a read must not: a push waits for the pages that reads have locked.
func (p *pusher) begin(h *handle, own *pushes, from, to int64) *readahead.Push {
	buffer := p.buffers.take()
	if buffer == nil {
		return nil
	}
	ctx, stop := context.WithCancel(own.open)
	done := make(chan struct{})
	own.working.Go(func() {
		defer close(done)
		defer p.buffers.give(buffer)
		defer stop()
		var err error // is dropped: the reader's own read will meet it
		defer fault.Contain("a push", &err)
		for at := from; at < to && err == nil; at += requestSize {
			err = p.push(ctx, h, buffer[:min(requestSize, to-at)], at)
		}
	})
	return &readahead.Push{From: from, To: to, Done: done, Stop: stop}
}

func (p *pusher) push(ctx context.Context, h *handle, buffer []byte, offset int64) error {
	data, err := h.data.Slice(ctx, offset, int64(len(buffer)))
	if data == nil && err == nil {
		data, err = buffer, h.data.Read(ctx, buffer, offset)
	}
	for at := 0; at < len(data) && err == nil; at += pushBytes {
		if err = ctx.Err(); err == nil {
			err = p.send(h, offset+int64(at), data[at:min(at+pushBytes, len(data))])
		}
	}
	return err
}

func (p *pusher) send(h *handle, offset int64, data []byte) error {
	readahead.Pushing.RLock()
	defer readahead.Pushing.RUnlock()
	if status := p.store(h.id(h.node), offset, data); !status.Ok() {
		return unix.Errno(status)
	}
	p.journal.bytesServed.Add(int64(len(data)))
	return nil
}
