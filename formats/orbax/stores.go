package orbax

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"

	"tensorfs/formats/orbax/internal/ocdbt"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/parse/training"
	"tensorfs/internal/source"
)

// A store holds the values of zarr's keys.
type store interface {
	// find returns a value for each key. The value of an absent key has no File.
	find(keys []string) ([]ocdbt.Value, error)
	// about prefixes err with the key and its file.
	about(key string, err error) error
}

type treeStore struct {
	*ocdbt.Store
	folder *training.Folder
}

func (s treeStore) find(keys []string) ([]ocdbt.Value, error) {
	values := make([]ocdbt.Value, len(keys))
	for i, key := range keys {
		values[i] = s.Find(key)
	}
	return values, nil
}

func (s treeStore) about(key string, err error) error {
	return s.folder.About(ocdbt.Manifest, fmt.Errorf("the key %.200q: %w", key, err))
}

// A fileStore has a file for each key. It opens them in parallel, as each may be a request to a server.
type fileStore struct {
	folder *training.Folder
	slots  chan struct{}
}

func newFileStore(f *training.Folder) fileStore {
	return fileStore{f, make(chan struct{}, min(64, source.Descriptors()))}
}

func (s fileStore) find(keys []string) ([]ocdbt.Value, error) {
	values, errs := make([]ocdbt.Value, len(keys)), make([]error, len(keys))
	var opens sync.WaitGroup
	for i, key := range keys {
		s.slots <- struct{}{}
		opens.Go(func() {
			defer func() { <-s.slots }()
			if file, err := s.folder.Open(key); err == nil {
				values[i] = ocdbt.Value{File: file, Length: file.Size()}
			} else if !errors.Is(err, fs.ErrNotExist) {
				errs[i] = err
			}
		})
	}
	opens.Wait()
	return values, cmp.Or(errs...)
}

func (s fileStore) about(key string, err error) error { return s.folder.About(key, err) }

var maxJSONBytes = limit.Limit{Max: 1 << 20, Unit: "bytes of zarr's JSON"}

func readJSON(v ocdbt.Value) ([]byte, error) {
	if err := maxJSONBytes.Check(uint64(v.Size())); err != nil || v.Inline != nil {
		return v.Inline, err
	}
	text := make([]byte, v.Length)
	_, err := io.ReadFull(io.NewSectionReader(v.File, v.Offset, v.Length), text)
	return text, err
}
