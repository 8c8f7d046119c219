package cache

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
)

const (
	defaultLimit = 10 << 30

	limitName   = "limit"
	limitFormat = "%20d\n" // of fixed width so that one write replaces the last
)

// SetLimit sets the limit that the folder remembers, and evicts down to it. With 0 it keeps nothing.
// A Cache that was given a limit of its own stays bound by that.
func (c *Cache) SetLimit(limit int64) error {
	if limit < 0 {
		return c.wrap(fmt.Errorf("negative limit %d", limit))
	}
	f, err := c.makeFolder()
	if err != nil {
		return c.wrap(err)
	}
	defer f.close()
	if c.temporaryInUse() != nil {
		return c.wrap(errors.New("it cannot remember a limit"))
	}
	return c.wrap(c.withLedger(f, func(l *ledger) error {
		entries, err := l.recount()
		if err != nil {
			return err
		}
		if err := l.evictDownTo(limit, entries); err != nil { // first, as the disk may be full
			return err
		}
		c.limitOffered.Store(true)
		return f.writeLimit(limit)
	}))
}

// keepsNothing reports whether the Cache's own limit is too small for any entry. It then evicts none for it either.
func (c *Cache) keepsNothing() bool { return 0 < c.limit && c.limit < blockSize }

// limitInForce is for showing: it takes no lock, and a folder that cannot be read has the default.
func (c *Cache) limitInForce() int64 {
	if c.limit > 0 {
		return c.limit
	}
	limit := int64(defaultLimit)
	_ = c.inExistingFolder(func(f *folder) (err error) {
		limit, _, err = f.readLimit()
		return err
	})
	return limit
}

// limit returns the limit in force. A Cache's own raises the folder's once, so that it does not undo a
// later SetLimit, and again if the folder has been deleted.
func (l *ledger) limit() (int64, error) {
	c := l.cache
	shared, remembered, err := l.folder.readLimit()
	if err != nil || c.limit == 0 {
		return shared, err
	}
	if c.limit > shared && (!c.limitOffered.Load() || !remembered) {
		err = l.folder.writeLimit(c.limit)
	}
	if err == nil { // if the disk is too full for it, the next call tries again
		c.limitOffered.Store(true)
	}
	return c.limit, nil
}

func (f *folder) readLimit() (limit int64, remembered bool, err error) {
	text, err := f.ReadFile(limitName)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return defaultLimit, false, err
	}
	if limit, err = strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err != nil || limit < 0 {
		return defaultLimit, false, nil
	}
	return limit, true, nil
}

func (f *folder) writeLimit(limit int64) error {
	file, err := f.OpenFile(limitName, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	n, err := fmt.Fprintf(file, limitFormat, limit)
	if err == nil {
		err = errors.Join(file.Truncate(int64(n)), file.Sync())
	}
	return errors.Join(err, file.Close())
}
