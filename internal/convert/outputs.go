package convert

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"

	"tensorfs/internal/atomicfile"
	"tensorfs/internal/model"
)

// An output is a file to write or, without content, an old file that would
// be taken for the new model and must go.
type output struct {
	path    string
	content io.WriterTo
}

func checkPlaces(outputs []output, m *model.Model, force bool) error {
	var sources []os.FileInfo
	for _, path := range m.Paths() {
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
		case !force && out.content == nil:
			return fmt.Errorf("%s exists, and would be taken for the new model; pass --force to remove it", out.path)
		case !force:
			return fmt.Errorf("%s exists; pass --force to replace it", out.path)
		}
	}
	return nil
}

// write finishes all files before it names any, and names them in order.
func write(ctx context.Context, outputs []output, force bool) (paths []string, err error) {
	var drafts []atomicfile.Draft
	defer func() {
		for _, draft := range drafts {
			draft.Discard()
		}
	}()
	for _, out := range outputs {
		if out.content != nil {
			draft, err := atomicfile.Prepare(out.path, out.content)
			if err != nil {
				return nil, err
			}
			drafts, paths = append(drafts, draft), append(paths, out.path)
		}
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	for _, draft := range drafts {
		if err := draft.Publish(force); err != nil {
			return nil, err
		}
	}
	for _, out := range outputs {
		if out.content == nil && force {
			if err := os.Remove(out.path); err != nil && !os.IsNotExist(err) {
				return nil, err
			}
		}
	}
	return paths, nil
}
