//go:build linux && !portable

package fs

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/internal/vfs"
	"tensorfs/internal/vfs/overlay/writable"
)

// An openFile is what a file handle of the kernel stands for.
type openFile struct {
	*vfs.File
	id         uint64           // of its node
	handle     *writable.Handle // set for a file of a writable mount that programs may change
	writer     lastWriter       // kept while handle is rewriting the file
	isDirect   bool
	smallReads atomic.Int32 // consecutive ones
}

func (f *fileSystem) Open(interrupt <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	if in.Flags&unix.O_ACCMODE != unix.O_RDONLY || in.Flags&unix.O_TRUNC != 0 {
		return fuse.EROFS // root may have remounted the tree read-write
	}
	return f.onNode(interrupt, &in.InHeader, "", func(ctx context.Context, ref vfs.Ref) error {
		opened, err := f.core.Open(ctx, ref)
		if err != nil {
			return err
		}
		file := &openFile{File: opened, id: in.NodeId}
		f.chooseCaching(file, in.Pid, out)
		out.OpenFlags |= fuse.FOPEN_NOFLUSH
		out.Fh = f.files.add(file)
		return nil
	})
}

// chooseCaching picks one of the three ways to read, which holds until the file is closed.
func (f *fileSystem) chooseCaching(file *openFile, thread uint32, out *fuse.OpenOut) {
	out.BackingID = f.passthrough.open(file)
	switch {
	case out.BackingID != 0:
		out.OpenFlags = fuse.FOPEN_PASSTHROUGH
		file.CountPassthrough()
	case file.IsVolatile():
		out.OpenFlags = fuse.FOPEN_DIRECT_IO // each open has its own text and length
	case f.policy.prefersDirect(file, thread):
		out.OpenFlags = fuse.FOPEN_KEEP_CACHE | fuse.FOPEN_DIRECT_IO
		file.isDirect = true
		file.StartReadahead()
	default:
		out.OpenFlags = fuse.FOPEN_KEEP_CACHE
	}
}

// onFile answers a request about an open file.
func (f *fileSystem) onFile(
	interrupt <-chan struct{}, in *fuse.InHeader, file *openFile, work func(context.Context) error,
) fuse.Status {
	ctx := f.newRequest(interrupt, in.Pid)
	defer ctx.finish()
	return f.statusOf(ctx, work(ctx), func() string {
		ref, _ := f.refOf(file.id) // a removed file has no path
		return f.core.PathOf(ref)
	})
}

// Read never comes up short before the end of the file, since the kernel would fill the rest with zeros.
func (f *fileSystem) Read(interrupt <-chan struct{}, in *fuse.ReadIn, buffer []byte) (fuse.ReadResult, fuse.Status) {
	file := f.files.get(in.Fh)
	var data vfs.Data
	status := f.onFile(interrupt, &in.InHeader, file, func(ctx context.Context) (err error) {
		data, err = file.Read(ctx, buffer[:in.Size], int64(in.Offset))
		return err
	})
	if !status.Ok() {
		return nil, status
	}
	if file.isDirect {
		f.policy.observe(file, in)
	}
	return reply{data}, fuse.OK
}

// A reply is the answer to a read. Because it has Slices, go-fuse
// hands its bytes to the kernel without a copy, and calls Done only afterwards.
type reply struct{ vfs.Data }

func (r reply) Slices() ([][]byte, fuse.Status)    { return r.Runs, fuse.OK }
func (r reply) Bytes([]byte) ([]byte, fuse.Status) { return slices.Concat(r.Runs...), fuse.OK }
func (r reply) Size() int                          { return r.Len() }
func (r reply) Done()                              { r.Release() }

// Release comes only after the kernel has copied every reply, so a mapping may go.
func (f *fileSystem) Release(interrupt <-chan struct{}, in *fuse.ReleaseIn) {
	file := f.files.take(in.Fh)
	f.passthrough.release(file)
	f.onFile(interrupt, &in.InHeader, file, func(context.Context) error { return file.Close() })
}

// Flush answers ENOSYS so that kernels which do not know FOPEN_NOFLUSH stop asking.
func (f *fileSystem) Flush(<-chan struct{}, *fuse.FlushIn) fuse.Status { return fuse.ENOSYS }
