package choose

import (
	"path"
	"slices"
	"strings"

	"tensorfs/formats/tensorflow"
	"tensorfs/internal/lazy"
	"tensorfs/internal/model/detect"
	"tensorfs/internal/model/shards"
	"tensorfs/internal/parse/training"
)

// A folder that holds both a training checkpoint and an ordinary model stands for the model, with a note on the checkpoint.

// trainersFile matches what Megatron, Lightning, verl, DeepSpeed and their kin save with torch.save beside the weights.
var trainersFile = lazy.Regexp(`^(common|meta|data|mp_rank_\d+_model_states)\.pt$|rng|optim|sched|loader|(train|trainer|training|extra|recipe)_state`)

// isCheckpointsOwn reports whether a file that lies with a checkpoint is a part of it, and no model of its own.
func isCheckpointsOwn(name string) bool {
	format := detect.ByName(name)
	return kindOf(name) != nil || slices.Contains([]string{tensorflow.IndexSuffix, ".meta"}, path.Ext(name)) ||
		format != nil && format.Name == "torch" && trainersFile().MatchString(name)
}

// otherModel returns how to choose the one model that a checkpoint's folder has besides, or nil.
// None stands out where the checkpoint's own files have a model's extension, as those of ranks do.
// With nil, whatever may still be a model is added to Others, for a note.
func (c *chooser) otherModel(files, folders []string) (choose func() (string, error)) {
	const mostLooks = 32 // each is a request, and Orbax can have a folder for every tensor
	groups := groupByName(files)
	if len(groups) == 0 && (!c.Remote || len(files) <= mostLooks) {
		groups = detect.GroupByFormat(slices.DeleteFunc(slices.Clone(files), isCheckpointsOwn), c.formatByContent, false)
	}
	if len(groups) > 0 && c.isOneModel("", groups[0]) {
		return func() (string, error) { return c.pick(groups) }
	}
	var withModels []string
	for _, folder := range folders {
		if strings.HasPrefix(folder, ".") || c.Remote && len(folders) > mostLooks {
			continue
		}
		files, _, _ := c.Folder.List(folder)
		if groups := groupByName(files); hasMountFiles(files) || len(groups) > 0 && c.isOneModel(folder, groups[0]) {
			withModels = append(withModels, folder)
		}
	}
	if len(groups) == 0 && len(withModels) == 1 {
		return func() (string, error) { return c.enter(withModels) }
	}
	c.Others = slices.Concat(c.Others, shards.OnePerSet(slices.DeleteFunc(slices.Concat(groups...), isCheckpointsOwn)), withModels)
	return nil
}

// isOneModel reports whether files of one format come down to one that is a model. Names do not
// suffice: an assets/table.bin is none, and nor is a file of settings that torch.save wrote.
func (c *chooser) isOneModel(folder string, candidates []string) bool {
	candidates = shards.OnePerSet(candidates)
	i := slices.IndexFunc(candidates, func(name string) bool { return hasUsualName(name) || path.Ext(name) == ".json" })
	if i < 0 && (len(candidates) != 1 || isCheckpointsOwn(candidates[0])) {
		return false
	}
	file, err := c.Folder.File(path.Join(folder, candidates[max(i, 0)]))
	if err != nil {
		return false
	}
	format, err := detect.ByContent(file)
	if err == nil && format.Name == "torch" && i < 0 {
		header, err := detect.Parse(file, c.Folder)
		return err == nil && len(header.Tensors) > 0
	}
	return err == nil && !format.LastResort || path.Ext(file.Name()) == ".json"
}

// passOver remembers a checkpoint whose folder stands for another model, and how to open it.
func (c *chooser) passOver(kind *training.Kind, files []string) {
	other := kind.Name
	if kind.StandsFor != nil {
		if i := slices.IndexFunc(files, kind.StandsFor); i >= 0 {
			other += ", which opens as " + c.Folder.Path(files[i])
		}
	}
	c.Others = append(c.Others, other)
}

// noteCheckpointBeside tells of a training checkpoint in one of the subfolders beside the model that was picked.
func (c *chooser) noteCheckpointBeside(files, folders []string) {
	if c.Remote && !slices.Contains(files, stepPointers[0]) {
		return // not worth a request for each subfolder
	}
	if i := slices.IndexFunc(folders, func(folder string) bool { return c.leadsToCheckpoint(folder, deepestCheckpoint) }); i >= 0 {
		c.Others = append(c.Others, "a training checkpoint in "+folders[i]+"/")
	}
}
