//go:build linux && !portable

package sys

import (
	"encoding/binary"
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// maxWatches is half of the smallest default of fs.inotify.max_user_watches, which all of a user's programs share.
const maxWatches = 4096

const (
	metadataEvents = unix.IN_ATTRIB | unix.IN_MOVE_SELF
	watchedEvents  = unix.IN_MODIFY | unix.IN_CLOSE_WRITE | metadataEvents
)

// inotify is the process's one instance, as a user may have only 128. It stays open until the process ends.
// No goroutine reads it: events wait in the kernel until someone asks, so an answer covers all that happened
// before the question.
var inotify struct {
	sync.Mutex
	fd     int
	inodes map[int]*watchedInode // by watch descriptor; nil until fd is open
}

// A watchedInode is shared by the watches of one file, as inotify gives them one watch descriptor.
type watchedInode struct {
	descriptor int
	references int
	events     Events
}

// A Watch follows one file, whatever becomes of its name. It sees only what is done through this kernel.
type Watch struct {
	inode *watchedInode
	start Events
}

// NewWatch starts to watch an open file. It fails where inotify or /proc is missing, or a limit has been reached.
func NewWatch(file *os.File) (*Watch, error) {
	inotify.Lock()
	defer inotify.Unlock()
	if inotify.inodes == nil {
		fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
		if err != nil {
			return nil, err
		}
		inotify.fd = fd
		inotify.inodes = map[int]*watchedInode{}
	}
	if len(inotify.inodes) >= maxWatches {
		return nil, unix.ENOSPC
	}
	descriptor, err := unix.InotifyAddWatch(inotify.fd, procPath(file), watchedEvents)
	if err != nil {
		return nil, err
	}
	readEvents() // what is queued happened before this watch began
	inode := inotify.inodes[descriptor]
	if inode == nil {
		inode = &watchedInode{descriptor: descriptor}
		inotify.inodes[descriptor] = inode
	}
	inode.references++
	return &Watch{inode: inode, start: inode.events}, nil
}

// Events returns what has happened since the watch began.
func (w *Watch) Events() Events {
	inotify.Lock()
	defer inotify.Unlock()
	readEvents()
	now := w.inode.events
	return Events{
		Writes:          now.Writes - w.start.Writes,
		WriterCloses:    now.WriterCloses - w.start.WriterCloses,
		MetadataChanges: now.MetadataChanges - w.start.MetadataChanges,
		Losses:          now.Losses - w.start.Losses,
	}
}

// Close ends the watch. It must be called once.
func (w *Watch) Close() {
	inotify.Lock()
	defer inotify.Unlock()
	w.inode.references--
	if w.inode.references == 0 {
		delete(inotify.inodes, w.inode.descriptor)
		_, _ = unix.InotifyRmWatch(inotify.fd, uint32(w.inode.descriptor)) // fails if the file is gone
	}
}

// EndWatches speeds up the exit of the process, which must follow. Any later use of a watch blocks, so that none
// can miss an event.
//
// Linux frees a watch in two grace periods (SRCU): the first starts at once, and closing the instance waits for the
// second. One that starts while none is under way is expedited, and takes microseconds. Without a pause between
// them they overlap, and exiting takes 15 ms.
func EndWatches() {
	isLocked := inotify.TryLock() // its holder may be waiting for a disk that does not answer
	if !isLocked || inotify.inodes == nil {
		return
	}
	for descriptor := range inotify.inodes {
		_, _ = unix.InotifyRmWatch(inotify.fd, uint32(descriptor))
	}
	pause := unix.NsecToTimespec(int64(200 * time.Microsecond))
	_ = unix.Nanosleep(&pause, nil) // time.Sleep would take a millisecond
}

// readEvents empties the kernel's queue into the counts. The caller holds the lock.
func readEvents() {
	var buffer [4096]byte
	for {
		n, err := unix.Read(inotify.fd, buffer[:])
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case errors.Is(err, unix.EAGAIN):
			return
		case err != nil || n == 0:
			countLoss()
			return
		}
		// Events of a watched file carry no name, so all have one size.
		for event := buffer[:n]; len(event) >= unix.SizeofInotifyEvent; event = event[unix.SizeofInotifyEvent:] {
			descriptor := int32(binary.NativeEndian.Uint32(event))
			countEvent(int(descriptor), binary.NativeEndian.Uint32(event[4:]))
		}
	}
}

func countEvent(descriptor int, mask uint32) {
	inode := inotify.inodes[descriptor]
	switch {
	case mask&unix.IN_Q_OVERFLOW != 0:
		countLoss()
	case inode == nil: // its watch has been closed
	case mask&unix.IN_MODIFY != 0:
		inode.events.Writes++
	case mask&unix.IN_CLOSE_WRITE != 0:
		inode.events.WriterCloses++
	case mask&metadataEvents != 0:
		inode.events.MetadataChanges++
	case mask&unix.IN_IGNORED != 0: // the kernel has ended the watch
		inode.events.Losses++
	}
}

func countLoss() {
	for _, inode := range inotify.inodes {
		inode.events.Losses++
	}
}
