//go:build !linux || portable

package sys

import (
	"io"
	"os"
)

// SendFile writes a range of a file to a socket, by copying.
func SendFile(socket Socket, file *os.File, offset, length int64) (sent int64, err error) {
	return io.Copy(struct{ io.Writer }{socket}, io.NewSectionReader(file, offset, length))
}
