package convert

import (
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"tensorfs/internal/phrase"
	"tensorfs/internal/vfs/view"
	"tensorfs/internal/write/atomicfile"
)

// An output is one change to the folder: a file to write, a symlink or a subfolder to make or, with none of
// these, an old file to remove. The changes are made in their order.
type output struct {
	path     string
	content  func(io.Writer) error
	size     int64             // of the content
	shard    *view.Safetensors // if the content is that
	runs     []run             // what the content repeats of the source
	link     string
	isFolder bool
}

func (o output) isRemoval() bool { return o.content == nil && o.link == "" && !o.isFolder }

func textOutput(path, text string) output {
	return output{path: path, size: int64(len(text)), content: func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return err
	}}
}

func (j *job) fileOutput(path string, file *view.File) output {
	runs := runsOf(file)
	return output{path: path, size: file.Size, runs: runs, content: func(w io.Writer) error { return j.writeFile(w, file, runs) }}
}

func sizeOf(outputs []output) (size int64) {
	for _, out := range outputs {
		size += min(out.size, math.MaxInt64-size)
	}
	return size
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
		case out.isFolder && (err != nil || !info.IsDir()):
			return fmt.Errorf("%s is not a folder; choose another name", out.path)
		case out.isFolder:
		case err == nil && slices.ContainsFunc(sources, func(source os.FileInfo) bool { return os.SameFile(source, info) }):
			return fmt.Errorf("%s is a file of the source; choose another name", out.path)
		case err == nil && !info.Mode().IsRegular():
			return fmt.Errorf("%s is not a regular file; choose another name", out.path)
		case force:
		case !out.isRemoval():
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
	if free, known := freeSpace(nearestExisting(folder)); known && uint64(size) > free {
		return fmt.Errorf("%s: %w: it needs %s, and %s are free; old files go only once the new ones are whole",
			out, unix.ENOSPC, phrase.Bytes(size), phrase.Bytes(int64(free)))
	}
	return os.MkdirAll(folder, 0o777)
}

// nearestExisting returns folder or, if that does not exist yet, its closest parent that does.
func nearestExisting(folder string) string {
	_, err := os.Stat(folder)
	if parent := atomicfile.Folder(strings.TrimRight(folder, "/")); os.IsNotExist(err) && parent != folder {
		return nearestExisting(parent)
	}
	return folder
}

func freeSpace(folder string) (free uint64, known bool) {
	var disk unix.Statfs_t
	err := unix.Statfs(folder, &disk)
	if os.Geteuid() == 0 {
		disk.Bavail = disk.Bfree // root may use the reserve
	}
	return disk.Bavail * uint64(disk.Frsize), err == nil && disk.Blocks > 0 // mounts of object stores give no size
}

// write finishes all files before it changes the folder.
func write(ctx context.Context, batch *atomicfile.Batch, outputs []output, force bool) (err error) {
	drafts := make([]*atomicfile.Draft, len(outputs))
	for _, isShard := range []bool{false, true} { // what is quick fails first
		for i, out := range outputs {
			switch {
			case isShard != (out.shard != nil):
			case out.link != "":
				drafts[i], err = batch.PrepareLink(out.path, out.link)
			case out.content != nil:
				drafts[i], err = batch.Prepare(out.path, out.content)
			}
			if err != nil {
				return err
			}
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	isOwn := map[string]bool{}
	for i, out := range outputs {
		switch mayReplace := force || isOwn[out.path]; {
		case out.isFolder:
			err = os.MkdirAll(out.path, 0o777)
		case drafts[i] != nil:
			err, isOwn[out.path] = drafts[i].Publish(mayReplace), true
		case mayReplace:
			if err = os.Remove(out.path); os.IsNotExist(err) {
				err = nil
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
