//go:build !portable

package sys

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

var errPeerNotFound = errors.New("the other end of the connection is not on this machine")

// Unread returns how many of the bytes written to a connection its peer has not read yet. It may count some twice.
// It fails unless the peer is in this network namespace.
func Unread(connection *net.TCPConn) (int, error) {
	raw, err := connection.SyscallConn()
	if err != nil {
		return 0, err
	}
	// Bytes move from the first queue to the second, so in this order none is missed.
	var unacknowledged int
	controlErr := raw.Control(func(fd uintptr) { unacknowledged, err = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) })
	if err := cmp.Or(controlErr, err); err != nil {
		return 0, err
	}
	ours := connection.LocalAddr().(*net.TCPAddr).AddrPort()
	peers := connection.RemoteAddr().(*net.TCPAddr).AddrPort()
	received, err := receiveQueue(peers, ours)
	return unacknowledged + received, err
}

// AwaitRead waits until [Unread] is at most maxUnread. Linux has no event for that, so it polls.
func AwaitRead(ctx context.Context, connection *net.TCPConn, maxUnread int) error {
	const firstPause, maxPause = 20 * time.Microsecond, 20 * time.Millisecond
	for pause := firstPause; ctx.Err() == nil; pause = min(pause+pause/4, maxPause) {
		if unread, err := Unread(connection); err != nil || unread <= maxUnread {
			return err
		}
		// time.Sleep would take a millisecond, in which a client reads megabytes.
		_ = unix.Nanosleep(new(unix.NsecToTimespec(pause.Nanoseconds())), nil) // a signal only shortens it
	}
	return context.Cause(ctx)
}

// socketID is inet_diag_sockid of sock_diag(7). Its ports and addresses are in network byte order.
type socketID struct {
	LocalPort, RemotePort       [2]byte
	LocalAddress, RemoteAddress [16]byte
	Interface                   uint32
	Cookie                      uint64
}

// diagRequest is a netlink header and inet_diag_req_v2.
type diagRequest struct {
	Header           unix.NlMsghdr
	Family, Protocol uint8
	_                [2]byte
	States           uint32
	ID               socketID
}

// diagReply is a netlink header and the start of inet_diag_msg.
type diagReply struct {
	Header       unix.NlMsghdr
	_            [4]byte
	ID           socketID
	_            uint32
	ReceiveQueue uint32
}

func newDiagRequest(local, remote netip.AddrPort) diagRequest {
	const anyCookie = 1<<64 - 1
	request := diagRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, ID: socketID{Cookie: anyCookie}}
	request.Header = unix.NlMsghdr{
		Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST,
	}
	if local.Addr().Unmap().Is4() {
		request.Family = unix.AF_INET
	}
	binary.BigEndian.PutUint16(request.ID.LocalPort[:], local.Port())
	binary.BigEndian.PutUint16(request.ID.RemotePort[:], remote.Port())
	copy(request.ID.LocalAddress[:], local.Addr().Unmap().AsSlice())
	copy(request.ID.RemoteAddress[:], remote.Addr().Unmap().AsSlice())
	return request
}

// receiveQueue returns how many bytes wait to be read in the TCP socket that has these two ends.
func receiveQueue(local, remote netip.AddrPort) (int, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return 0, err
	}
	kernel := os.NewFile(uintptr(fd), "sock_diag")
	defer kernel.Close()
	request := newDiagRequest(local, remote)
	if err := binary.Write(kernel, binary.NativeEndian, request); err != nil {
		return 0, err
	}
	// One read takes the one datagram of the reply.
	var reply diagReply
	message := make([]byte, binary.Size(reply))
	n, err := kernel.Read(message)
	if err != nil {
		return 0, err
	}
	_, err = binary.Decode(message[:n], binary.NativeEndian, &reply)
	// If no connection matches, Linux answers with any socket that listens on the port.
	if err != nil || reply.Header.Type != unix.SOCK_DIAG_BY_FAMILY || reply.ID.RemotePort != request.ID.RemotePort {
		return 0, errPeerNotFound
	}
	return int(reply.ReceiveQueue), nil
}
