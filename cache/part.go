package cache

import (
	"errors"
	"io"
	"io/fs"
	"os"
)

// maxAttempts ends the search in a folder that cannot be made or is deleted without pause.
const maxAttempts = 1000

// part is an entry that this process is filling. It holds the lock on HASH.part.
type part struct {
	entryID
	cache   *Cache
	folder  *folder
	file    *os.File
	named   bool  // HASH.part is still ours to rename or remove
	charged int64 // its size as the ledger counts it
}

// findOrClaim returns either the whole entry or a part with room reserved for it.
func (c *Cache) findOrClaim(id entryID) (file *os.File, p *part, err error) {
	for range maxAttempts {
		file, p, err = c.attempt(id)
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return file, p, err
}

// attempt fails with fs.ErrNotExist when the folder changed under it.
func (c *Cache) attempt(id entryID) (*os.File, *part, error) {
	f, err := c.openFolder()
	if errors.Is(err, fs.ErrNotExist) && c.dirErr == nil {
		// MkdirAll says "exists" of a folder that another made and that is gone again.
		if err = os.MkdirAll(c.folderPath(), 0o700); err == nil || errors.Is(err, fs.ErrExist) {
			f, err = c.openFolder()
		}
	}
	if err != nil {
		return nil, nil, err
	}
	p := &part{entryID: id, cache: c, folder: f}
	file, err := p.claim()
	if file != nil || err != nil {
		p.release()
		return file, nil, err
	}
	return nil, p, nil
}

func (p *part) name() string { return p.hash + partSuffix }

// claim returns the whole entry if it turns out to need no fill.
func (p *part) claim() (*os.File, error) {
	file, err := p.folder.find(p.entryID)
	if file != nil || err != nil {
		return file, err
	}
	if p.file, err = p.folder.lock(p.name(), os.O_CREATE, 0); err != nil {
		return nil, err
	}
	p.named = true
	info, err := p.file.Stat()
	if err != nil {
		return nil, err
	}
	if p.charged = info.Size(); p.charged > 0 {
		return nil, errReplaced // a dead writer's: release removes it
	}
	// Another process may have finished between the first look and the creation of this part.
	if file, err = p.folder.find(p.entryID); file != nil || err != nil {
		return file, err
	}
	return nil, p.cache.withLedger(p.folder, p.admit)
}

func (p *part) admit(l *ledger) error {
	for _, name := range p.folder.wholeNames(p.hash) {
		if p.folder.Remove(name) == nil { // an entry of the wrong size
			l.known = false
		}
	}
	if err := l.freeDisk(p.size); err != nil {
		return err
	}
	fits, err := l.makeRoom(p.size)
	if err != nil {
		return err
	}
	if fits {
		p.charged = p.size
		l.total += charge(p.size)
		l.store() // before the file grows, so that a kill cannot leave the total too low
	} else if err := p.unlink(l); err != nil {
		return err
	}
	if err := reserve(p.file, p.size); err != nil {
		return errors.Join(err, p.unlink(l))
	}
	return nil
}

func (p *part) unlink(l *ledger) error {
	p.named = false
	if !p.folder.leadsTo(p.name(), p.file) {
		return nil
	}
	return l.remove(p.name(), p.charged)
}

func (p *part) run(fill func(io.WriterAt) error) error {
	w := &writer{part: p}
	defer w.seal()
	if err := fill(w); err != nil {
		return err
	}
	w.seal()
	return w.verdict()
}

// publish keeps the filled part if it can. The caller has its bytes either way.
func (p *part) publish() {
	if !p.named {
		return
	}
	p.folder.touch(p.name())
	err := p.cache.withLedger(p.folder, func(*ledger) error {
		return p.folder.rename(p.file, p.name(), p.folder.freshName(p.hash))
	})
	if err == nil {
		p.named = false
		p.cache.settleLater(p.hash)
	}
}

// release removes the part unless it was published. If it cannot, the next sweep does.
func (p *part) release() {
	if p.named {
		_ = p.cache.withLedger(p.folder, p.unlink)
	}
	if p.file != nil {
		unlock(p.file)
	}
	p.folder.close()
}
