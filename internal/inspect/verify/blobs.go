package verify

import (
	"context"
	"encoding/hex"
	"io"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/source"
	"tensorfs/internal/source/remote"
)

// A blob is a file that has the hash of its content for a name, or seems to.
type blob struct {
	file  source.File
	names []source.HashName

	// What check found. If neither is set, the names are hashes of something other than the content.
	matches bool
	err     error
}

func findBlobs(files []source.File) (blobs []*blob) {
	for _, file := range files {
		names := source.HashNames(file)
		if isCertain := func(name source.HashName) bool { return name.Certain }; slices.ContainsFunc(names, isCertain) {
			names = slices.DeleteFunc(names, func(name source.HashName) bool { return !isCertain(name) })
		}
		if len(names) > 0 {
			blobs = append(blobs, &blob{file: file, names: names})
		}
	}
	return blobs
}

// check compares the file with its names until one matches.
func (b *blob) check(ctx context.Context, store *array.Store, advance func(bytes int64)) (mismatch error) {
	whole, err := store.Open(ctx, array.Of(&tensor.Part{File: b.file, Length: b.file.Size(), Size: b.file.Size()}))
	if err != nil {
		return err
	}
	defer whole.Close()
	for _, name := range b.names {
		algorithm, sum := remote.HashFor(name.Sum, b.file.Size())
		counted := countingWriter{Writer: sum, advance: advance}
		if _, err := io.CopyBuffer(counted, whole.Section(ctx), make([]byte, 256<<10)); err != nil {
			return err
		}
		got := hex.EncodeToString(sum.Sum(nil))
		b.matches = got == name.Sum
		if b.matches {
			return nil
		}
		if name.FromHub {
			mismatch = fault.Corrupt(
				"its %s is %s, but the hub gives %s; run `tensorfs cache clear` to have it fetched again",
				algorithm, got, name.Sum)
		} else if name.Certain {
			mismatch = fault.Corrupt(
				"its %s is %s, but it is stored under the name %s; delete that blob and download it again",
				algorithm, got, name.Sum)
		}
		advance = func(int64) {} // the file counts once
	}
	return mismatch
}

type countingWriter struct {
	io.Writer
	advance func(bytes int64)
}

func (w countingWriter) Write(p []byte) (int, error) {
	w.advance(int64(len(p)))
	return w.Writer.Write(p)
}
