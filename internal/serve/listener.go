package serve

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"tensorfs/internal/fault"
	"tensorfs/internal/source"
	"tensorfs/internal/sys"
	"tensorfs/internal/vfs"
)

const (
	// DefaultAddress is a free port on loopback.
	DefaultAddress = "127.0.0.1:0"

	maxConnections = 512
	// writeTimeout is how long a client may leave a reply unread.
	writeTimeout = 2 * time.Minute

	// A Unix socket's send buffer is large during sendfile, where it holds only references to pages, and saves
	// most wake-ups. Afterwards it is small, as [vfs.File.WriteRange] needs. Linux doubles both sizes.
	sendFileBuffer = 2 << 20
	copyBuffer     = vfs.CopiedTail * 3 / 8
)

// Listen listens on "HOST:PORT" or "unix:PATH".
func Listen(address string) (net.Listener, error) {
	if path, isUnix := strings.CutPrefix(address, "unix:"); isUnix && path != "" {
		return listenUnix(path)
	}
	if _, port, err := net.SplitHostPort(address); err != nil || port == "" {
		return nil, fault.Misuse("--listen needs HOST:PORT or unix:PATH, and got %q", address)
	}
	return net.Listen("tcp", address)
}

// listenUnix replaces the socket of a server that was killed, and no other file.
func listenUnix(path string) (net.Listener, error) {
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		probe, err := net.Dial("unix", path)
		if err == nil {
			probe.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(path) // if it stays, listening says so
		}
	}
	return net.Listen("unix", path)
}

// URL returns the address of a server's root, as a client on the same machine can use it.
func URL(listener net.Listener, name string) string {
	host := "localhost" // a Unix socket has no host, but a URL needs one
	if address, isTCP := listener.Addr().(*net.TCPAddr); isTCP {
		reachable := *address
		if reachable.IP.IsUnspecified() {
			reachable.IP = net.IPv4(127, 0, 0, 1)
		}
		host = reachable.String()
	}
	return fmt.Sprintf("http://%s/%s/", host, name)
}

// A limitedListener leaves further clients waiting in the kernel's queue while too many are connected.
type limitedListener struct {
	net.Listener
	slots     chan struct{}
	closed    chan struct{}
	closeOnce sync.Once
}

func limit(listener net.Listener) net.Listener {
	slots := make(chan struct{}, min(maxConnections, source.Descriptors()/2))
	return &limitedListener{Listener: listener, slots: slots, closed: make(chan struct{})}
}

func (l *limitedListener) Accept() (net.Conn, error) {
	select {
	case l.slots <- struct{}{}:
	case <-l.closed:
		return nil, net.ErrClosed
	}
	release := sync.OnceFunc(func() { <-l.slots })
	accepted, err := l.Listener.Accept()
	if err != nil {
		release()
		return nil, err
	}
	return &connection{Socket: accepted.(sys.Socket), release: release}, nil
}

func (l *limitedListener) Close() error {
	l.closeOnce.Do(func() { close(l.closed) })
	return l.Listener.Close()
}

// A connection times out each write on its own, since a whole reply may take any time.
type connection struct {
	sys.Socket
	release func()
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

func (c *connection) Close() error {
	defer c.release()
	return c.Socket.Close()
}
