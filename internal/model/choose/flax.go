package choose

import (
	"path"
	"slices"

	"tensorfs/formats/orbax"
	"tensorfs/internal/model/detect"
	"tensorfs/internal/names"
)

// chooseFlax comes after all else, as much that is MessagePack is no model.
func (c *chooser) chooseFlax(files, folders []string) (string, error) {
	if c.isOldOrbax("", files) {
		c.Kind, c.Files, c.Folders = orbax.Kind, files, folders
		return "", nil
	}
	if named := flaxFiles(files); len(named) > 0 {
		return c.pick([][]string{named})
	}
	// flax.training.checkpoints writes checkpoint_1000, without an extension.
	steps := slices.DeleteFunc(slices.Clone(files), func(name string) bool { return path.Ext(name) != "" || !stepName().MatchString(name) })
	slices.SortFunc(steps, names.Compare)
	if last := len(steps) - 1; last >= 0 && isFlax(c.formatByContent(steps[last])) {
		if slices.ContainsFunc(steps, func(step string) bool { return !isSameRun(step, steps[last]) }) {
			return "", ambiguous(steps)
		}
		c.Others = append(c.Others, steps[:last]...)
		return steps[last], nil
	}
	if with := c.subfoldersWith(flaxFiles, folders); len(with) > 0 {
		return c.enter(with)
	}
	return "", c.noModel(files)
}

// isOldOrbax knows a checkpoint whose tree is only in its aggregate file.
func (c *chooser) isOldOrbax(folder string, files []string) bool {
	return slices.Contains(files, orbax.Aggregate) && isFlax(c.formatByContent(path.Join(folder, orbax.Aggregate)))
}

func isFlax(format *detect.Format) bool { return format != nil && format.Name == "flax" }

func hasFlaxName(name string) bool { return isFlax(detect.ByName(name)) }

func flaxFiles(files []string) []string {
	return slices.DeleteFunc(slices.Clone(files), func(name string) bool { return !hasFlaxName(name) || detect.IsClutter(name) })
}
