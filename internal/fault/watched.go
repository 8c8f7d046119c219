package fault

import (
	"cmp"
	"io"

	"tensorfs/formats/tensor"
)

// WatchedFile remembers a failed read, which a decoder would take for a fault of the file.
type WatchedFile struct {
	tensor.File
	Failure error
}

// ReadAt implements [io.ReaderAt].
func (f *WatchedFile) ReadAt(p []byte, offset int64) (int, error) {
	n, err := f.File.ReadAt(p, offset)
	if err != io.EOF { //nolint:errorlint // a broken connection wraps it
		f.Failure = cmp.Or(f.Failure, err)
	}
	return n, err
}
