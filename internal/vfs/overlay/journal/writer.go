package journal

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"tensorfs/internal/fault"
	"tensorfs/internal/sys"
)

// reserve is kept allocated past the journal's end, so that lines can still be added on a full disk.
// Its second half is only for removing the overlay's own files, which frees the disk again.
const reserve = 64 << 10

// A Writer is the one process that may change an overlay. It is not safe for concurrent use.
type Writer struct {
	*Journal    // nil until Start, if the overlay has had no writer
	file        *os.File
	reservedEnd int64 // up to where the file is known to be allocated
	isDiskFull  bool  // the reserve could not be refilled
	isUnsettled bool  // the last line has an Unless, and no line follows to say that it came true
}

// Lock takes the overlay in dir, until Close or the end of the process.
func Lock(dir string) (*Writer, error) {
	file, err := os.OpenFile(dir+"/"+Name, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o666)
	if err != nil {
		return nil, err
	}
	w := &Writer{file: file}
	switch err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); {
	case errors.Is(err, unix.EWOULDBLOCK):
		err = fmt.Errorf("%s: another mount is writing this overlay", dir)
	case err != nil:
		err = fmt.Errorf("locking %s: %w", file.Name(), err)
	default:
		w.Journal, err = read(dir, file)
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return w, nil
}

// Start readies the journal for changes. head is used only for a new one.
func (w *Writer) Start(head Head) error {
	if w.Journal != nil {
		w.isUnsettled = true // as far as is known
		return w.truncate(w.size)
	}
	head.Schema = schema
	w.Journal = newJournal(head)
	return errors.Join(w.write(head), w.file.Sync())
}

// truncate also frees the reserve, and so allocates it again.
func (w *Writer) truncate(size int64) error {
	err := w.file.Truncate(size)
	w.size = size
	w.reservedEnd = size
	w.refillReserve()
	if w.isDiskFull { // the half that is for removals may still fit
		_ = sys.Allocate(w.file, sys.KeepSize, size, reserve/2)
	}
	return err
}

func (w *Writer) refillReserve() {
	err := sys.Allocate(w.file, sys.KeepSize, w.size, reserve) // not every file system can
	w.isDiskFull = fault.IsDiskFull(err)
	if err == nil {
		w.reservedEnd = w.size + reserve
	}
}

// checkSpace fails if a line would use the part of the reserve that is for removals, or pass the journal's limit.
func (w *Writer) checkSpace(length int64, freesSpace bool) error {
	if err := sizeLimit.Check(uint64(w.size + length + reserve)); err != nil {
		return fmt.Errorf("%s: %w", w.file.Name(), err)
	}
	if w.isDiskFull {
		w.refillReserve()
	}
	if w.isDiskFull && !freesSpace && w.size+length > w.reservedEnd-reserve/2 {
		return &os.PathError{Op: "write", Path: w.file.Name(), Err: unix.ENOSPC}
	}
	return nil
}

func (w *Writer) write(value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return w.writeLine(text)
}

func (w *Writer) writeLine(text []byte) error {
	var last [1]byte
	if _, err := w.file.ReadAt(last[:], w.size-1); err == nil && last[0] != '\n' { // an editor has saved it so
		text = append([]byte{'\n'}, text...)
	}
	n, err := w.file.WriteAt(append(text, '\n'), w.size)
	if err != nil {
		return errors.Join(err, w.truncate(w.size))
	}
	w.size += int64(n)
	w.refillReserve()
	return nil
}

// A Change is new records, with the change of the overlay's files that goes with them.
type Change struct {
	Records map[string]Record
	// Vanishing is the overlay's path that Act removes or moves. If it is "", Act is not called.
	Vanishing string
	Act       func() error
	// FreesSpace says that Act deletes a file, which must work on a full disk.
	FreesSpace bool
}

// Commit sets the records and calls Act. Both happen or neither does, even if the process is killed.
func (w *Writer) Commit(c Change) error {
	maps.DeleteFunc(c.Records, func(at string, record Record) bool { return reflect.DeepEqual(record, w.At(at)) })
	if err := w.Settle(); err != nil {
		return err
	}
	sizeBefore := w.size
	if len(c.Records) > 0 {
		if err := w.writeChange(c); err != nil {
			return err
		}
	}
	if c.Vanishing != "" {
		if err := c.Act(); err != nil {
			return errors.Join(err, w.truncate(sizeBefore))
		}
	}
	w.apply(c.Records)
	w.isUnsettled = c.Vanishing != "" && len(c.Records) > 0
	_ = w.Settle() // if this fails, it is tried again before the vanished path can come back
	return nil
}

func (w *Writer) writeChange(c Change) error {
	for at := range c.Records {
		if !utf8.ValidString(at + c.Vanishing) {
			return unix.EILSEQ // JSON cannot hold it
		}
	}
	text, err := json.Marshal(line{Paths: c.Records, Unless: c.Vanishing})
	if err != nil {
		return err
	}
	if err := w.checkSpace(int64(len(text)), c.FreesSpace); err != nil {
		return err
	}
	return w.writeLine(text)
}

// Settle makes the last line count whatever files there are. It must succeed before a file or folder is made.
func (w *Writer) Settle() error {
	if !w.isUnsettled {
		return nil
	}
	err := w.write(line{})
	w.isUnsettled = err != nil
	return err
}

// Sync puts the journal on the disk.
func (w *Writer) Sync() error { return w.file.Sync() }

// Close releases the overlay.
func (w *Writer) Close() error { return w.file.Close() }
