package source

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/internal/fault"
	"tensorfs/internal/parallel"
	"tensorfs/internal/sys"
)

var (
	errRewritten = fault.Changed("the file was cut or rewritten while in use; mount or open it again")
	errInDoubt   = fault.Changed("the file may have been rewritten while in use, as its ctime has changed; " +
		"mount or open it again")
)

// onlyHeaders is set by [ReadOnlyHeaders].
var onlyHeaders atomic.Bool

// ReadOnlyHeaders declares that this process reads no weights and ends at once. Its files are then neither watched
// nor sampled, which would take longer than its work.
func ReadOnlyHeaders() { onlyHeaders.Store(true) }

// fileStatus is what matters of a file's stat.
type fileStatus struct {
	device, inode      uint64
	size, mtime, ctime int64
	attributes         attributes
}

// attributes can change, and ctime with them, while the bytes stay the same.
type attributes struct{ links, mode, uid, gid uint32 }

//nolint:unconvert // the fields' types differ between systems
func statusFrom(stat *unix.Stat_t) fileStatus {
	return fileStatus{
		device: uint64(stat.Dev), inode: stat.Ino,
		size: stat.Size, mtime: stat.Mtim.Nano(), ctime: stat.Ctim.Nano(),
		attributes: attributes{links: uint32(stat.Nlink), mode: uint32(stat.Mode), uid: stat.Uid, gid: stat.Gid},
	}
}

func statusOf(file *os.File) (fileStatus, error) {
	var stat unix.Stat_t // File.Stat would allocate for each read
	err := unix.Fstat(int(file.Fd()), &stat)
	return statusFrom(&stat), err
}

func (s fileStatus) isSameFile(other fileStatus) bool {
	return s.device == other.device && s.inode == other.inode
}

// A changeDetector tells whether an open file still has the bytes that it had when it was opened.
//
// A new size or mtime means that it has not. But a writer can put both back, as cp -p does, and then only ctime
// shows it. Deleting, renaming, linking and chmod change ctime too, and are harmless. So a new ctime needs evidence:
//
//   - An inotify watch reports every write on a local file system, whatever is done to the file afterwards.
//   - Where there is no watch, or it cannot see every writer, the new ctime must have a harmless cause that shows,
//     such as a new mode, and samples of the bytes must be as they were.
//
// In doubt, the file counts as changed.
type changeDetector struct {
	path     string // absolute
	opened   fileStatus
	nonce    string // makes the identity unique where the times cannot
	identity string

	trustedCtime atomic.Int64          // a ctime that needs no evidence, or 0
	failure      atomic.Pointer[error] // permanent, since a writer may put the old size and mtime back

	watch      *sys.Watch // or nil
	seesAll    bool       // the watch sees every writer
	samples    int        // how many were taken, if it does not
	sampleHash [sha256.Size]byte

	mu             sync.Mutex
	accepted       fileStatus // the last status that was found harmless
	acceptedEvents sys.Events // the events up to then
}

// start takes note of a file that has just been opened. The watch comes first, so that no write falls in between.
func (d *changeDetector) start(file *os.File) (err error) {
	if !onlyHeaders.Load() {
		d.watch, _ = newWatch(file) // samples stand in for it
	}
	if d.opened, err = statusOf(file); err != nil {
		return err
	}
	d.accepted = d.opened
	if hasWholeSeconds(d.opened.ctime) && isCurrentTick(d.opened.ctime) {
		d.nonce = rand.Text()
	}
	d.identity = d.makeIdentity()
	if onlyHeaders.Load() {
		return nil
	}
	kind := sys.FileSystemOf(file)
	d.seesAll = d.watch != nil && kind == sys.LocalFileSystem && !sys.HasWriter(file)
	if d.seesAll {
		return nil
	}
	d.samples = sampleCount
	if kind == sys.FUSEFileSystem {
		d.samples = 1 // only the header, which is read anyway: any other sample may cost a download
	}
	d.sampleHash = hashSamples(file, d.opened.size, d.samples)
	return nil
}

// newWatch is a variable so that tests can do without inotify.
var newWatch = sys.NewWatch

func (d *changeDetector) stop() {
	if d.watch != nil {
		d.watch.Close()
		d.watch = nil
	}
}

