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

// findOrClaim returns either the finished entry or a part with space reserved for it.
func (c *Cache) findOrClaim(id entryID) (file *os.File, p *part, err error) {
	for range maxAttempts {
		file, p, err = c.tryFindOrClaim(id)
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return file, p, err
}

// tryFindOrClaim fails with fs.ErrNotExist when the folder changed under it.
func (c *Cache) tryFindOrClaim(id entryID) (*os.File, *part, error) {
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

// lock waits for whoever is filling the entry. A stopped writer keeps its part's name, since it will rename that
// file when it resumes. All who go on without it derive the same next name, and so share one fill again.
func (p *part) lock() (err error) {
	for hash := p.hash; ; hash = hashKey(hash + partSuffix) {
		p.name = hash + partSuffix
		p.file, err = p.folder.tryLock(p.name, os.O_CREATE)
		if errors.Is(err, unix.EWOULDBLOCK) && !p.folder.isStalled(p.name) {
			p.file, err = p.folder.lock(p.name, os.O_CREATE)
		}
		if !errors.Is(err, unix.EWOULDBLOCK) && !errors.Is(err, errStalled) {
			return err
		}
	}
}

// claim makes the part ready to be filled, or returns the finished entry if it turns out to need no fill.
func (p *part) claim() (*os.File, error) {
	if file := p.folder.find(p.entryID); file != nil {
		return file, nil
	}
	if err := p.lock(); err != nil {
		return nil, err
	}
	p.named = true
	info, err := p.file.Stat()
	if err != nil {
		return nil, err
	}
	p.charged = info.Size()
	if p.charged > 0 {
		return nil, errReplaced // it is a dead writer's, which release removes
	}
	// Another process may have finished between the first look and the creation of this part.
	if file := p.folder.find(p.entryID); file != nil {
		return file, nil
	}
	return nil, p.cache.withLedger(p.folder, p.admit)
}

// admit makes space for the part and reserves it. A part that does not fit the limit loses its name.
func (p *part) admit(l *ledger) error {
	if err := p.folder.Remove(p.hash); err == nil { // it was damaged, and its size may not be the one that was counted
		l.known = false
	}
	if err := l.evictForDisk(p.size); err != nil {
		return err
	}
	fits, err := l.evictForLimit(p.size)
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
	return l.remove(dataFile{name: p.name, size: p.charged})
}

// fill has write fill the part, and returns the checksum of its bytes.
func (p *part) fill(write func(io.WriterAt) error) (uint32, error) {
	w := &writer{part: p, sum: checksum{size: p.size}}
	defer w.seal()
	if err := write(w); err != nil {
		return 0, err
	}
	w.seal()
	return w.result()
}

// publish keeps the filled part as an entry if it can. The caller has its bytes either way.
// Nothing is flushed: what a power cut tears fails its checksum.
func (p *part) publish(sum uint32) {
	if !p.named {
		return
	}
	err := p.cache.withLedger(p.folder, func(l *ledger) error {
		if p.folder.has(p.hash) { // another process filled it while this one was stopped
			return p.unlink(l)
		}
		if err := p.folder.WriteFile(p.checksumName(sum), nil, 0o600); err != nil {
			return err
		}
		_ = p.folder.touch(p.name) // to a time that no later write can give it again
		if info, err := p.file.Stat(); err == nil {
			p.cache.verified.add(versionOf(p.hash, info), sum)
		}
		return p.folder.rename(p.file.File, p.name, p.hash)
	})
	if err == nil {
		p.named = false
	}
}

// release removes the part unless it was published. If it cannot, the next recount does.
func (p *part) release() {
	if p.named {
		_ = p.cache.withLedger(p.folder, p.unlink)
	}
	if p.file != nil {
		p.file.unlock()
	}
	p.folder.close()
}
