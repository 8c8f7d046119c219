package vfs

import (
	"bytes"
	"context"
	"io"
	"os"
	"syscall"

	"tensorfs/internal/array"
	"tensorfs/internal/array/stream"
	"tensorfs/internal/vfs/tree"
)

// A File is an open file. It is safe for concurrent use until Close.
type File struct {
	fs      *FS
	node    node
	content content
}

// content is the bytes of an open file.
type content interface {
	// read returns len(buffer) bytes, or as many as the file has from offset.
	read(ctx context.Context, buffer []byte, offset int64) (Data, error)
	// isCounted reports whether status.json counts the file and its bytes, as it does all but sidecars and the like.
	isCounted() bool
	Close() error
}

// Open opens a file for reading. It fails if the headers or a digest show that the file cannot be read.
func (f *FS) Open(ctx context.Context, ref Ref) (*File, error) {
	n, err := f.resolve(ctx, ref)
	if err != nil {
		return nil, err
	}
	content, err := f.openContent(ctx, ref, n)
	if err != nil {
		n.release()
		return nil, err
	}
	return f.newFile(n, content), nil
}

// Check fails if the headers show that a file cannot be read. Unlike [FS.Open], it decodes and checks no data.
func (f *FS) Check(ctx context.Context, ref Ref) error {
	n, err := f.resolve(ctx, ref)
	if err != nil {
		return err
	}
	defer n.release()
	if s := n.snapshot; s != nil && s.tree.Kind(n.inTree) == tree.Data {
		if err := s.tree.Array(n.inTree).Err; err != nil {
			return modelError{err}
		}
	}
	return nil
}

func (f *FS) newFile(n node, content content) *File {
	if content.isCounted() {
		f.activity.openFiles.Add(1)
	}
	return &File{fs: f, node: n, content: content}
}

func (f *FS) openContent(ctx context.Context, ref Ref, n node) (content, error) {
	s := n.snapshot
	if s == nil {
		if n.mutable.Mode.IsDir() {
			return nil, syscall.EISDIR
		}
		return f.namespace.open(ctx, ref.Path)
	}
	switch s.tree.Kind(n.inTree) {
	case tree.Folder:
		return nil, syscall.EISDIR
	case tree.Data:
		return openArray(ctx, s, n.inTree)
	case tree.Status:
		text := f.renderStatus(s)
		return textContent{io.NewSectionReader(bytes.NewReader(text), 0, int64(len(text)))}, nil
	default:
		return textContent{s.tree.Text(n.inTree)}, nil
	}
}

// Data is the bytes of one read.
type Data struct {
	// Runs are the bytes, in order. They may lie in a mapping of the source, which only the
	// kernel may read: Go code that touches one gets SIGBUS once the source is cut short.
	Runs     [][]byte
	streamed stream.Result
}

// Len returns the number of bytes.
func (d Data) Len() (length int) {
	for _, run := range d.Runs {
		length += len(run)
	}
	return length
}

// Release ends the use of the bytes. Call it once.
func (d Data) Release() { d.streamed.Release() }

// Read returns len(buffer) bytes from offset, and fewer only at the end of the file.
// They are in buffer, unless they can be had without a copy.
func (file *File) Read(ctx context.Context, buffer []byte, offset int64) (Data, error) {
	data, err := file.content.read(ctx, buffer, offset)
	if err == nil && file.content.isCounted() {
		file.fs.activity.bytesServed.Add(int64(data.Len()))
	}
	return data, err
}

// Size returns the length of a file of a snapshot.
func (file *File) Size() int64 {
	if text, isText := file.content.(textContent); isText {
		return text.text.Size()
	}
	return file.ArraySize()
}

// ArraySize returns the size of a file whose bytes are an array of a snapshot, and 0 for any other file.
func (file *File) ArraySize() int64 {
	if a, isArray := file.content.(*arrayContent); isArray {
		return a.reader.Size
	}
	return 0
}

