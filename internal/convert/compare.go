package convert

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"

	"tensorfs/internal/fault"
)

func exists(out output) bool {
	_, err := os.Lstat(out.path)
	return err == nil
}

func errForeign(path string) error {
	return fault.Misuse("%s is not from this conversion, and --part replaces nothing, even with --force; "+
		"give all parts the same model and flags, and start them in an empty folder", path)
}

// checkSizes fails if anything lies at an output's path that cannot be that output. It reads no file.
func checkSizes(outputs []output) error {
	for _, out := range outputs {
		if !mayMatch(out) {
			return errForeign(out.path)
		}
	}
	return nil
}

func mayMatch(out output) bool {
	info, err := os.Lstat(out.path)
	switch {
	case err != nil || out.isFolder:
		return true
	case out.link != "":
		target, _ := os.Readlink(out.path)
		return target == out.link
	}
	return out.content != nil && info.Size() == out.size
}

// compareFiles checks that files, whose sizes are right, hold just what would be written to them.
func (j *job) compareFiles(outputs []output) error {
	defer j.startPrefetch(tensorsOf(outputs))()
	for _, out := range outputs {
		if out.content == nil {
			continue
		}
		if err := compareFile(out); err != nil {
			return err
		}
	}
	return nil
}

func compareFile(out output) error {
	file, err := os.Open(out.path)
	if err != nil {
		return err
	}
	defer file.Close()
	err = out.content(&comparer{file: file})
	if errors.Is(err, errDiffers) {
		return errForeign(out.path)
	}
	return err
}

var errDiffers = errors.New("the bytes differ")

// A comparer is a writer that fails unless it is given the bytes that come next in its file.
type comparer struct {
	file   io.Reader
	buffer []byte
}

func (c *comparer) Write(p []byte) (int, error) {
	c.buffer = slices.Grow(c.buffer[:0], len(p))[:len(p)]
	n, err := io.ReadFull(c.file, c.buffer)
	if err == nil && !bytes.Equal(p, c.buffer) {
		return 0, errDiffers
	}
	return n, err
}