// makeIdentity includes ctime because a rewrite can restore size and mtime, but not that.
func (d *changeDetector) makeIdentity() string {
	s := &d.opened
	return fmt.Sprintf("file(%d,%d,%d,%d,%d)%s", s.device, s.inode, s.size, s.mtime, s.ctime, d.nonce)
}

func hasWholeSeconds(ctime int64) bool { return ctime%int64(time.Second) == 0 }

// isCurrentTick reports whether a change that is made now could get this ctime again, as file clocks are coarse.
func isCurrentTick(ctime int64) bool {
	tick := 20 * time.Millisecond
	if hasWholeSeconds(ctime) {
		tick = 2 * time.Second
	}
	return time.Since(time.Unix(0, ctime)).Abs() < tick
}

// check fails once the file's bytes have changed, or may have.
func (d *changeDetector) check(file *os.File) error {
	now, err := statusOf(file)
	if err != nil {
		return err
	}
	if now.size != d.opened.size || now.mtime != d.opened.mtime {
		d.fail(errRewritten)
	} else if now.ctime != d.trustedCtime.Load() {
		d.examine(file)
	}
	if failure := d.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

func (d *changeDetector) fail(err error) { d.failure.CompareAndSwap(nil, &err) }

// examine either accepts the file's present ctime or fails the file.
func (d *changeDetector) examine(file *os.File) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now, err := statusOf(file) // again, as another reader may have accepted a later one by now
	if err != nil {
		d.fail(err)
	}
	if d.failure.Load() != nil {
		return
	}
	isFinal := !isCurrentTick(now.ctime)
	isNew := now.ctime != d.accepted.ctime
	// Stores into a mapping cause no event, so a writer counts even if it was not seen to write. One that closes
	// the file at this moment is either still there for the first look, or among the events of the second.
	hadWriter := isNew && sys.HasWriter(file)
	var events sys.Events
	if d.watch != nil {
		events = d.watch.Events()
	}
	hadWriter = hadWriter || events.WriterCloses > d.acceptedEvents.WriterCloses
	switch {
	case events.Writes > 0 || now.size != d.opened.size || now.mtime != d.opened.mtime:
		d.fail(errRewritten)
	case !isNew:
	case d.seesAll && (hadWriter || events.Losses > 0):
		d.fail(errInDoubt)
	case !d.seesAll && !d.hasHarmlessCause(now, events, hadWriter):
		d.fail(errInDoubt)
	case d.samples > 0 && hashSamples(file, now.size, d.samples) != d.sampleHash:
		d.fail(errRewritten)
	default:
		d.accepted = now
		d.acceptedEvents = events
	}
	if isFinal {
		d.trustedCtime.Store(now.ctime)
	}
}

// hasHarmlessCause reports whether something other than a write accounts for a new ctime.
func (d *changeDetector) hasHarmlessCause(now fileStatus, events sys.Events, hadWriter bool) bool {
	if now.attributes != d.accepted.attributes {
		return true
	}
	if events.MetadataChanges > d.acceptedEvents.MetadataChanges && !hadWriter {
		return true
	}
	var atPath unix.Stat_t
	isRenamed := unix.Stat(d.path, &atPath) != nil || !statusFrom(&atPath).isSameFile(now)
	return isRenamed
}

// canVouchFor reports whether check can judge a file that was closed and opened again. Once closed, its inode
// number may go to a new file. Only an unchanged ctime or a watch then tells that from the old one.
func (d *changeDetector) canVouchFor(now fileStatus) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return now.ctime == d.accepted.ctime || d.seesAll
}

const (
	sampleCount = 8
	sampleSize  = 4 << 10
)

// hashSamples hashes count pieces that are spread evenly from the start of a file to its end.
// They are read side by side, as each may be a request to a file server.
func hashSamples(file *os.File, size int64, count int) [sha256.Size]byte {
	count = min(count, int((size+sampleSize-1)/sampleSize))
	samples := make([][]byte, count)
	_ = parallel.Each(count, count, func(i int) error {
		offset := max(size-sampleSize, 0) * int64(i) / int64(max(count-1, 1))
		sample := make([]byte, sampleSize)
		n, _ := file.ReadAt(sample, offset) // a sample that cannot be read stays short, and so differs
		samples[i] = sample[:n]
		return nil
	})
	return sha256.Sum256(slices.Concat(samples...))
}