// IsVolatile reports whether the next open of the same node may give other bytes, as that of status.json does.
func (file *File) IsVolatile() bool {
	s := file.node.snapshot
	return s != nil && s.tree.Kind(file.node.inTree) == tree.Status
}

// StartReadahead has other cores compute ahead of reads that come in order. Call it before the first read.
// It is for a front end that has no readahead of its own.
func (file *File) StartReadahead() {
	if a, isArray := file.content.(*arrayContent); isArray {
		a.stream = stream.New(a.reader)
	}
}

// CacheFile returns a file on disk that holds exactly this file's bytes, or nil. It is valid until Close.
func (file *File) CacheFile() *os.File {
	if a, isArray := file.content.(*arrayContent); isArray {
		return a.reader.File()
	}
	return nil
}

// CountPassthrough records for status.json that the kernel reads the [File.CacheFile] itself.
func (file *File) CountPassthrough() { file.fs.activity.passthroughOpens.Add(1) }

// Close closes the file. Data from a mapping is valid only until then.
func (file *File) Close() error {
	if file.content.isCounted() {
		defer file.fs.activity.openFiles.Add(-1) // last, so that a count of 0 means that all is released
	}
	defer file.node.release()
	return file.content.Close()
}

// clip shortens a read to the part that lies within a file of that size.
func clip(buffer []byte, offset, size int64) (_ []byte, clippedOffset int64) {
	offset = min(offset, size)
	return buffer[:min(int64(len(buffer)), size-offset)], offset
}

// textContent is a sidecar, the index, the metadata or the status.
type textContent struct{ text *io.SectionReader }

func (t textContent) read(_ context.Context, buffer []byte, offset int64) (Data, error) {
	buffer, offset = clip(buffer, offset, t.text.Size())
	n, _ := t.text.ReadAt(buffer, offset) // text is rendered in memory, and fails only at its end
	return Data{Runs: [][]byte{buffer[:n]}}, nil
}

func (textContent) isCounted() bool { return false }
func (textContent) Close() error    { return nil }

// arrayContent is a tensor, or a file of a view.
type arrayContent struct {
	reader *array.Reader
	stream *stream.Stream             // nil without readahead
	onRead func(offset, length int64) // if set, it tells the prefetcher which tensors are read
}

func openArray(ctx context.Context, s *snapshot, n tree.Node) (content, error) {
	onRead := s.tree.Watch(n, s.follower.Opened)
	reader, err := s.model.Store().Open(ctx, s.tree.Array(n))
	if err != nil {
		return nil, modelError{err}
	}
	return &arrayContent{reader: reader, onRead: onRead}, nil
}

func (a *arrayContent) read(ctx context.Context, buffer []byte, offset int64) (Data, error) {
	buffer, offset = clip(buffer, offset, a.reader.Size)
	data, err := a.fetch(ctx, buffer, offset)
	if err != nil {
		return Data{}, modelError{err}
	}
	if a.onRead != nil {
		a.onRead(offset, int64(len(buffer)))
	}
	return data, nil
}

// fetch prefers the source's mapping, from which the kernel can copy straight to the reader.
func (a *arrayContent) fetch(ctx context.Context, buffer []byte, offset int64) (Data, error) {
	length := int64(len(buffer))
	if run, err := a.reader.MappedRange(ctx, offset, length); run != nil || err != nil {
		return Data{Runs: [][]byte{run}}, err
	}
	if runs, err := a.reader.MappedRanges(ctx, offset, length); runs != nil || err != nil {
		return Data{Runs: runs}, err
	}
	if a.stream == nil {
		return Data{Runs: [][]byte{buffer}}, a.reader.Read(ctx, buffer, offset)
	}
	result, err := a.stream.Read(ctx, buffer, offset)
	return Data{Runs: [][]byte{result.Data}, streamed: result}, err
}

func (*arrayContent) isCounted() bool { return true }

func (a *arrayContent) Close() error {
	if a.stream != nil {
		a.stream.Close()
	}
	return a.reader.Close()
}
