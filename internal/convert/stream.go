package convert

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/stream"
	"tensorfs/internal/vfs/view"
)

// copy is [stream.Copy] with progress. An error of reading is a [SourceError], and one of w is not.
func (j *job) copy(w io.Writer, arrays iter.Seq[*array.Array]) (whole int, err error) {
	var writeErr error
	whole, err = stream.Copy(j.ctx, j.model.Store(), arrays, func(p []byte) error {
		j.advance(int64(len(p)))
		_, writeErr = w.Write(p)
		return writeErr
	})
	if writeErr != nil {
		return whole, writeErr
	}
	return whole, inSource(err)
}

func (j *job) copyArray(w io.Writer, a *array.Array) error {
	_, err := j.copy(w, slices.Values([]*array.Array{a}))
	return err
}

// writePieces streams a file's pieces from first up to end.
// With prefetches, the tensors after each piece are decoded or fetched ahead.
func (j *job) writePieces(w io.Writer, file *view.File, first, end int, prefetches bool) error {
	buffered := bufio.NewWriterSize(w, 64<<10) // for tiny tensors
	whole, err := j.copy(buffered, func(yield func(*array.Array) bool) {
		for i := first; i < end; i++ {
			if prefetches {
				j.follower.Opened(file.Name(i))
			}
			if !yield(file.Piece(i)) {
				return
			}
		}
	})
	if err != nil {
		return inTensor(file.Name(first+whole), err)
	}
	return buffered.Flush()
}

// inTensor puts a tensor's name before err. Padding has no name.
func inTensor(name string, err error) error {
	if name == "" || err == nil {
		return err
	}
	return fmt.Errorf("tensor %.100q: %w", name, err)
}

// array streams a part of the tensor of that name, for a writer that reads it by itself.
func (j *job) array(name string, part *tensor.Part) tensor.Array {
	a := array.Of(part)
	j.ztSize += a.Size
	return tensor.Array{DType: a.DType, Shape: a.Shape, Size: a.Size, Open: func() (io.ReadCloser, error) {
		j.follower.Opened(name)
		if !a.IsMapped() {
			return j.pipe(a), nil
		}
		reader, err := j.model.Store().Open(j.ctx, a)
		if err != nil {
			return nil, inSource(err)
		}
		return &storedReader{section: reader.Section(j.ctx), Closer: reader, job: j}, nil
	}}
}

// A storedReader reads stored bytes, and counts them as progress.
type storedReader struct {
	section *io.SectionReader
	io.Closer
	job *job
}

func (s *storedReader) Read(p []byte) (int, error) {
	n, err := s.section.Read(p)
	s.job.advance(int64(n))
	if err != nil && !errors.Is(err, io.EOF) {
		err = inSource(err)
	}
	return n, err
}

// pipe streams an array, which other cores compute ahead of the reader.
func (j *job) pipe(a *array.Array) io.ReadCloser {
	reader, writer := io.Pipe()
	j.piping.Go(func() {
		writer.CloseWithError(j.copyArray(writer, a))
	})
	return reader
}
