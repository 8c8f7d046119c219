package serve

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"

	"tensorfs/internal/fault"
	"tensorfs/internal/source"
	"tensorfs/internal/sys"
)

const (
	// DefaultAddress is a free port on loopback.
	DefaultAddress = "127.0.0.1:0"

	maxConnections = 512
)

// Listen listens on "HOST:PORT" or "unix:PATH".
func Listen(address string) (net.Listener, error) {
	if path, isUnix := strings.CutPrefix(address, "unix:"); isUnix && path != "" {
		return listenUnix(path)
	}
	if _, port, err := net.SplitHostPort(address); err != nil || port == "" {
		return nil, fault.Misuse("--listen needs HOST:PORT or unix:PATH, and got %q", address)
	}
	var config net.ListenConfig
	config.SetMultipathTCP(false) // [sys.Unread] cannot see the queue of such a client
	return config.Listen(context.Background(), "tcp", address)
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
	return newConnection(accepted.(sys.Socket), release), nil
}

func (l *limitedListener) Close() error {
	l.closeOnce.Do(func() { close(l.closed) })
	return l.Listener.Close()
}
