package convert

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/source"
	"tensorfs/internal/vfs/overlay"
	"tensorfs/internal/vfs/view"
	"tensorfs/internal/write/atomicfile"
)

const (
	// blockSize is that of XFS and Btrfs as they come. It is not asked of the disk, since the same input gives the same bytes.
	blockSize = 4096
	// leastRun is worth system calls of its own. An edited tensor is compared in such steps.
	leastRun = 256 << 10
	// Ctrl-C and the progress bar get a turn after so many bytes.
	shareStep = 512 << 20
)

// An origin is where the source stores some bytes.
type origin struct {
	file           tensor.File
	offset, length int64
	isEdited       bool // an overlay has replaced them with as many others, which may be the same for the most part
}

// originOf has no file for bytes that must be computed, or read for their digest.
func originOf(a *array.Array) origin {
	part, isEdited := a.Raw(), false
	if part != nil {
		part, isEdited = overlay.Original(part)
	}
	if part == nil || part.Length != a.Size {
		return origin{}
	}
	return origin{part.File, part.Offset, part.Length, isEdited}
}

// A run is pieces of a file to be written that lie in a row in a local file of the source too.
type run struct {
	origin
	first, end int   // of the pieces
	at         int64 // in the new file
}

func runsOf(file *view.File) (runs []run) {
	var last run
	keep := func() {
		if last.length >= leastRun && source.IsLocal(last.file) {
			runs = append(runs, last)
		}
	}
	at := int64(len(file.Header))
	for i := range file.Pieces() {
		piece := file.Piece(i)
		if from := originOf(piece); from.file == last.file && from.offset == last.offset+last.length && !from.isEdited && !last.isEdited {
			last.length, last.end = last.length+from.length, i+1
		} else {
			keep()
			last = run{from, i, i + 1, at}
		}
		at += piece.Size
	}
	keep()
	return runs
}

// isShared reports whether the disk can give the new file the very blocks that the source has.
func (j *job) isShared(r run) bool {
	if (r.offset-r.at)%blockSize != 0 {
		return false
	}
	if _, isKnown := j.sharing[r.file]; !isKnown {
		j.sharing[r.file] = source.Use(r.file, func(file *os.File) error { return tryToShare(file, r.file.Size(), j.disk) }) == nil
	}
	return j.sharing[r.file]
}

// tryToShare clones no bytes, those from the file's end on, into a file in folder.
func tryToShare(file *os.File, size int64, folder string) error {
	probe, err := os.OpenFile(folder, os.O_WRONLY|unix.O_TMPFILE, 0o600)
	if err != nil {
		return err
	}
	defer probe.Close()
	return unix.IoctlFileCloneRange(int(probe.Fd()), &unix.FileCloneRange{Src_fd: int64(file.Fd()), Src_offset: uint64(size)})
}

// newBytes returns how much of the disk the outputs are sure to need.
func (j *job) newBytes(outputs []output) int64 {
	size := sizeOf(outputs)
	for _, out := range outputs {
		for _, r := range out.runs {
			if j.isShared(r) {
				size -= r.length
			}
		}
	}
	return size
}

// writeFile hands the kernel the runs that can be shared, if w is a file, and streams the rest.
// Where the kernel has to copy, it is slower than reads and writes of a megabyte.
func (j *job) writeFile(w io.Writer, file *view.File, runs []run) error {
	if _, err := w.Write(file.Header); err != nil {
		return err
	}
	j.advance(int64(len(file.Header)))
	out, isFile := w.(*atomicfile.Writer)
	next, isAhead := 0, !isFile || !slices.ContainsFunc(runs, j.isShared) // reading ahead would read what is shared
	for _, r := range runs {
		if !isFile || !j.isShared(r) {
			continue
		}
		err := j.writePieces(w, file, next, r.first, isAhead)
		if next = r.end; err == nil && r.isEdited {
			err = inTensor(file.Name(r.first), j.writeEdited(out, r, file.Piece(r.first)))
		} else if err == nil {
			err = j.writeRun(out, r)
		}
		if err != nil {
			return err
		}
	}
	return j.writePieces(w, file, next, file.Pieces(), isAhead)
}

// writeRun gives the kernel whole blocks, since it shares nothing of a range that starts within one.
func (j *job) writeRun(out *atomicfile.Writer, r run) error {
	part := &tensor.Part{File: r.file}
	rest := func(length int64) error {
		part.Offset, part.Length, part.Size = r.offset, length, length
		r.advance(length)
		_, err := j.copy(out, slices.Values([]*array.Array{array.Of(part)}))
		return err
	}
	if err := rest(min(-r.at&(blockSize-1), r.length)); err != nil {
		return err
	}
	for r.length >= blockSize && j.ctx.Err() == nil {
		var n int64
		var refusal error
		if err := source.Use(r.file, func(file *os.File) error {
			n, refusal = out.CopyRange(file, r.offset, min(shareStep, r.length/blockSize*blockSize))
			return nil
		}); err != nil {
			return inSource(array.NameFile(part, err))
		}
		if refusal != nil || n == 0 { // a plain copy meets any real fault again, and knows whose it is.
			break
		}
		j.advance(n)
		r.advance(n)
	}
	return rest(r.length)
}

func (r *run) advance(n int64) { r.offset, r.at, r.length = r.offset+n, r.at+n, r.length-n }

// writeEdited writes the stretches of edited that differ from the run, and shares the others.
func (j *job) writeEdited(out *atomicfile.Writer, r run, edited *array.Array) error {
	readers, err := j.model.Store().OpenAll(j.ctx, edited, array.Of(&tensor.Part{File: r.file, Offset: r.offset, Length: r.length, Size: r.length}))
	if err != nil {
		return inSource(err)
	}
	defer readers.Close()
	now, was, same := make([]byte, leastRun), make([]byte, leastRun), r
	same.length = 0
	for done := int64(0); done < r.length; {
		n := min(leastRun-(r.at+done)%blockSize, r.length-done)
		if err := errors.Join(context.Cause(j.ctx), readers[0].Read(j.ctx, now[:n], done), readers[1].Read(j.ctx, was[:n], done)); err != nil {
			return inSource(err)
		}
		if done += n; bytes.Equal(now[:n], was[:n]) {
			same.length += n
			continue
		}
		if err := j.writeRun(out, same); err != nil {
			return err
		}
		if _, err := out.Write(now[:n]); err != nil {
			return err
		}
		j.advance(n)
		same.offset, same.at, same.length = r.offset+done, r.at+done, 0
	}
	return j.writeRun(out, same)
}
