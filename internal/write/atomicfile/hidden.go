package atomicfile

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/internal/lazy"
	"tensorfs/internal/sys"
)

// A batch's hidden files are .tensorfs-KERNEL-RANDOM.N.tmp, and it holds a lock on .tensorfs-KERNEL-RANDOM.lock
// for as long as it lives. KERNEL is a hash of the boot's id. A batch with a task has a hash of that instead of KERNEL.
// The first release writes .tensorfs-RANDOM.tmp, and takes no lock.
var hiddenName = lazy.Regexp(`^(?:(\.tensorfs-[0-9a-f]{8}-[A-Z2-7]+)\.(?:\d+\.tmp|lock)|\.tensorfs-[A-Z2-7]{26}\.tmp)$`)

const lockSuffix = ".lock"

// abandonedAfter is how long hidden files must lie untouched where a free lock
// proves nothing: some network file systems keep each machine's locks apart.
const abandonedAfter = 24 * time.Hour

// ownPrefix starts the hidden names of the processes that share this kernel, and so its locks.
var ownPrefix = sync.OnceValue(func() string {
	return prefixFrom([]byte(cmp.Or(sys.BootID(), rand.Text())))
})

func prefixFrom(text []byte) string { return fmt.Sprintf(".tensorfs-%08x-", crc32.ChecksumIEEE(text)) }

func prefixOf(task string) string {
	if task == "" {
		return ownPrefix()
	}
	return prefixFrom([]byte(task))
}

// A claim marks a batch's hidden files as those of a live process.
type claim struct {
	lock             *os.File
	names, published int
}

func (c *claim) newName(prefix string) (string, error) {
	for c.lock == nil {
		lock, err := os.OpenFile(prefix+rand.Text()+lockSuffix, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
		if err != nil {
			return "", err
		}
		// A sweep may get to the new file first. Where locks fail altogether, they fail for a sweep too.
		taken := errors.Is(tryLock(lock), unix.EWOULDBLOCK)
		if _, err := os.Lstat(lock.Name()); taken || os.IsNotExist(err) {
			lock.Close()
			continue
		}
		c.lock = lock
	}
	c.names++
	return fmt.Sprintf("%s.%d.tmp", strings.TrimSuffix(c.lock.Name(), lockSuffix), c.names), nil
}

// countPublished gives up the claim with the last hidden name, so that a later kill leaves nothing.
func (c *claim) countPublished() {
	c.published++
	if c.published == c.names {
		c.release()
	}
}

func (c *claim) release() {
	if c.lock != nil {
		c.lock.Close() // first, as NFS keeps a removed file that is open under another hidden name
		os.Remove(c.lock.Name())
		c.lock = nil
	}
}

func tryLock(file *os.File) error { return unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) }

// Sweep removes, as far as it may, the hidden files that dead processes left in the folder. A batch with a task
// removes those of that task's earlier tries, wherever they ran, and no others: their locks may not show here.
func (b *Batch) Sweep() {
	folder := b.Folder
	own := prefixOf(b.Task)
	entries, _ := os.ReadDir(folder)
	batches := map[string][]string{}
	for _, entry := range entries {
		if match := hiddenName().FindStringSubmatch(entry.Name()); match != nil {
			batches[match[1]] = append(batches[match[1]], folder+entry.Name()) // sorted, so the lock is last
		}
	}
	for batch, paths := range batches {
		if isOwn := strings.HasPrefix(batch, own); isOwn || b.Task == "" {
			sweepBatch(folder+batch, paths, isOwn)
		}
	}
}

func sweepBatch(batch string, paths []string, isOwn bool) {
	lock, err := os.OpenFile(batch+lockSuffix, os.O_RDWR|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err == nil {
		defer lock.Close()
		err = tryLock(lock)
	}
	isDead := err == nil && isOwn
	if isDead || !errors.Is(err, unix.EWOULDBLOCK) && !slices.ContainsFunc(paths, isRecent) {
		for _, path := range paths {
			os.Remove(path)
		}
	}
}

func isRecent(path string) bool {
	info, err := os.Lstat(path)
	return err != nil || time.Since(info.ModTime()) < abandonedAfter
}
