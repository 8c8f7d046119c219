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
)

// reserve is kept allocated past the journal's end, so that a full disk can still be freed with rm.
const reserve = 64 << 10

// A Writer is the one process that may change an overlay. It is not safe for concurrent use.
type Writer struct {
	*Journal    // nil until Start, if the overlay has had no writer
	file        *os.File
	isUnsettled bool // the last line has an Unless, and no line follows to say that it came true
}

// Lock takes the overlay in dir, until Close or the end of the process.
func Lock(dir string) (*Writer, error) {
	file, err := os.OpenFile(dir+"/"+Name, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o666)
	if err != nil {
		return nil, err
	}
	w := &Writer{file: file}
	if err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		err = fmt.Errorf("%s: another mount is writing this overlay", dir)
	} else if err != nil {
		err = fmt.Errorf("locking %s: %w", file.Name(), err)
	} else {
		w.Journal, err = read(dir, file)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return w, nil
}

// Start readies the journal for changes. head is used only for a new one.
func (w *Writer) Start(head Head) error {
	if w.Journal != nil {
		w.isUnsettled = true // as far as is known
		return w.cutTo(w.size)
	}
	head.Schema = schema
	w.Journal = &Journal{Head: head}
	return errors.Join(w.write(head), w.file.Sync())
}

func (w *Writer) cutTo(size int64) error {
	w.size = size
	err := w.file.Truncate(size)
	w.keepReserve()
	return err
}

func (w *Writer) keepReserve() {
	_ = unix.Fallocate(int(w.file.Fd()), unix.FALLOC_FL_KEEP_SIZE, w.size, reserve) // not every filesystem can
}

func (w *Writer) write(value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	var last [1]byte
	if _, err := w.file.ReadAt(last[:], w.size-1); err == nil && last[0] != '\n' { // an editor has saved it so
		text = append([]byte{'\n'}, text...)
	}
	n, err := w.file.WriteAt(append(text, '\n'), w.size)
	if err != nil {
		return errors.Join(err, w.cutTo(w.size))
	}
	w.size += int64(n)
	w.keepReserve()
	return nil
}

// Commit sets entries and calls act, which removes or moves the overlay's path vanishing. Both happen, or neither.
// If vanishing is "", act is not called.
func (w *Writer) Commit(changes map[string]Entry, vanishing string, act func() error) error {
	maps.DeleteFunc(changes, func(at string, entry Entry) bool { return reflect.DeepEqual(entry, w.At(at)) })
	if err := w.Settle(); err != nil {
		return err
	}
	before := w.size
	if len(changes) > 0 {
		for at := range changes {
			if !utf8.ValidString(at + vanishing) {
				return unix.EILSEQ // JSON cannot hold it
			}
		}
		if err := w.write(line{changes, vanishing}); err != nil {
			return err
		}
	}
	if vanishing != "" {
		if err := act(); err != nil {
			return errors.Join(err, w.cutTo(before))
		}
	}
	w.apply(changes)
	w.isUnsettled = vanishing != "" && len(changes) > 0
	_ = w.Settle() // whoever would bring that path back must try again first
	return nil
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

// Close gives the overlay up.
func (w *Writer) Close() error { return w.file.Close() }
