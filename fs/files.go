package fs

import (
	"bytes"
	"context"
	"io"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/internal/vfs/tree"
)

func (f *fileSystem) Open(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	if in.Flags&unix.O_ACCMODE != unix.O_RDONLY || in.Flags&unix.O_TRUNC != 0 {
		return fuse.EROFS // root may have remounted the tree read-write
	}
	s, node := f.trees.use(in.NodeId)
	if s == nil {
		return stale
	}
	h := &handle{served: s, node: node}
	out.OpenFlags = fuse.FOPEN_KEEP_CACHE
	switch s.tree.Kind(node) {
	case tree.Data:
		ctx := f.newRequest(cancel, in.Pid)
		defer ctx.answer()
		h.watch = s.tree.Watch(node, s.follower.Opened)
		var err error
		if h.data, err = s.model.Store().Open(ctx, s.tree.Array(node)); err != nil {
			defer f.trees.leave(s)
			return f.fail(ctx, s.prefix+s.tree.Path(node), err)
		}
		if out.BackingID = f.passthrough.open(h); out.BackingID != 0 {
			out.OpenFlags = fuse.FOPEN_PASSTHROUGH
			f.journal.passedThrough.Add(1)
		} else if f.policy.direct(h, in.Pid) {
			out.OpenFlags |= fuse.FOPEN_DIRECT_IO
			h.ahead = newAhead(h.data, f.buffers)
		}
	case tree.Status:
		report := f.report(s)
		h.text = io.NewSectionReader(bytes.NewReader(report), 0, int64(len(report)))
		out.OpenFlags = fuse.FOPEN_DIRECT_IO // each open has its own text and length
	default:
		h.text = s.tree.Text(node)
	}
	out.OpenFlags |= fuse.FOPEN_NOFLUSH
	out.Fh = f.handles.add(h)
	return fuse.OK
}

func (f *fileSystem) fail(ctx context.Context, path string, err error) fuse.Status {
	if ctx.Err() != nil {
		return fuse.EINTR
	}
	return f.journal.fail(path, err)
}

func (f *fileSystem) Read(cancel <-chan struct{}, in *fuse.ReadIn, buffer []byte) (fuse.ReadResult, fuse.Status) {
	h := f.handles.get(in.Fh)
	offset := min(int64(in.Offset), h.size())
	buffer = buffer[:min(int64(in.Size), h.size()-offset)]
	if h.data == nil {
		n, _ := h.text.ReadAt(buffer, offset) // text is in memory, and fails only at its end
		return fuse.ReadResultData(buffer[:n]), fuse.OK
	}
	ctx := f.newRequest(cancel, in.Pid)
	defer ctx.answer()
	reply, err := h.read(ctx, buffer, offset)
	if err != nil {
		return nil, f.fail(ctx, h.prefix+h.tree.Path(h.node), err)
	}
	f.journal.bytesServed.Add(int64(len(buffer)))
	if h.ahead != nil {
		f.policy.observe(h, in)
	}
	if h.watch != nil {
		h.watch(offset, int64(len(buffer)))
	}
	return reply, fuse.OK
}

// Release comes only after the kernel has copied every reply, so a mapping may go.
func (f *fileSystem) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	h := f.handles.take(in.Fh)
	f.passthrough.release(h)
	f.close(h)
}

func (f *fileSystem) close(h *handle) {
	if h.ahead != nil {
		h.ahead.close()
	}
	if h.data != nil {
		h.data.Close()
	}
	f.trees.leave(h.served)
}

// Flush answers ENOSYS so that kernels which do not know FOPEN_NOFLUSH stop asking.
func (f *fileSystem) Flush(<-chan struct{}, *fuse.FlushIn) fuse.Status { return fuse.ENOSYS }
