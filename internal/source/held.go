package source

import (
	"container/list"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"tensorfs/cache"
)

const (
	// A cache with less room than this may evict a block before its reader comes, and an evicted
	// entry that is still open takes up the disk beyond the limit. Blocks then wait in memory.
	roomyCache = 1 << 30

	// So much may be fetched into memory before a reader has come to it. The rest of a lead waits its turn.
	unreadBytes = 32 << 20
	// A tensor that is split by columns is read from a block of every rank at once.
	begunBytes = 96 << 20
	// Reads overtake each other, and a mount works up to 16 MiB ahead of its reader, so a block may be wanted again after its last byte.
	finishedBytes = 20 << 20
	// blockOverhead is about what it takes to keep track of one, however small it is.
	blockOverhead = 1 << 10
	// An unread block of this age gives up its turn once a reader has to wait for another.
	staleAge = 2 * time.Second
)

// isCramped reports whether blocks must wait in memory.
func isCramped(c *cache.Cache) bool {
	var disk unix.Statfs_t
	stats := c.Stats()
	return stats.Limit < roomyCache || unix.Statfs(stats.Dir, &disk) == nil && int64(disk.Bavail)*disk.Frsize < roomyCache
}

// PrefetchLimit returns how much of the next tensors may be fetched into c, and still be there when it is read.
func PrefetchLimit(c *cache.Cache) int64 {
	if isCramped(c) {
		return unreadBytes / 2 // the other half is for the tensor that is being read
	}
	return c.Stats().Limit / 4
}

// content is a block's bytes: an open entry of the cache, or memory.
type content struct {
	file   *os.File
	data   []byte
	buffer *[dataBlock]byte // that data lies in, if it is from blockBuffers
}

var blockBuffers = sync.Pool{New: func() any { return new([dataBlock]byte) }}

func newMemory(size int64) content {
	if size <= dataBlock/2 {
		return content{data: make([]byte, size)}
	}
	buffer := blockBuffers.Get().(*[dataBlock]byte)
	return content{data: buffer[:size], buffer: buffer}
}

func (c content) read(p []byte, offset int64) error {
	if c.file == nil {
		copy(p, c.data[offset:])
		return nil
	}
	_, err := c.file.ReadAt(p, offset)
	if errors.Is(err, io.EOF) {
		return errors.New("its entry in the cache was cut short")
	}
	return err
}

func (c content) drop() {
	if c.file != nil {
		c.file.Close()
	}
	if c.buffer != nil {
		blockBuffers.Put(c.buffer)
	}
}

// heldFiles counts those of all models, as they share the process's descriptors.
var heldFiles atomic.Int64

// mostHeldFiles only saves opening them again: a roomy cache has them anyway.
var mostHeldFiles = int64(min(256, Descriptors()))

// held keeps blocks between their arrival and their reads. Its fetcher's lock guards it.
type held struct {
	blocks map[*block]*heldBlock
	// A block in memory moves through unread, begun and finished. Each queue has its oldest first.
	files, unread, begun, finished queue
	// room is taken before a block is fetched ahead into memory, and given back when it leaves unread.
	room *semaphore.Weighted
}

type queue struct {
	list.List
	bytes int64
}

func (q *queue) oldest() *heldBlock { return q.Front().Value.(*heldBlock) }

type heldBlock struct {
	*block
	arrived      time.Time
	cost, served int64
	queue        *queue
	place        *list.Element
}

// add takes over one use of b. If hasRoom, the block's size has been taken from room.
func (h *held) add(b *block, c content, hasRoom bool) {
	entry := &heldBlock{block: b, arrived: time.Now(), cost: int64(cap(c.data)) + blockOverhead}
	h.blocks[b] = entry
	switch {
	case c.file != nil:
		heldFiles.Add(1)
		h.move(entry, &h.files)
	case hasRoom:
		h.move(entry, &h.unread)
	default:
		h.move(entry, &h.begun)
	}
	h.trim()
}

// noteRead records that a reader took n bytes of b.
func (h *held) noteRead(b *block, n int64) {
	entry := h.blocks[b]
	if entry == nil || entry.queue == &h.files {
		return
	}
	if entry.served += n; entry.served < b.Key.size() {
		h.move(entry, &h.begun)
	} else {
		h.move(entry, &h.finished)
	}
	h.trim()
}

// noteMiss keeps the lead of a reader that has gone from holding up those of the others for good.
func (h *held) noteMiss() {
	for h.unread.Len() > 0 && time.Since(h.unread.oldest().arrived) > staleAge {
		h.move(h.unread.oldest(), &h.begun)
	}
	h.trim()
}

func (h *held) trim() {
	const leastFiles = 4 // whatever other models hold
	for h.files.Len() > leastFiles && heldFiles.Load() > mostHeldFiles {
		h.move(h.files.oldest(), nil)
	}
	for h.begun.bytes > begunBytes {
		h.move(h.begun.oldest(), nil)
	}
	for h.finished.bytes > finishedBytes {
		h.move(h.finished.oldest(), nil)
	}
}

// move puts entry at the end of a queue, or with none lets go of it.
func (h *held) move(entry *heldBlock, to *queue) {
	if from := entry.queue; from != nil {
		from.Remove(entry.place)
		from.bytes -= entry.cost
		switch from {
		case &h.files:
			heldFiles.Add(-1)
		case &h.unread:
			h.room.Release(entry.Key.size())
		}
	}
	if entry.queue = to; to == nil {
		delete(h.blocks, entry.block)
		entry.Release()
		return
	}
	entry.place = to.PushBack(entry)
	to.bytes += entry.cost
}

func (h *held) clear() {
	for _, entry := range h.blocks {
		h.move(entry, nil)
	}
}
