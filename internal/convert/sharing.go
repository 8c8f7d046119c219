package convert

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/source"
	"tensorfs/internal/sys"
	"tensorfs/internal/vfs/overlay"
	"tensorfs/internal/vfs/view"
	"tensorfs/internal/write/atomicfile"
)

const (
	// blockSize is that of XFS and Btrfs by default.
	// The disk is not asked, so that the same input gives the same bytes everywhere.
	blockSize = 4096
	// minRun is the shortest range that is worth system calls of its own.
	// An edited tensor is compared with its original in chunks of that size.
	minRun = 256 << 10
	// shareChunk is how much one system call shares. Ctrl-C and progress are seen to between calls.
	shareChunk = 512 << 20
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
	return origin{file: part.File, offset: part.Offset, length: part.Length, isEdited: isEdited}
}

// A run is consecutive pieces of an output file that are also contiguous in a local file of the source.
type run struct {
	origin
	first, end int   // of the pieces
	at         int64 // in the new file
}

func runsOf(file *view.File) (runs []run) {
	var last run
	keep := func() {
		if last.length >= minRun && source.IsLocal(last.file) {
			runs = append(runs, last)
		}
	}
	at := int64(len(file.Header))
	for i := range file.Pieces() {
		piece := file.Piece(i)
		from := originOf(piece)
		isAdjacent := from.file == last.file && from.offset == last.offset+last.length
		if isAdjacent && !from.isEdited && !last.isEdited {
			last.length += from.length
			last.end = i + 1
		} else {
			keep()
			last = run{origin: from, first: i, end: i + 1, at: at}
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
	if _, isKnown := j.canShare[r.file]; !isKnown {
		try := func(file *os.File) error { return tryToShare(file, r.file.Size(), j.disk) }
		j.canShare[r.file] = source.Use(r.file, try) == nil
	}
	return j.canShare[r.file]
}

// tryToShare tests whether a file in folder can share blocks with file, by cloning the empty range at its end.
func tryToShare(file *os.File, size int64, folder string) error {
	probe, err := sys.CreateUnnamed(folder, 0o600)
	if err != nil {
		return err
	}
	defer probe.Close()
	return sys.CloneFrom(probe, file, size)
}

// unsharedSize returns how much of the disk the outputs are sure to need.
func (j *job) unsharedSize(outputs []output) int64 {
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
	prefetches := !isFile || !slices.ContainsFunc(runs, j.isShared) // prefetching would read what is shared
	next := 0
	for _, r := range runs {
		if !isFile || !j.isShared(r) {
			continue
		}
		err := j.writePieces(w, file, next, r.first, prefetches)
		if err != nil {
			return err
		}
		next = r.end
		if r.isEdited {
			err = inTensor(file.Name(r.first), j.writeEdited(out, r, file.Piece(r.first)))
		} else {
			err = j.writeRun(out, r)
		}
		if err != nil {
			return err
		}
	}
	return j.writePieces(w, file, next, file.Pieces(), prefetches)
}

// writeRun gives the kernel whole blocks, since it shares nothing of a range that starts within one.
func (j *job) writeRun(out *atomicfile.Writer, r run) error {
	copyPlainly := func(length int64) error {
		data := array.Of(r.part(length))
		r.advance(length)
		return j.copyArray(out, data)
	}
	toNextBlock := -r.at & (blockSize - 1)
	if err := copyPlainly(min(toNextBlock, r.length)); err != nil {
		return err
	}
	for r.length >= blockSize && j.ctx.Err() == nil {
		var n int64
		var copyErr error
		if err := source.Use(r.file, func(file *os.File) error {
			n, copyErr = out.CopyRange(file, r.offset, min(shareChunk, r.length/blockSize*blockSize))
			return nil
		}); err != nil {
			return inSource(array.NameFile(r.part(r.length), err))
		}
		if copyErr != nil || n == 0 { // a plain copy meets any real fault again, and tells reading from writing
			break
		}
		j.advance(n)
		r.advance(n)
	}
	return copyPlainly(r.length)
}

// part returns the next length bytes of the run in the source.
func (r *run) part(length int64) *tensor.Part {
	return &tensor.Part{File: r.file, Offset: r.offset, Length: length, Size: length}
}

// advance drops the run's first n bytes.
func (r *run) advance(n int64) {
	r.offset += n
	r.at += n
	r.length -= n
}

// writeEdited writes the chunks of edited that differ from the run, and shares the others.
func (j *job) writeEdited(out *atomicfile.Writer, r run, edited *array.Array) error {
	readers, err := j.model.Store().OpenAll(j.ctx, edited, array.Of(r.part(r.length)))
	if err != nil {
		return inSource(err)
	}
	defer readers.Close()
	now, was := make([]byte, minRun), make([]byte, minRun)
	same := r // the unchanged bytes that are not written yet
	same.length = 0
	for done := int64(0); done < r.length; {
		n := min(minRun-(r.at+done)%blockSize, r.length-done)
		editedErr := readers[0].Read(j.ctx, now[:n], done)
		originalErr := readers[1].Read(j.ctx, was[:n], done)
		if err := errors.Join(context.Cause(j.ctx), editedErr, originalErr); err != nil {
			return inSource(err)
		}
		done += n
		if bytes.Equal(now[:n], was[:n]) {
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
		same = r
		same.advance(done)
		same.length = 0
	}
	return j.writeRun(out, same)
}
