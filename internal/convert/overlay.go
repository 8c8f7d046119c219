package convert

import (
	"fmt"
	"io/fs"
	"os"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/source"
	"tensorfs/internal/tree"
)

// Overlay makes the .bin files under dir the data of the parts that have their
// paths in a mount of header, with or without --nest. The caller closes the folder.
func Overlay(header *tensor.Model, dir string) (_ *source.Folder, err error) {
	folder, name, err := source.Locate(dir, false)
	if err != nil || name != "" {
		return nil, fmt.Errorf("%s: the overlay must be a folder", dir)
	}
	defer func() {
		if err != nil {
			folder.Close()
		}
	}()
	trees := []*tree.Tree{tree.New(header, false), tree.New(header, true)}
	replaced := map[*tensor.Part]string{}
	err = fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !strings.HasSuffix(path, ".bin") {
			return err
		}
		part := findPart(trees, path)
		if other, twice := replaced[part]; twice {
			return fmt.Errorf("%s and %s are the same tensor", folder.Path(other), folder.Path(path))
		}
		replaced[part] = path
		return replace(part, folder, path)
	})
	if err == nil && len(replaced) == 0 {
		err = fmt.Errorf("%s: the overlay holds no .bin file", dir)
	}
	folder.HeadersRead(nil)
	return folder, err
}

func findPart(trees []*tree.Tree, path string) *tensor.Part {
	for _, t := range trees {
		node, found := tree.Root, !strings.HasPrefix(path, ".tensorfs/")
		for name := range strings.SplitSeq(path, "/") {
			if found {
				node, found = t.Lookup(node, name)
			}
		}
		if found && t.Part(node) != nil {
			return t.Part(node)
		}
	}
	return nil
}

func replace(part *tensor.Part, folder *source.Folder, path string) error {
	file, err := folder.File(path)
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", folder.Path(path), err)
	case part == nil:
		return fmt.Errorf("%s: the source has no tensor at that path; `tensorfs ls --json` gives the paths", file.Path())
	case file.Size() != part.Size:
		return fmt.Errorf("%s: it has %d bytes, but its sidecar says %d (%s %v)", file.Path(), file.Size(), part.Size, part.DType, part.Shape)
	}
	*part = tensor.Part{Name: part.Name, DType: part.DType, Shape: part.Shape, Size: part.Size, File: file, Length: part.Size}
	return nil
}
