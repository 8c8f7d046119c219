package serve

import (
	"context"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"tensorfs/internal/sys"
	"tensorfs/internal/vfs"
)

const (
	// writeTimeout is how long a client may leave a reply unread.
	writeTimeout = 2 * time.Minute

	// maxUnread is the most that a drained connection holds. It leaves room for what net/http still buffers.
	maxUnread = vfs.CopiedTail * 3 / 4

	// A Unix socket's send buffer is large during sendfile, where it holds only references to pages, and saves
	// most wake-ups. Afterwards it is so small that writing the tail drains it. Linux doubles both sizes.
	sendFileBuffer = 2 << 20
	copyBuffer     = maxUnread / 2
)

// connectionKey finds the connection in a request's context.
type connectionKey struct{}

// A connection times out each write on its own, since a whole reply may take any time.
type connection struct {
	sys.Socket
	release  func()
	canDrain func() bool
}

func newConnection(socket sys.Socket, release func()) *connection {
	canDrain := sync.OnceValue(func() bool {
		tcp, isTCP := socket.(*net.TCPConn)
		if !isTCP {
			return true
		}
		_, err := sys.Unread(tcp)
		return err == nil
	})
	return &connection{Socket: socket, release: release, canDrain: canDrain}
}

func (c *connection) Write(data []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return 0, err
	}
	return c.Socket.Write(data)
}

// ReadFrom sends a section of a file by sendfile. The standard library does that only
// from the file's own offset, which all readers of a model share, and not on a Unix socket.
func (c *connection) ReadFrom(r io.Reader) (int64, error) {
	if section, isSection := r.(*io.SectionReader); isSection {
		outer, start, length := section.Outer()
		if file, isFile := outer.(*os.File); isFile {
			done, _ := section.Seek(0, io.SeekCurrent)
			return c.sendFile(file, start+done, length-done)
		}
	}
	return io.Copy(struct{ io.Writer }{c}, r)
}

func (c *connection) sendFile(file *os.File, offset, length int64) (int64, error) {
	if err := c.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return 0, err
	}
	socket, isUnix := c.Socket.(*net.UnixConn)
	if !isUnix { // TCP sizes its own buffers
		return sys.SendFile(c.Socket, file, offset, length)
	}
	_ = socket.SetWriteBuffer(sendFileBuffer) // a refusal costs only speed
	sent, err := sys.SendFile(socket, file, offset, length)
	if err != nil {
		return sent, err
	}
	return sent, socket.SetWriteBuffer(copyBuffer)
}

// drain waits until the client has left at most maxUnread bytes unread.
func (c *connection) drain(ctx context.Context) error {
	tcp, isTCP := c.Socket.(*net.TCPConn)
	if !isTCP { // its buffer holds no more than that
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	return sys.AwaitRead(ctx, tcp, maxUnread)
}

func (c *connection) Close() error {
	defer c.release()
	return c.Socket.Close()
}
