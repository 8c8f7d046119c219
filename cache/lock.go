package cache

import (
	"errors"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Whoever holds a lock renews its file's time at every beat. A process that is stopped, as by Ctrl-Z, keeps its
// locks but misses its beats, and after patience the others go on without it.
const (
	beat     = 200 * time.Millisecond
	patience = 10 * beat
)

var errStalled = errors.New("its holder has stopped")

// lockedFile is a file whose lock this process holds.
type lockedFile struct {
	*os.File
	pulse *time.Timer
}

// tryLock opens name with the given extra flags and takes its lock, or fails with EWOULDBLOCK.
// Only the holder may rename or remove a locked file; if the last one did, the error is errReplaced.
func (f *folder) tryLock(name string, openFlags int) (*lockedFile, error) {
	return f.lockBy(name, openFlags, func(file *os.File) error { return flock(file, unix.LOCK_NB) })
}

// lock is tryLock that waits for as long as the holder runs, and else fails with errStalled.
func (f *folder) lock(name string, openFlags int) (*lockedFile, error) {
	return f.lockBy(name, openFlags, awaitLock)
}

func (f *folder) lockBy(name string, openFlags int, take func(*os.File) error) (*lockedFile, error) {
	file, err := f.OpenFile(name, os.O_RDWR|openFlags, 0o600)
	if err != nil {
		return nil, err
	}
	err = take(file)
	if (err == nil || errors.Is(err, errStalled)) && !f.leadsTo(name, file) {
		err = errReplaced
	}
	if err != nil {
		release(file)
		return nil, &fs.PathError{Op: "flock", Path: name, Err: err}
	}
	held := &lockedFile{File: file}
	held.pulse = time.AfterFunc(time.Hour, held.showLife)
	held.pulse.Reset(beat) // only now may showLife look at pulse
	return held, nil
}

func flock(file *os.File, flags int) error {
	return uninterrupted(func() error { return unix.Flock(int(file.Fd()), unix.LOCK_EX|flags) })
}

func awaitLock(file *os.File) error {
	if err := flock(file, unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
		return err
	}
	// A wait in flock cannot be called off, so it gets a descriptor that may outlast this call.
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	taken := make(chan error, 1)
	go func() {
		twin := os.NewFile(uintptr(fd), file.Name())
		taken <- errors.Join(flock(twin, 0), twin.Close())
	}()
	var lastSign time.Time
	for silence := time.Duration(0); silence < patience; silence += beat {
		if info, err := file.Stat(); err == nil && !info.ModTime().Equal(lastSign) {
			lastSign, silence = info.ModTime(), 0
		}
		select {
		case err := <-taken:
			return err
		case <-time.After(beat):
		}
	}
	return errStalled
}

// isSilent reports whether name has had no beat for longer than anyone would wait.
func (f *folder) isSilent(name string) bool {
	info, err := f.Lstat(name)
	return err == nil && time.Since(info.ModTime()) > patience
}

// showLife goes on until the file is closed.
func (l *lockedFile) showLife() {
	raw, err := l.SyscallConn()
	if err == nil && raw.Control(func(fd uintptr) { _ = unix.Futimes(int(fd), nil) }) == nil {
		l.pulse.Reset(beat)
	}
}

func (l *lockedFile) unlock() {
	l.pulse.Stop()
	release(l.File)
}

// release does not leave it to Close, as a child between fork and exec shares the lock.
func release(file *os.File) {
	_ = unix.Flock(int(file.Fd()), unix.LOCK_UN)
	_ = file.Close()
}
