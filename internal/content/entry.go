package content

import (
	"cmp"
	"errors"
	"io"
	"sync"
	"syscall"

	"tensorfs/cache"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/parse/fault"
	"tensorfs/internal/source"
)

var errEntryCut = errors.New("its entry in the cache was cut short; open the file again")

// entries shares open cache entries between readers, so that even one which
// is too large for the cache to keep is decoded once while it is in use.
type entries struct {
	cache   *cache.Cache
	mapped  bool
	holders holders

	mu    sync.Mutex
	byKey map[string]*entry
}

type entry struct {
	owner *entries
	key   string
	size  int64
	users int // guarded by owner.mu

	load    sync.Once
	mapping *source.Mapping
	err     error
}

// get returns the entry for key, which the caller closes. The first caller's
// fill runs, if any does, and those who wait for it share its result.
func (t *entries) get(key string, size int64, fill func(io.WriterAt) error) (*entry, error) {
	t.mu.Lock()
	e := t.byKey[key]
	if e == nil {
		e = &entry{owner: t, key: key, size: size}
		t.byKey[key] = e
	}
	e.users++
	t.mu.Unlock()

	e.load.Do(func() {
		defer codec.Contain("part's", &e.err)
		file, err := t.cache.Get(key, size, fill)
		if errors.Is(err, syscall.ENOSPC) && t.holders.shed() {
			file, err = t.cache.Get(key, size, fill)
		}
		if e.err = err; err != nil {
			return
		}
		if !t.mapped {
			size = 0
		}
		e.mapping = source.NewMapping(file, size)
	})
	if e.err != nil {
		e.Close()
		return nil, e.err
	}
	return e, nil
}

func (e *entry) ReadAt(p []byte, offset int64) (int, error) {
	n, err := e.mapping.ReadAt(p, offset)
	if errors.Is(err, io.EOF) && offset+int64(n) < e.size {
		return n, errEntryCut
	}
	return n, err
}

// Slice checks the length first: past a cut, a mapping's last page reads as zeros.
func (e *entry) Slice(offset, length int64) ([]byte, error) {
	if info, err := e.mapping.Stat(); err != nil || info.Size() < e.size {
		return nil, cmp.Or(err, errEntryCut)
	}
	return e.mapping.Slice(offset, length), nil
}

// Close ends one use of the entry. Damaged data stays on the table with its
// error, so that it is not decoded again at every open.
func (e *entry) Close() error {
	t := e.owner
	t.mu.Lock()
	e.users--
	last := e.users == 0 && !fault.Recurs(e.err)
	if last {
		delete(t.byKey, e.key)
	}
	t.mu.Unlock()
	if last && e.mapping != nil {
		return e.mapping.Close()
	}
	return nil
}
