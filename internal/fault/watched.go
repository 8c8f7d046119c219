package fault

import (
	"cmp"
	"io"

	"tensorfs/formats/tensor"
)

// WatchedFile remembers the first failed read. A library that decodes the file may report that as malformed
// data, and the caller can then give the true cause.
type WatchedFile struct {
	tensor.File
	Failure error
}

// ReadAt implements [io.ReaderAt].
func (f *WatchedFile) ReadAt(p []byte, offset int64) (int, error) {
	n, err := f.File.ReadAt(p, offset)
	if err != io.EOF { //nolint:errorlint // a broken connection wraps io.EOF, and is a failure
		f.Failure = cmp.Or(f.Failure, err)
	}
	return n, err
}
