package convert

import (
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"syscall"

	"tensorfs/formats/tensor"
	"tensorfs/internal/phrase"
	"tensorfs/internal/sys"
	"tensorfs/internal/vfs/view"
	"tensorfs/internal/write/atomicfile"
)

// An output is one change to the folder: a file to write, a symlink or a subfolder to make or, with none of
// these, an old file to remove. The changes are made in their order.
type output struct {
	path     string
	content  func(io.Writer) error
	size     int64             // of the content
	shard    *view.Safetensors // set if the content is a safetensors file of weights
	runs     []run             // the ranges of the content that a source file holds too
	link     string
	isFolder bool
}

func (o output) isRemoval() bool { return o.content == nil && o.link == "" && !o.isFolder }

func (o output) isShard() bool { return o.shard != nil }

func textOutput(path, text string) output {
	return output{path: path, size: int64(len(text)), content: func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return err
	}}
}

func (j *job) fileOutput(path string, file *view.File) output {
	runs := runsOf(file)
	content := func(w io.Writer) error { return j.writeFile(w, file, runs) }
	return output{path: path, size: file.Size, runs: runs, content: content}
}

func sizeOf(outputs []output) (size int64) {
	for _, out := range outputs {
		size += min(out.size, math.MaxInt64-size)
	}
	return size
}

// checkPaths refuses outputs that would replace what must stay.
// It advises --force only once it knows that nothing else is in the way.
func checkPaths(outputs []output, sourcePaths []string, force bool) (needsForce error) {
	var sources []os.FileInfo
	for _, path := range sourcePaths {
		if info, err := os.Stat(path); err == nil {
			sources = append(sources, info)
		}
	}
	for _, out := range outputs {
		if !exists(out) {
			continue
		}
		info, err := os.Stat(out.path)
		isOutput := func(source os.FileInfo) bool { return os.SameFile(source, info) }
		switch {
		case out.isFolder && (err != nil || !info.IsDir()):
			return fmt.Errorf("%s is not a folder; choose another name", out.path)
		case out.isFolder:
		case err == nil && slices.ContainsFunc(sources, isOutput):
			return fmt.Errorf("%s is a file of the source; choose another name", out.path)
		case err == nil && !info.Mode().IsRegular():
			return fmt.Errorf("%s is not a regular file; choose another name", out.path)
		case force:
		case !out.isRemoval():
			needsForce = fmt.Errorf("%s exists; pass --force to replace it", out.path)
		case needsForce == nil:
			needsForce = fmt.Errorf(
				"%s exists, and would be taken for the new model; pass --force to remove it", out.path)
		}
	}
	return needsForce
}

// checkSpace fails if the disk of out is known to have fewer than size bytes free.
func checkSpace(out string, size int64) error {
	space, isKnown := sys.DiskSpace(nearestExisting(atomicfile.Folder(out)))
	free := space.Available
	if os.Geteuid() == 0 {
		free = space.Free // root may use the reserve
	}
	if isKnown && size > free {
		return fmt.Errorf("%s: %w: it needs %s, and %s are free; old files go only once the new ones are whole",
			out, syscall.ENOSPC, phrase.Bytes(size), phrase.Bytes(free))
	}
	return nil
}

// nearestExisting returns folder or, if that does not exist yet, its closest parent that does.
func nearestExisting(folder string) string {
	_, err := os.Stat(folder)
	if parent := atomicfile.Folder(strings.TrimRight(folder, "/")); os.IsNotExist(err) && parent != folder {
		return nearestExisting(parent)
	}
	return folder
}

// writeDrafts writes the files and links among outputs, without giving them their names. tensors are those that
// the outputs will read, for prefetching. Each draft has the position of its output.
func (j *job) writeDrafts(
	batch *atomicfile.Batch, outputs []output, tensors []tensor.Tensor,
) (drafts []*atomicfile.Draft, err error) {
	defer j.startPrefetch(tensors)()
	drafts = make([]*atomicfile.Draft, len(outputs))
	for _, isShard := range []bool{false, true} { // the small files come first, so that their errors come early
		for i, out := range outputs {
			switch {
			case isShard != out.isShard():
			case out.link != "":
				drafts[i], err = batch.PrepareLink(out.path, out.link)
			case out.content != nil:
				drafts[i], err = batch.Prepare(out.path, out.content)
			}
			if err != nil {
				return nil, err
			}
		}
	}
	return drafts, context.Cause(j.ctx)
}

// publish changes the folder, and returns how many of the changes it has made.
// Without force it replaces and removes only what it has put there itself.
func publish(outputs []output, drafts []*atomicfile.Draft, force bool) (done int, err error) {
	isOwn := map[string]bool{}
	for i, out := range outputs {
		mayReplace := force || isOwn[out.path]
		switch {
		case out.isFolder:
			err = os.MkdirAll(out.path, 0o777)
		case drafts[i] != nil:
			err = drafts[i].Publish(mayReplace)
			isOwn[out.path] = true
		case mayReplace:
			if err = os.Remove(out.path); os.IsNotExist(err) {
				err = nil
			}
		}
		if err != nil {
			return i, err
		}
	}
	return len(outputs), nil
}
