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
	"tensorfs/internal/source/readahead"
	"tensorfs/internal/source/remote"
)

// LocateRemote is [Locate] for an address. Its files are fetched into c as they are read.
// The context bounds only this call.
func LocateRemote(
	locating context.Context, address string, mapped bool, c *cache.Cache, traffic *remote.Traffic,
) (folder *Folder, name string, err error) {
	ctx, cancel := context.WithCancel(context.Background())
	stop := context.AfterFunc(locating, cancel)
	defer stop()
	site, name, err := remote.Locate(ctx, address, c, traffic)
	if err != nil {
		cancel()
		return nil, "", err
	}
	downloads := disk{mapped: mapped, abandoned: new(atomic.Bool)}
	return newFolder(&server{site: site, fetcher: newFetcher(ctx, c), cancel: cancel, downloads: downloads}), name, nil
}

// server is a backend that is reached over the network.
type server struct {
	site      remote.Site
	fetcher   *fetcher
	cancel    func()
	downloads disk // opens the files that huggingface_hub has downloaded
}

func (s *server) path(relative string) string { return s.site.Address(relative) }

func (s *server) list(relative string) (files, folders []string, err error) {
	return s.site.List(s.fetcher.ctx, relative)
}

func (s *server) open(relative, name string) (ownedFile, error) {
	object, err := s.site.Stat(s.fetcher.ctx, relative)
	if err != nil {
		return nil, err
	}
	if object.Local != "" {
		return openDownload(name, object, s.downloads)
	}
	file := &remoteFile{object: object, fetcher: s.fetcher, name: name, path: s.path(relative)}
	file.header.Policy = headerReadahead
	return file, nil
}

func (s *server) up() (parent backend, name string) {
	above := *s
	above.site, name = s.site.Up()
	return &above, name
}

func (s *server) abandon() {
	s.cancel()
	s.downloads.abandon()
}

func (s *server) Close() error {
	s.cancel()
	s.fetcher.close()
	return nil
}

const (
	// Headers lie between tensors in some formats, so they come in small blocks.
	headerBlockSize = 16 << 10
	dataBlockSize   = 1 << 20
)

// headerReadahead is cautious, since nobody knows where a header ends before it has been read.
var headerReadahead = readahead.Policy{
	MinRun:    headerBlockSize / 2,
	Slack:     headerBlockSize / 4,
	Factor:    0.5,
	MaxWindow: maxSpanBytes,
}

// remoteFile reads an object through the cache. Its blocks of data begin where
// tensors do, so that reading one fetches nothing of the next.
type remoteFile struct {
	object     *remote.Object
	fetcher    *fetcher
	name, path string
	failure    atomic.Pointer[error] // permanent: the object was replaced, or the file closed
	header     readahead.Window

	mu         sync.Mutex
	boundaries []int64 // where tensors begin and end, with 0 and the size; nil while headers are read
}

// IsRemote reports whether each new range of a file costs a request.
func IsRemote(file File) bool {
	_, is := file.(*remoteFile)
	return is
}

func (f *remoteFile) Name() string                  { return f.name }
func (f *remoteFile) Path() string                  { return f.path }
func (f *remoteFile) Size() int64                   { return f.object.Size }
func (f *remoteFile) Identity() string              { return f.object.Identity }
func (f *remoteFile) ModTime() time.Time            { return f.object.ModTime }
func (f *remoteFile) MappedRange(_, _ int64) []byte { return nil }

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

func (f *remoteFile) headersRead(boundaries func(tensor.File) []int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.boundaries == nil {
		f.boundaries = append(boundaries(f), 0, f.Size())
		slices.Sort(f.boundaries)
		f.boundaries = slices.Compact(f.boundaries)
	}
}

// region returns the tensor, or the gap between two, that holds a byte, and the size of its blocks.
func (f *remoteFile) region(offset int64) (_ extent, blockSize int64) {
	if f.boundaries == nil {
		return extent{start: 0, end: f.Size()}, headerBlockSize
	}
	i, _ := slices.BinarySearch(f.boundaries, offset+1)
	return extent{start: f.boundaries[i-1], end: f.boundaries[i]}, dataBlockSize
}

// cover returns the blocks that hold the bytes from start to end.
func (f *remoteFile) cover(start, end int64) (blocks []extent) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for start < end {
		region, size := f.region(start)
		start -= (start - region.start) % size
		blockEnd := min(start+size, region.end)
		blocks = append(blocks, extent{start: start, end: blockEnd})
		start = blockEnd
	}
	return blocks
}

// ReadAt is for the parsers, and reads ahead.
// Arrays use ReadFull, and read ahead by themselves, as they know where their tensor ends.
func (f *remoteFile) ReadAt(p []byte, offset int64) (int, error) {
	n := min(int64(len(p)), max(f.Size()-offset, 0))
	if err := f.ReadFull(f.fetcher.ctx, p[:n], offset); err != nil {
		return 0, err
	}
	from, to := f.header.Advance(offset, offset+n, f.Size())
	f.Prefetch(from, to-from)
	if n < int64(len(p)) {
		return int(n), io.EOF
	}
	return len(p), nil
}

func (f *remoteFile) ReadFull(ctx context.Context, p []byte, offset int64) error {
	err := f.Check()
	for len(p) > 0 && err == nil {
		n := min(int64(len(p)), maxSpanBytes)
		err = f.fetcher.read(ctx, f.object, f.cover(offset, offset+n), p[:n], offset)
		p = p[n:]
		offset += n
	}
	if errors.Is(err, tensor.ErrChanged) {
		f.failure.CompareAndSwap(nil, &err)
	}
	return err
}

// Prefetch starts to fetch a range, and does not wait for it.
func (f *remoteFile) Prefetch(offset, length int64) {
	if f.Check() == nil && length > 0 {
		releaseAll(f.fetcher.request(f.object, f.cover(offset, offset+length), false))
	}
}
