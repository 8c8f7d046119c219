//go:build !portable

package sys

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"testing"
)

func TestUnreadFollowsThePeer(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	client, dialErr := net.Dial("tcp", listener.Addr().String())
	accepted, acceptErr := listener.Accept()
	if err := errors.Join(dialErr, acceptErr); err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	defer accepted.Close()
	server := accepted.(*net.TCPConn)

	_, writeErr := server.Write(make([]byte, 1000))
	_, readErr := io.ReadFull(client, make([]byte, 300))
	if err := errors.Join(writeErr, readErr, AwaitRead(t.Context(), server, 700)); err != nil {
		t.Fatal(err)
	}
	if unread, err := Unread(server); unread != 700 || err != nil {
		t.Errorf("got %d and %v", unread, err)
	}
	listening := listener.Addr().(*net.TCPAddr).AddrPort()
	if _, err := receiveQueue(listening, netip.MustParseAddrPort("127.0.0.1:1")); err == nil {
		t.Error("a listener passes for the peer")
	}
}
