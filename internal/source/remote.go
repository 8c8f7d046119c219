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

// LocateRemote is [Locate] for an address. Its files are fetched into c as they are read, also after locating has ended.
func LocateRemote(locating context.Context, address string, mapped bool, c *cache.Cache, traffic *remote.Traffic) (folder *Folder, name string, err error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer context.AfterFunc(locating, cancel)()
	site, name, err := remote.Locate(ctx, address, c, traffic)
	if err != nil {
		cancel()
		return nil, "", err
	}
	return newFolder(&server{site, newFetcher(ctx, c), cancel, disk{mapped: mapped, abandoned: new(atomic.Bool)}}), name, nil
}

// server is a folder that is reached over the network.
type server struct {
	site    remote.Site
	fetcher *fetcher
	cancel  func()
	copies  disk // opens the files that were downloaded before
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
		return openDownload(name, object, s.copies)
	}
	return &remoteFile{object: object, fetcher: s.fetcher, name: name, path: s.path(relative), header: readahead.Window{Policy: headerAhead}}, nil
}

func (s *server) up() (place, string) {
	site, name := s.site.Up()
	return &server{site, s.fetcher, s.cancel, s.copies}, name
}

func (s *server) abandon() {
	s.cancel()
	s.copies.abandon()
}

func (s *server) Close() error {
	s.cancel()
	s.fetcher.close()
	return nil
}

const (
	// Headers lie between tensors in some formats, so they come in small blocks.
	headerBlock = 16 << 10
	dataBlock   = 1 << 20
)

// headerAhead is cautious, since nobody knows where a header ends before it has been read.
var headerAhead = readahead.Policy{MinRun: headerBlock / 2, Slack: headerBlock / 4, Factor: 0.5, MaxWindow: spanBytes}

// remoteFile reads an object through the cache. Its blocks of data begin where
// tensors do, so that reading one fetches nothing of the next.
type remoteFile struct {
	object     *remote.Object
	fetcher    *fetcher
	name, path string
	failure    atomic.Pointer[error] // for good: the object was replaced, or the file closed
	header     readahead.Window

	mu   sync.Mutex
	cuts []int64 // the edges of tensors, with 0 and the size; nil while headers are read
}

// IsRemote reports whether each new stretch of a file costs a request.
func IsRemote(file File) bool {
	_, is := file.(*remoteFile)
	return is
}

func (f *remoteFile) Name() string            { return f.name }
func (f *remoteFile) Path() string            { return f.path }
func (f *remoteFile) Size() int64             { return f.object.Size }
func (f *remoteFile) Identity() string        { return f.object.Identity }
func (f *remoteFile) ModTime() time.Time      { return f.object.ModTime }
func (f *remoteFile) Slice(_, _ int64) []byte { return nil }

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
		f.cuts = slices.Compact(f.cuts)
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
	f.mu.Lock()
	defer f.mu.Unlock()
	for start < end {
		piece, size := f.piece(start)
		start -= (start - piece.start) % size
		blocks = append(blocks, extent{start, min(start+size, piece.end)})
		start = blocks[len(blocks)-1].end
	}
	return blocks
}

// ReadAt is for the parsers. Arrays use ReadFull, and read ahead by themselves, as they know where their tensor ends.
func (f *remoteFile) ReadAt(p []byte, offset int64) (int, error) {
	n := min(int64(len(p)), max(f.Size()-offset, 0))
	if err := f.ReadFull(f.fetcher.ctx, p[:n], offset); err != nil {
		return 0, err
	}
	from, to := f.header.Advance(offset, offset+n, f.Size())
	if f.Prefetch(from, to-from); n < int64(len(p)) {
		return int(n), io.EOF
	}
	return len(p), nil
}

func (f *remoteFile) ReadFull(ctx context.Context, p []byte, offset int64) error {
	err := f.Check()
	for len(p) > 0 && err == nil {
		n := min(int64(len(p)), spanBytes)
		err = f.fetcher.read(ctx, f.object, f.cover(offset, offset+n), p[:n], offset)
		p, offset = p[n:], offset+n
	}
	if errors.Is(err, tensor.ErrChanged) {
		f.failure.CompareAndSwap(nil, &err)
	}
	return err
}

// Prefetch starts to fetch a range, and does not wait for it.
func (f *remoteFile) Prefetch(offset, length int64) {
	if f.Check() == nil && length > 0 {
		leave(f.fetcher.request(f.object, f.cover(offset, offset+length), false))
	}
}
