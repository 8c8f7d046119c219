package array

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"syscall"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/source"
	"tensorfs/internal/source/readahead"
)

// A Fill writes each byte of an array once, in any order. in holds the array's inputs, open in s.
type Fill func(ctx context.Context, s *Store, in Readers, dst io.WriterAt) error

// Cached returns size bytes that fill makes in one pass. It runs at the first open, into the cache,
// which all processes share: op must name all that the bytes depend on besides the inputs.
func Cached(op string, size int64, fill Fill, inputs ...*Array) *Array {
	a := derive(op, tensor.Uint8, tensor.Shape{size}, inputs...)
	a.fill = func(ctx context.Context, s *Store, dst io.WriterAt) error {
		in, err := s.OpenAll(ctx, inputs...)
		if err != nil {
			return err
		}
		defer in.Close()
		return fill(ctx, s, in, dst)
	}
	a.open = func(ctx context.Context, s *Store) (opened, error) { return s.openEntry(ctx, a) }
	return a
}

// Decoded returns what a step makes of a's bytes, such as their decompression or, with codec.Gather, their transpose.
func Decoded(a *Array, step tensor.Step) *Array {
	return Cached(step.Key(), step.Size(), func(ctx context.Context, s *Store, in Readers, dst io.WriterAt) error {
		return s.decode(ctx, step, dst, in[0])
	}, a)
}

// decode runs a step. It takes a decoder slot only if reading the input needs none: a step that held
// a slot while it waited for its input's decoders could, with enough others like it, wait forever.
func (s *Store) decode(ctx context.Context, step tensor.Step, dst io.WriterAt, input *Reader) (err error) {
	if input.isMaterialised() {
		select {
		case s.decoders <- struct{}{}:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		defer func() { <-s.decoders }()
	}
	defer fault.Contain("the "+step.Name()+" decoder", &err)
	return step.Decode(dst, input.Section(ctx))
}

func (s *Store) openEntry(ctx context.Context, a *Array) (opened, error) {
	e := &cacheEntry{
		sourceFiles: a.sourceFiles(), size: a.Size, mapped: s.mapped,
		window: readahead.Window{Policy: storedPolicy},
	}
	if err := e.check(); err != nil {
		return nil, err
	}
	key := a.key(s.verify)
	var err error
	e.Mapping, e.release, err = s.cacheEntries.Get(ctx, key, func() (*source.Mapping, error) {
		fill := func(dst io.WriterAt) error { return a.fill(context.Background(), s, dst) }
		file, err := s.cache.Get(key, a.Size, fill)
		if errors.Is(err, syscall.ENOSPC) {
			// Idle pieces may keep entries open that the cache has evicted, and those still take up the disk.
			if s.pieceQuota.evictAll() {
				file, err = s.cache.Get(key, a.Size, fill)
			}
		}
		if !s.mapped {
			return source.NewMapping(file, 0), err
		}
		return source.NewMapping(file, a.Size), err
	})
	return e, e.nameFile(err)
}

var errEntryTruncated = errors.New("its entry in the cache was cut short; open the file again")

// A cacheEntry is one reference to a file of the cache. Its bytes would stay right after the source changed,
// but a model must not be half readable, so its reads then fail like all others.
type cacheEntry struct {
	*source.Mapping
	sourceFiles
	size    int64
	mapped  bool
	window  readahead.Window
	release func()
}

func (e *cacheEntry) read(_ context.Context, p []byte, offset int64) error {
	if err := e.check(); err != nil {
		return err
	}
	_, err := e.ReadAt(p, offset)
	if errors.Is(err, io.EOF) {
		err = errEntryTruncated
	}
	return e.nameFile(err)
}

// mappedRange checks the file's length first: once it is truncated, a mapping's last page reads as zeros.
func (e *cacheEntry) mappedRange(_ context.Context, offset, length int64) ([]byte, error) {
	if err := e.check(); err != nil {
		return nil, err
	}
	var stat syscall.Stat_t // File.Stat would allocate one for each request
	if err := syscall.Fstat(int(e.Fd()), &stat); err != nil || stat.Size < e.size {
		return nil, e.nameFile(cmp.Or(err, errEntryTruncated))
	}
	if from, to := e.window.Advance(offset, offset+length, e.size); from < to {
		go e.Prefetch(from, to-from)
	}
	return e.MappedRange(offset, length), nil
}

func (e *cacheEntry) wholeFile() *os.File {
	if !e.mapped {
		return nil
	}
	return e.File
}

func (e *cacheEntry) Close() error {
	e.release()
	return nil
}
