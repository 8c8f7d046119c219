package choose

import (
	"path"
	"slices"

	"tensorfs/formats/orbax"
	"tensorfs/formats/torch"
	"tensorfs/internal/model/detect"
	"tensorfs/internal/names"
)

// chooseLastResort picks among the formats that count only where a folder and its
// subfolders have no other: such files often stand beside a model without being it.
func (c *chooser) chooseLastResort(files, folders []string) (string, error) {
	switch candidates := lastResortFiles(files); {
	case len(candidates) == 1:
		return candidates[0], nil
	case len(candidates) > 1:
		return c.pick(detect.GroupByFormat(files, detect.ByName, detect.LastResort, detect.Doubtful))
	}
	if found := c.subfoldersWith(lastResortFiles, folders); len(found) > 0 {
		return c.enterOnly(found)
	}
	return c.chooseDoubtful(files, folders)
}

// chooseDoubtful comes after all else. It looks for Flax's MessagePack, under an extension or without one.
func (c *chooser) chooseDoubtful(files, folders []string) (string, error) {
	if c.isOldOrbax("", files) {
		c.Kind = orbax.Kind
		c.Files, c.Folders = files, folders
		return "", nil
	}
	if named := doubtfulFiles(files); len(named) > 0 {
		return c.pick([][]string{named})
	}
	// flax.training.checkpoints writes checkpoint_1000, without an extension.
	steps := keep(files, func(name string) bool { return path.Ext(name) == "" && isStepName(name) })
	slices.SortFunc(steps, names.Compare)
	if last := len(steps) - 1; last >= 0 && c.hasDoubtfulContent(steps[last]) {
		if slices.ContainsFunc(steps, func(step string) bool { return !isSameRun(step, steps[last]) }) {
			return "", ambiguous(steps)
		}
		c.Others = append(c.Others, steps[:last]...)
		return steps[last], nil
	}
	if found := c.subfoldersWith(doubtfulFiles, folders); len(found) > 0 {
		return c.enterOnly(found)
	}
	return "", c.noModel(files)
}

// isOldOrbax knows an Orbax checkpoint whose tree is only in its aggregate file, which is in Flax's format.
func (c *chooser) isOldOrbax(folder string, files []string) bool {
	return slices.Contains(files, orbax.Aggregate) && c.hasDoubtfulContent(path.Join(folder, orbax.Aggregate))
}

func (c *chooser) hasDoubtfulContent(name string) bool {
	format := c.formatByContent(name)
	return format != nil && format.Priority == detect.Doubtful
}

// subfoldersWith returns the subfolders in whose listing find finds a file.
func (c *chooser) subfoldersWith(find func(files []string) []string, folders []string) []string {
	return keep(folders, func(folder string) bool {
		if isHidden(folder) {
			return false
		}
		files, _, _ := c.Folder.List(folder)
		return len(find(files)) > 0
	})
}

func lastResortFiles(files []string) []string {
	if main := torch.UnzippedMain(files); main != "" {
		return []string{main}
	}
	return slices.Concat(detect.GroupByFormat(files, detect.ByName, detect.LastResort)...)
}

func doubtfulFiles(files []string) []string {
	return slices.Concat(detect.GroupByFormat(files, detect.ByName, detect.Doubtful)...)
}
