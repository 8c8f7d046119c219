//go:build !portable

package sys

import (
	"errors"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// SendFile writes a range of a file to a socket, without copying it through this process.
// It leaves the file's own offset alone, and heeds the socket's write deadline.
func SendFile(socket Socket, file *os.File, offset, length int64) (sent int64, err error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, err
	}
	waitErr := raw.Write(func(fd uintptr) (isDone bool) {
		for sent < length && err == nil {
			var n int
			n, err = unix.Sendfile(int(fd), int(file.Fd()), new(offset+sent), int(length-sent))
			switch {
			case errors.Is(err, syscall.EAGAIN):
				err = nil
				return false // wait until the socket has room
			case errors.Is(err, syscall.EINTR):
				err = nil
			case err == nil && n == 0:
				err = io.ErrUnexpectedEOF
			case err == nil:
				sent += int64(n)
			}
		}
		return true
	})
	if sent == 0 && errors.Is(err, syscall.EINVAL) { // some file systems cannot splice
		return io.Copy(struct{ io.Writer }{socket}, io.NewSectionReader(file, offset, length))
	}
	return sent, errors.Join(err, waitErr)
}
