package cache

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// maxAttempts ends the search in a folder that cannot be made or is deleted without pause.
const maxAttempts = 1000

// part is an entry that this process is filling. It holds the lock on its file.
type part struct {
	entryID
	cache   *Cache
	folder  *folder
	file    *lockedFile
	name    string
	named   bool  // name is still ours to rename or remove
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
	f, err := c.makeFolder()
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

// lock waits for whoever is filling the entry. A stopped writer keeps its name, since it will rename that file when
// it goes on. All who pass it by derive the same next name, and so share one fill again.
func (p *part) lock() (err error) {
	for hash := p.hash; ; hash = identify(hash+partSuffix, 0).hash {
		p.name = hash + partSuffix
		p.file, err = p.folder.tryLock(p.name, os.O_CREATE)
		if errors.Is(err, unix.EWOULDBLOCK) && !p.folder.isSilent(p.name) {
			p.file, err = p.folder.lock(p.name, os.O_CREATE)
		}
		if !errors.Is(err, unix.EWOULDBLOCK) && !errors.Is(err, errStalled) {
			return err
		}
	}
}

// claim returns the whole entry if it turns out to need no fill.
func (p *part) claim() (*os.File, error) {
	file, err := p.folder.find(p.entryID)
	if file != nil || err != nil {
		return file, err
	}
	if err := p.lock(); err != nil {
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
	if err := reserve(p.file.File, p.size); err != nil {
		return errors.Join(err, p.unlink(l))
	}
	return nil
}

func (p *part) unlink(l *ledger) error {
	p.named = false
	if !p.folder.leadsTo(p.name, p.file.File) {
		return nil
	}
	return l.remove(p.name, p.charged)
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
	p.folder.touch(p.name)
	err := p.cache.withLedger(p.folder, func(l *ledger) error {
		if file, _ := p.folder.find(p.entryID); file != nil { // another filled it while this process was stopped
			return errors.Join(file.Close(), p.unlink(l))
		}
		return p.folder.rename(p.file.File, p.name, p.folder.freshName(p.hash))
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
		p.file.unlock()
	}
	p.folder.close()
}
