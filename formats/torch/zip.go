package torch

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/parse/archive"
)

// zipped is an archive's members, by their names under its top folder.
type zipped map[string]*archive.Member

func parseZip(file tensor.File) (*tensor.Model, error) {
	members, err := archive.Members(file)
	if err != nil {
		return nil, err
	}
	walk, version := walkSaved, "zip"
	if len(foldersOf(members, "extern_modules")) > 0 {
		return nil, fault.Unsupported("this is a torch.package archive, which is not read; " +
			"load the model with torch.package.PackageImporter, and save its state_dict() with torch.save")
	} else if len(foldersOf(members, exportMarks...)) > 0 {
		walk, version = walkExported, "pt2"
	}
	w := newWalker(file)
	plain, err := walk(w, members)
	if err != nil {
		return nil, err
	}
	model := w.model("torch", version, plain)
	model.Guarded = archive.Guarded(members)
	return model, nil
}

// walkSaved reads the archive of torch.save or torch.jit.save.
func walkSaved(w *walker, members []*archive.Member) (any, error) {
	z, err := under(members, "data.pkl")
	if err != nil {
		return nil, err
	}
	return (&checkpoint{find: z.find}).walk(w)
}

// foldersOf returns the folders, each with its final slash, that hold a member of one of these names.
func foldersOf(members []*archive.Member, names ...string) (folders []string) {
	for _, member := range members {
		if folder, base := path.Split(member.Name); slices.Contains(names, base) {
			folders = append(folders, folder)
		}
	}
	return folders
}

// under finds the outermost folder that holds a member named in marks, and returns all members within that folder.
func under(members []*archive.Member, marks ...string) (zipped, error) {
	folders := foldersOf(members, marks...)
	if len(folders) == 0 {
		return nil, fault.Malformed("this zip archive has no %s, so torch.save did not write it", marks[0])
	}
	top := slices.MinFunc(folders, func(a, b string) int { return cmp.Compare(len(a), len(b)) })
	for _, folder := range folders {
		if !strings.HasPrefix(folder, top) {
			return nil, fault.Unsupported("this zip archive holds several checkpoints, such as %.100q and %.100q; "+
				"unpack it with `unzip` and name one", top, folder)
		}
	}
	z := make(zipped, len(members))
	for _, member := range members {
		if name, inside := strings.CutPrefix(member.Name, top); inside {
			z[name] = member
		}
	}
	return z, nil
}

func (z zipped) find(name string) (*member, error) {
	if m := z[name]; m != nil {
		return &member{region: m, size: m.Size, open: m.Open}, nil
	}
	return nil, nil
}
