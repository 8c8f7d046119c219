package source

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tensorfs/cache"
	"tensorfs/formats/tensor"
	"tensorfs/internal/source/remote"
)

// LocateRemote is [Locate] for an address. Its files are fetched into c as they are read.
func LocateRemote(address string, c *cache.Cache, traffic *remote.Traffic) (folder *Folder, name string, err error) {
	ctx, cancel := context.WithCancel(context.Background())
	site, name, err := remote.Locate(ctx, address, traffic)
	if err != nil {
		cancel()
		return nil, "", err
	}
	f := &fetcher{ctx: ctx, cache: c, ahead: make(chan struct{}, aheadRequests), blocks: map[blockID]*block{}}
	return newFolder(&elsewhere{site, f, cancel}), name, nil
}

// elsewhere is a folder on a server.
type elsewhere struct {
	site    remote.Site
	fetcher *fetcher
	cancel  func()
}

func (e *elsewhere) path(relative string) string { return e.site.Address(relative) }

func (e *elsewhere) list(relative string) (files, folders []string, err error) {
	return e.site.List(e.fetcher.ctx, relative)
}

func (e *elsewhere) open(relative, name string) (heldFile, error) {
	object, err := e.site.Stat(e.fetcher.ctx, relative)
	if err != nil {
		return nil, err
	}
	return &remoteFile{object: object, fetcher: e.fetcher, name: name, path: e.path(relative)}, nil
}

func (e *elsewhere) Close() error {
	e.cancel()
	e.fetcher.close()
	return nil
}

const (
	// Headers lie between tensors in some formats, so they come in small blocks.
	headerBlock = 16 << 10
	dataBlock   = 1 << 20
	mostLead    = 64 << 20
	maxRuns     = 16
)

// remoteFile reads an object through the cache. Its blocks of data begin where
// tensors do, so that reading one fetches nothing of the next.
type remoteFile struct {
	object     *remote.Object
	fetcher    *fetcher
	name, path string
	failure    atomic.Pointer[error] // for good: the object was replaced, or the file closed

	mu   sync.Mutex
	cuts []int64 // the edges of tensors, with 0 and the size; nil while headers are read
	runs []run   // least recent first
}

// A run is a row of reads that each began about where the last ended.
type run struct{ next, length, requested int64 }

func (f *remoteFile) Name() string            { return f.name }
func (f *remoteFile) Path() string            { return f.path }
func (f *remoteFile) Size() int64             { return f.object.Size }
func (f *remoteFile) Identity() string        { return f.object.Identity }
func (f *remoteFile) ModTime() time.Time      { return f.object.ModTime }
func (f *remoteFile) Slice(_, _ int64) []byte { return nil }
func (f *remoteFile) Warm(_, _ int64)         {}

func (f *remoteFile) Close() error {
	f.failure.Store(&os.ErrClosed)
	return nil
}

func (f *remoteFile) Check() error {
	if err := f.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (f *remoteFile) headersRead(edges func(tensor.File) []int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.cuts == nil {
		f.cuts = append(edges(f), 0, f.Size())
		slices.Sort(f.cuts)
		f.cuts, f.runs = slices.Compact(f.cuts), nil
	}
}

// piece returns the tensor, or the stretch between two, that holds a byte, and the size of its blocks.
func (f *remoteFile) piece(offset int64) (_ extent, blockSize int64) {
	if f.cuts == nil {
		return extent{0, f.Size()}, headerBlock
	}
	i, _ := slices.BinarySearch(f.cuts, offset+1)
	return extent{f.cuts[i-1], f.cuts[i]}, dataBlock
}

// cover returns the blocks that hold the bytes from start to end.
func (f *remoteFile) cover(start, end int64) (blocks []extent) {
	for start < end {
		piece, size := f.piece(start)
		start -= (start - piece.start) % size
		blocks = append(blocks, extent{start, min(start+size, piece.end)})
		start = blocks[len(blocks)-1].end
	}
	return blocks
}

// plan returns the blocks that a read needs, and those to fetch ahead of it: more the
// longer it has gone on in order, and never past the end of its tensor.
func (f *remoteFile) plan(start, end int64) (needed, ahead []extent) {
	f.mu.Lock()
	defer f.mu.Unlock()
	needed = f.cover(start, end)
	piece, blockSize := f.piece(end - 1)
	r := run{end, end - start, end}
	if i := slices.IndexFunc(f.runs, func(r run) bool { return r.next-4*blockSize <= start && start <= r.next+blockSize/4 }); i >= 0 {
		r = run{max(end, f.runs[i].next), f.runs[i].length + max(end-f.runs[i].next, 0), max(end, f.runs[i].requested)}
		f.runs = slices.Delete(f.runs, i, i+1)
	}
	lead := min(16*r.length, mostLead)
	if f.cuts == nil {
		lead = min(r.length/2, spanBytes) // the header's end is not known
	}
	// Topping up only now and then makes for long requests.
	if to := min(r.next+lead, piece.end); r.length >= blockSize/2 && (r.requested-r.next < lead/2 || to == piece.end) && to > r.requested {
		ahead, r.requested = f.cover(r.requested, to), to
	}
	f.runs = append(f.runs[max(len(f.runs)-maxRuns+1, 0):], r)
	return needed, ahead
}

func (f *remoteFile) ReadAt(p []byte, offset int64) (n int, err error) {
	if err := f.Check(); err != nil {
		return 0, err
	}
	for n < len(p) {
		start := offset + int64(n)
		if start >= f.Size() {
			return n, io.EOF
		}
		end := start + min(int64(len(p)-n), f.Size()-start, spanBytes)
		needed, ahead := f.plan(start, end)
		blocks := f.fetcher.request(f.object, needed, true)
		f.fetcher.request(f.object, ahead, false)
		for _, b := range blocks {
			at := offset + int64(n)
			piece := p[n:][:min(b.end, end)-at]
			if err := f.fetcher.read(b, piece, at); err != nil {
				if errors.Is(err, tensor.ErrChanged) {
					f.failure.CompareAndSwap(nil, &err)
				}
				return n, err
			}
			n += len(piece)
		}
	}
	return n, nil
}

// Pull starts to fetch a range, and does not wait for it.
func (f *remoteFile) Pull(offset, length int64) {
	if f.Check() != nil {
		return
	}
	f.mu.Lock()
	blocks := f.cover(offset, offset+length)
	f.mu.Unlock()
	f.fetcher.request(f.object, blocks, false)
}
