package serve

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"strings"
	"syscall"
	"time"

	"tensorfs/internal/fault"
	"tensorfs/internal/vfs"
)

// smallReply is the size up to which a reply need not wait for a turn among the transfers.
const smallReply = 64 << 10

// etag differs between any two contents. Its "-1" is how S3 says that an ETag is no MD5, which clients would check.
func (h *handler) etag(info vfs.Info) string {
	return fmt.Sprintf(`"%s%016x-1"`, h.instance, info.ID)
}

func (h *handler) serveFile(w http.ResponseWriter, r *http.Request, path string, info vfs.Info) error {
	// Opening by ID gives the very file that info describes, even if another has taken its path.
	ref := vfs.Ref{ID: info.ID, Path: path}
	var file *vfs.File
	var err error
	size := info.Size
	if r.Method == http.MethodGet {
		file, err = h.fs.Open(r.Context(), ref)
		if err != nil {
			return err
		}
		defer file.Close()
		size = file.Size() // that of status.json differs from moment to moment
	} else if err := h.fs.Check(r.Context(), ref); err != nil {
		return err
	}

	reply := &plannedReply{header: http.Header{"Content-Type": {contentType(path)}}}
	if info.InfoTTL == 0 {
		reply.header.Set("Cache-Control", "no-store")
		info.ModTime = time.Time{}
	} else {
		reply.header.Set("Etag", h.etag(info))
	}
	// Like S3, answer several ranges with the whole file, and take an ETag that has lost its quotes.
	if size == 0 || strings.Contains(r.Header.Get("Range"), ",") {
		r.Header.Del("Range")
	}
	for _, condition := range []string{"If-Match", "If-None-Match"} {
		if quoted := `"` + r.Header.Get(condition) + `"`; quoted == reply.header.Get("Etag") {
			r.Header.Set(condition, quoted)
		}
	}
	if err := reply.plan(r, info.ModTime, size); err != nil {
		w.Header()["Content-Range"] = reply.header["Content-Range"]
		return err
	}
	connection := r.Context().Value(connectionKey{}).(*connection)
	return h.send(r.Context(), &body{w: w, connection: connection, reply: reply}, file)
}

func contentType(path string) string {
	if strings.HasSuffix(path, ".json") {
		return "application/json"
	}
	return "application/octet-stream"
}

func (h *handler) send(ctx context.Context, body *body, file *vfs.File) error {
	if body.reply.length == 0 {
		body.begin()
		return nil
	}
	if body.reply.length > smallReply {
		select {
		case h.transfers <- struct{}{}:
			defer func() { <-h.transfers }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	err := fault.Catch("a reply", func() error {
		return file.WriteRange(ctx, body, body.reply.offset, body.reply.length)
	})
	if err != nil && body.hasBegun {
		return cutShort{error: err, isClientGone: body.isClientGone}
	}
	return err
}

// A plannedReply records the headers and the range that [http.ServeContent] chooses for a request.
// Nothing is sent yet, so that a read which fails at once can still get an error status.
type plannedReply struct {
	header         http.Header
	status         int
	offset, length int64
}

func (p *plannedReply) plan(r *http.Request, modTime time.Time, size int64) error {
	content := io.NewSectionReader(nil, 0, size) // ServeContent only seeks in it
	http.ServeContent(p, r, "", modTime, content)
	p.offset, _ = content.Seek(0, io.SeekCurrent)
	if p.status == http.StatusPartialContent && p.offset == size { // ServeContent accepts "the last 0 bytes"
		p.header.Set("Content-Range", fmt.Sprintf("bytes */%d", size))
		return errInvalidRange
	}
	switch p.status {
	case http.StatusRequestedRangeNotSatisfiable:
		return errInvalidRange
	case http.StatusPreconditionFailed:
		return errPrecondition
	}
	return nil
}

func (p *plannedReply) Header() http.Header    { return p.header }
func (p *plannedReply) WriteHeader(status int) { p.status = status }

// Write gets only the text of an error, which is replaced.
func (p *plannedReply) Write(text []byte) (int, error) { return len(text), nil }

// ReadFrom gets the content from [io.CopyN], and notes how much of it is wanted.
func (p *plannedReply) ReadFrom(content io.Reader) (int64, error) {
	p.length = content.(*io.LimitedReader).N
	return p.length, nil
}

// A body is the [vfs.Client] of one reply. It sends the planned headers with its first byte.
type body struct {
	w            http.ResponseWriter
	connection   *connection
	reply        *plannedReply
	hasBegun     bool
	isClientGone bool
}

func (b *body) begin() {
	if !b.hasBegun {
		b.hasBegun = true
		maps.Copy(b.w.Header(), b.reply.header)
		b.w.WriteHeader(b.reply.status)
	}
}

func (b *body) Write(data []byte) (int, error) {
	b.begin()
	n, err := b.w.Write(data)
	b.isClientGone = err != nil
	return n, err
}

// ReadFrom passes a stored range on to [connection.ReadFrom].
func (b *body) ReadFrom(stored io.Reader) (int64, error) {
	b.begin()
	n, err := io.Copy(b.w, stored)
	b.isClientGone = errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) ||
		errors.Is(err, os.ErrDeadlineExceeded)
	return n, err
}

func (b *body) CanDrain() bool { return b.connection.canDrain() }

func (b *body) Drain(ctx context.Context) error {
	err := b.connection.drain(ctx)
	b.isClientGone = err != nil
	return err
}
