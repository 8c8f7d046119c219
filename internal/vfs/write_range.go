package vfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/stream"
	"tensorfs/internal/source"
)

const (
	// minSendFile is the shortest stored range that is worth a system call of its own.
	minSendFile = 128 << 10
	// maxSendFile bounds one such call, so that cancelling and prefetching get their turn.
	maxSendFile = 8 << 20
)

// CopiedTail is how much of a range's end [File.WriteRange] always copies, so that the client has something to read
// while the source is checked.
const CopiedTail = 256 << 10

// A Client is where [File.WriteRange] writes. sendfile leaves references to the source's pages in a socket, where
// a writer can still change them. So it is used only for a client that can be seen to have read them.
type Client interface {
	io.Writer
	// ReadFrom gets stored ranges as an [io.SectionReader] of an [os.File], for sendfile.
	io.ReaderFrom
	// CanDrain reports whether Drain works. If not, all bytes go to Write.
	CanDrain() bool
	// Drain is called once about [CopiedTail] bytes have followed the last ReadFrom.
	// It waits until the client has read all that came before those.
	Drain(ctx context.Context) error
}

// WriteRange writes length bytes from offset to w. The range must lie within the file.
// If the source changes meanwhile, it fails before it has written the last byte.
func (file *File) WriteRange(ctx context.Context, w Client, offset, length int64) error {
	content, isArray := file.content.(*arrayContent)
	if !isArray {
		return file.copyRange(ctx, w, offset, length)
	}
	t := transfer{ctx: ctx, file: file, content: content, stream: stream.New(content.reader), w: w}
	defer t.stream.Close()
	if err := t.run(offset, offset+length); err != nil {
		return modelError{err}
	}
	return nil
}

// copyRange is WriteRange for text.
func (file *File) copyRange(ctx context.Context, w io.Writer, offset, length int64) error {
	buffer := make([]byte, min(length, CopiedTail))
	for end := offset + length; offset < end; {
		data, err := file.Read(ctx, buffer[:min(end-offset, int64(len(buffer)))], offset)
		if err != nil {
			return err
		}
		if data.Len() == 0 {
			return io.ErrUnexpectedEOF
		}
		offset += int64(data.Len())
		_, err = (*net.Buffers)(&data.Runs).WriteTo(w)
		data.Release()
		if err != nil {
			return err
		}
	}
	return nil
}

// A transfer writes one range of an array.
type transfer struct {
	ctx     context.Context
	file    *File
	content *arrayContent
	stream  *stream.Stream
	w       Client
	sent    []source.File // the files from which ranges were sent without a copy
}

func (t *transfer) run(offset, end int64) error {
	for offset < end-CopiedTail {
		n, err := t.writeNext(offset, end-CopiedTail)
		if err != nil {
			return err
		}
		offset += n
	}
	if len(t.sent) == 0 {
		return t.copy(offset, end-offset) // copying checks the source after each read
	}
	if err := t.copy(offset, end-1-offset); err != nil {
		return err
	}
	if err := t.w.Drain(t.ctx); err != nil {
		return err
	}
	for _, file := range t.sent {
		if err := file.Check(); err != nil {
			return fmt.Errorf("%s: %w", file.Path(), err)
		}
	}
	return t.copy(end-1, 1)
}

// writeNext writes some bytes from offset, and none from end on. It returns how many.
func (t *transfer) writeNext(offset, end int64) (int64, error) {
	if err := context.Cause(t.ctx); err != nil {
		return 0, err
	}
	reader := t.content.reader
	length := min(reader.PieceEnd(offset), end) - offset
	if length < minSendFile { // small tensors go out many at a time
		length = min(stream.ChunkSize, end-offset)
		return length, t.copy(offset, length)
	}
	stored, err := reader.StoredRange(t.ctx, offset, min(length, maxSendFile))
	if err != nil {
		return 0, err
	}
	if stored == nil || !canSend(stored) || !t.w.CanDrain() {
		return length, t.copy(offset, length)
	}
	if file := stored.File.(source.File); !slices.Contains(t.sent, file) {
		t.sent = append(t.sent, file)
	}
	t.count(offset, stored.Length)
	err = source.Use(stored.File, func(file *os.File) error {
		_, err := t.w.ReadFrom(io.NewSectionReader(file, stored.Offset, stored.Length))
		return err
	})
	if errors.Is(err, io.ErrUnexpectedEOF) { // the source was cut, and its own check says so more clearly
		err = cmp.Or(stored.File.(source.File).Check(), err)
	}
	return stored.Length, array.NameFile(stored, err)
}

// canSend reports whether the kernel may take a stored range from the source's own pages. --no-mmap forbids that.
func canSend(stored *tensor.Part) bool {
	return source.IsLocal(stored.File) && stored.File.(source.File).MappedRange(stored.Offset, stored.Length) != nil
}

func (t *transfer) copy(offset, length int64) error {
	t.count(offset, length)
	return t.stream.WriteRange(t.ctx, t.w, offset, length)
}

func (t *transfer) count(offset, length int64) {
	t.file.fs.activity.bytesServed.Add(length)
	if t.content.onRead != nil {
		t.content.onRead(offset, length)
	}
}
