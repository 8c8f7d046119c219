package sys

import (
	"net"
	"syscall"
)

// A Socket is a TCP or Unix connection.
type Socket interface {
	net.Conn
	syscall.Conn
}
