package cache

import (
	"bytes"
	"io"
)

// Load returns the whole entry for key, or nil if it is absent or damaged. It is for the small values of [Cache.Store].
func (c *Cache) Load(key string) []byte {
	var value []byte
	_ = c.inExistingFolder(func(f *folder) error {
		value, _ = f.load(hashKey(key))
		return nil
	})
	return value
}

// load returns an entry's bytes and the name of their checksum's file, or nothing.
func (f *folder) load(hash string) (value []byte, checksumName string) {
	file, err := f.openEntry(hash)
	if err != nil {
		return nil, ""
	}
	defer func() { _ = file.Close() }()
	if value, err = io.ReadAll(file); err != nil {
		return nil, ""
	}
	id := entryID{hash: hash, size: int64(len(value))}
	sum := checksum{size: id.size}
	sum.add(value, 0)
	checksumName = id.checksumName(sum.value.Load())
	if !f.markUsed(checksumName) {
		return nil, ""
	}
	return value, checksumName
}

// Store makes value the entry for key, in place of any other. Like every entry, it may be evicted at any time.
func (c *Cache) Store(key string, value []byte) error {
	hash := hashKey(key)
	err := c.inExistingFolder(func(f *folder) error {
		old, checksumName := f.load(hash)
		if checksumName == "" || bytes.Equal(old, value) {
			return nil // Get replaces a damaged entry
		}
		return c.withLedger(f, func(l *ledger) error {
			info, err := f.Lstat(hash) // another process may have replaced it by now
			if err != nil {
				return err
			}
			return l.remove(dataFile{name: hash, size: info.Size(), checksums: []string{checksumName}})
		})
	})
	if err != nil {
		return err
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
