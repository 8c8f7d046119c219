package cache

import (
	"io"
	"slices"
)

// Load returns the whole entry for key, or nil if it cannot be had. It is for the small values of [Cache.Store].
func (c *Cache) Load(key string) (value []byte) {
	_ = c.inExistingFolder(func(f *folder) error {
		for _, name := range f.wholeNames(identify(key, 0).hash) {
			file, err := f.openEntry(name)
			if err != nil {
				continue
			}
			defer func() { _ = file.Close() }()
			f.touch(name)
			if value, err = io.ReadAll(file); err != nil {
				value = nil
			}
			break
		}
		return nil
	})
	return value
}

// Store makes value the entry for key, in place of any other. Like every entry, it may be evicted at any time.
func (c *Cache) Store(key string, value []byte) error {
	if c.Has(key) {
		err := c.maintain(func(l *ledger) error {
			// The older first, so that Load cannot find that once the newer is gone.
			for _, name := range slices.Backward(l.folder.wholeNames(identify(key, 0).hash)) {
				if info, err := l.folder.Lstat(name); err == nil {
					if err := l.remove(name, info.Size()); err != nil {
						return err
					}
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	file, err := c.Get(key, int64(len(value)), func(dst io.WriterAt) error {
		_, err := dst.WriteAt(value, 0)
		return err
	})
	if err != nil {
		return err
	}
	return file.Close()
}
