package fs

import (
	"bytes"
	"errors"
	"io"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/internal/content"
	"tensorfs/internal/tree"
)

func (f *fileSystem) Open(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	if in.Flags&unix.O_ACCMODE != unix.O_RDONLY {
		return fuse.EROFS // root may have remounted the tree read-write
	}
	node := tree.Node(in.NodeId)
	h := &handle{node: node, ahead: ahead{buffers: f.buffers}}
	out.OpenFlags = fuse.FOPEN_KEEP_CACHE
	switch f.tree.Kind(node) {
	case tree.Data:
		reader, err := f.openData(cancel, in.Pid, node)
		if errors.Is(err, unix.EINTR) {
			return fuse.EINTR
		} else if err != nil {
			return f.journal.fail(f.tree.Path(node), err)
		}
		h.Reader, h.counted = reader, true
		if out.BackingID = f.passthrough.open(h); out.BackingID != 0 {
			out.OpenFlags = fuse.FOPEN_PASSTHROUGH
			f.journal.passedThrough.Add(1)
		} else if h.direct = f.policy.direct(node, reader.Size(), in.Pid); h.direct {
			out.OpenFlags |= fuse.FOPEN_DIRECT_IO
		}
	case tree.Status:
		report := f.report()
		h.Reader = text{io.NewSectionReader(bytes.NewReader(report), 0, int64(len(report)))}
		out.OpenFlags = fuse.FOPEN_DIRECT_IO // each open has its own text and length
	default:
		h.Reader = text{f.tree.Text(node)}
	}
	out.OpenFlags |= fuse.FOPEN_NOFLUSH
	out.Fh = f.handles.add(h)
	return fuse.OK
}

func (f *fileSystem) openData(cancel <-chan struct{}, thread uint32, node tree.Node) (content.Reader, error) {
	open := func() (content.Reader, error) { return f.tree.Open(node, f.model.Content(), f.follower.Opened) }
	if part := f.tree.Part(node); part != nil && len(part.Steps) == 0 && part.Digest == nil {
		return open()
	}
	return patiently(cancel, thread, open, func(reader content.Reader) { reader.Close() })
}

type text struct{ *io.SectionReader }

func (text) Close() error { return nil }

func (f *fileSystem) Read(cancel <-chan struct{}, in *fuse.ReadIn, buffer []byte) (fuse.ReadResult, fuse.Status) {
	h := f.handles.get(in.Fh)
	offset := min(int64(in.Offset), h.Size())
	buffer = buffer[:min(int64(in.Size), h.Size()-offset)]
	if h.direct && len(buffer) >= directSize {
		f.spare.sawLargeRead(in.Pid)
	}
	var reply fuse.ReadResult
	var err error
	if h.counted && (f.model.IsRemote() || f.tree.DecodesOnRead(h.node)) {
		reply, err = h.readPatiently(cancel, in.Pid, len(buffer), offset)
	} else {
		reply, err = h.read(buffer, offset)
	}
	if errors.Is(err, unix.EINTR) {
		return nil, fuse.EINTR
	} else if err != nil {
		if part := f.tree.Part(h.node); part != nil {
			err = content.Blame(part, err)
		}
		return nil, f.journal.fail(f.tree.Path(h.node), err)
	}
	if h.counted {
		f.journal.bytesServed.Add(int64(len(buffer)))
	}
	if h.direct {
		f.policy.observe(h, in)
	}
	if slicer, mapped := h.Reader.(content.Slicer); mapped && len(buffer) > 0 {
		next := offset + int64(len(buffer))
		end := content.PieceEnd(h.Reader, next-1)
		h.puller.after(slicer, offset, int64(len(buffer)), end)
		// A reader in smaller steps gets the same help once for each MiB.
		if h.puller.run.Load() >= largeRequest && next < end && (len(buffer) >= largeRequest || offset/requestSize != next/requestSize) {
			f.warmer.warm(slicer, next, end)
		}
	}
	return reply, fuse.OK
}

// Release comes only after the kernel has copied every reply, so a mapping may go.
func (f *fileSystem) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	f.passthrough.release(f.handles.get(in.Fh))
	f.handles.close(in.Fh)
}

// Flush answers ENOSYS so that kernels which do not know FOPEN_NOFLUSH stop asking.
func (f *fileSystem) Flush(<-chan struct{}, *fuse.FlushIn) fuse.Status { return fuse.ENOSYS }
