package cache

import (
	"errors"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/internal/sys"
)

// Whoever holds a lock renews its file's time at every heartbeat. A process that is stopped, as by Ctrl-Z, keeps
// its locks but misses its heartbeats, and after stallTimeout the others go on without it.
const (
	heartbeat    = 200 * time.Millisecond
	stallTimeout = 10 * heartbeat
)

var errStalled = errors.New("its holder has stopped")

// lockedFile is a file whose flock this process holds.
type lockedFile struct {
	*os.File
	timer *time.Timer // of the next heartbeat
}

// tryLock opens name with the given extra flags and takes its lock, or fails with EWOULDBLOCK.
// Only the process with the lock may rename or remove a locked file. If the last one did, the error is errReplaced.
func (f *folder) tryLock(name string, openFlags int) (*lockedFile, error) {
	return f.lockWith(name, openFlags, func(file *os.File) error { return flock(file, unix.LOCK_NB) })
}

// lock is like tryLock, but waits for as long as the process with the lock runs, and else fails with errStalled.
func (f *folder) lock(name string, openFlags int) (*lockedFile, error) {
	return f.lockWith(name, openFlags, awaitLock)
}

func (f *folder) lockWith(name string, openFlags int, acquire func(*os.File) error) (*lockedFile, error) {
	file, err := f.OpenFile(name, os.O_RDWR|openFlags, 0o600)
	if err != nil {
		return nil, err
	}
	err = acquire(file)
	if (err == nil || errors.Is(err, errStalled)) && !f.leadsTo(name, file) {
		err = errReplaced
	}
	if err != nil {
		unlockAndClose(file)
		return nil, &fs.PathError{Op: "flock", Path: name, Err: err}
	}
	locked := &lockedFile{File: file}
	// sendHeartbeat reads the timer field, so the timer must not be due before the field is set.
	locked.timer = time.AfterFunc(time.Hour, locked.sendHeartbeat)
	locked.timer.Reset(heartbeat)
	return locked, nil
}

func flock(file *os.File, flags int) error {
	return sys.IgnoringEINTR(func() error { return unix.Flock(int(file.Fd()), unix.LOCK_EX|flags) })
}

func awaitLock(file *os.File) error {
	if err := flock(file, unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
		return err
	}
	// A wait in flock cannot be cancelled, so it gets a descriptor of its own, which may outlive this call.
	duplicate, err := sys.Dup(file)
	if err != nil {
		return err
	}
	acquired := make(chan error, 1)
	go func() {
		err := flock(duplicate, 0)
		acquired <- errors.Join(err, duplicate.Close())
	}()
	var lastHeartbeat time.Time
	for silence := time.Duration(0); silence < stallTimeout; silence += heartbeat {
		if info, err := file.Stat(); err == nil && !info.ModTime().Equal(lastHeartbeat) {
			lastHeartbeat = info.ModTime()
			silence = 0
		}
		select {
		case err := <-acquired:
			return err
		case <-time.After(heartbeat):
		}
	}
	return errStalled
}

// isStalled reports whether name has had no heartbeat for longer than anyone would wait.
func (f *folder) isStalled(name string) bool {
	info, err := f.Lstat(name)
	return err == nil && time.Since(info.ModTime()) > stallTimeout
}

// sendHeartbeat renews the file's time, and repeats until the file is closed.
func (l *lockedFile) sendHeartbeat() {
	raw, err := l.SyscallConn()
	if err != nil {
		return
	}
	err = raw.Control(func(fd uintptr) { _ = unix.Futimes(int(fd), nil) })
	if err == nil {
		l.timer.Reset(heartbeat)
	}
}

func (l *lockedFile) unlock() {
	l.timer.Stop()
	unlockAndClose(l.File)
}

// unlockAndClose does not leave the unlocking to Close, as a child between fork and exec shares the lock.
func unlockAndClose(file *os.File) {
	_ = unix.Flock(int(file.Fd()), unix.LOCK_UN)
	_ = file.Close()
}
