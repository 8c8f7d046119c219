package convert

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"tensorfs/internal/cli/term"
	"tensorfs/internal/write/atomicfile"
)

// An output is one change to the folder: a file to write or, without content, an old file to remove.
// The changes are made in their order.
type output struct {
	path    string
	content io.WriterTo
}

// checkPlaces advises --force only once it knows that nothing else is in the way.
func checkPlaces(outputs []output, sourcePaths []string, force bool) (needsForce error) {
	var sources []os.FileInfo
	for _, path := range sourcePaths {
		if info, err := os.Stat(path); err == nil {
			sources = append(sources, info)
		}
	}
	for _, out := range outputs {
		if _, err := os.Lstat(out.path); err != nil {
			continue
		}
		switch info, err := os.Stat(out.path); {
		case err == nil && slices.ContainsFunc(sources, func(source os.FileInfo) bool { return os.SameFile(source, info) }):
			return fmt.Errorf("%s is a file of the source; choose another name", out.path)
		case err == nil && !info.Mode().IsRegular():
			return fmt.Errorf("%s is not a regular file; choose another name", out.path)
		case force:
		case out.content != nil:
			needsForce = fmt.Errorf("%s exists; pass --force to replace it", out.path)
		case needsForce == nil:
			needsForce = fmt.Errorf("%s exists, and would be taken for the new model; pass --force to remove it", out.path)
		}
	}
	return needsForce
}

// makeRoom readies out's folder for at least size bytes.
func makeRoom(out string, size int64) error {
	folder := atomicfile.Folder(out)
	atomicfile.Sweep(folder)
	if free, known := freeSpace(folder); known && uint64(size) > free {
		return fmt.Errorf("%s: %w: it needs %s, and %s are free; old files go only once the new ones are whole",
			out, unix.ENOSPC, term.Bytes(size), term.Bytes(int64(free)))
	}
	return os.MkdirAll(folder, 0o777)
}

// freeSpace asks the file system that folder is on, or will be on.
func freeSpace(folder string) (free uint64, known bool) {
	var disk unix.Statfs_t
	err := unix.Statfs(folder, &disk)
	if parent := atomicfile.Folder(strings.TrimRight(folder, "/")); os.IsNotExist(err) && parent != folder {
		return freeSpace(parent)
	}
	if os.Geteuid() == 0 {
		disk.Bavail = disk.Bfree // root may use the reserve
	}
	return disk.Bavail * uint64(disk.Frsize), err == nil && disk.Blocks > 0 // mounts of object stores give no size
}

// write finishes all files before it changes the folder.
func write(ctx context.Context, outputs []output, force bool) (err error) {
	var batch atomicfile.Batch
	defer batch.Close()
	drafts := make([]*atomicfile.Draft, len(outputs))
	for i, out := range outputs {
		if out.content != nil {
			if drafts[i], err = batch.Prepare(out.path, out.content); err != nil {
				return err
			}
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	for i, out := range outputs {
		if drafts[i] != nil {
			if err := drafts[i].Publish(force); err != nil {
				return err
			}
		} else if force {
			if err := os.Remove(out.path); err != nil && !os.IsNotExist(err) {
				return err
			}
		}
	}
	return nil
}
