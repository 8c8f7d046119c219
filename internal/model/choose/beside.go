package choose

import (
	"path"
	"slices"

	"tensorfs/formats/tensorflow"
	"tensorfs/internal/lazy"
	"tensorfs/internal/model/detect"
	"tensorfs/internal/model/shards"
	"tensorfs/internal/parse/training"
)

// If a folder holds both a training checkpoint and an exported model, the exported model is opened,
// and a note says how to open the checkpoint.

// isTrainerStateName matches what Megatron, Lightning, verl, DeepSpeed and their kin save beside the weights.
var isTrainerStateName = lazy.Matcher(`^(common|meta|data|mp_rank_\d+_model_states)\.pt$` +
	`|rng|optim|sched|loader|(train|trainer|training|extra|recipe)_state`)

// isPartOfCheckpoint reports whether a file that lies with a checkpoint belongs to it, and is no model of its own.
func isPartOfCheckpoint(name string) bool {
	if detect.CheckpointOf(name) != nil || slices.Contains([]string{tensorflow.IndexSuffix, ".meta"}, path.Ext(name)) {
		return true
	}
	format := detect.ByName(name)
	return format != nil && format.HoldsTrainerState && isTrainerStateName(name)
}

func isNoPartOfCheckpoint(name string) bool { return !isPartOfCheckpoint(name) }

// chooseCheckpoint chooses the checkpoint that the folder is, unless it holds an exported model too.
func (c *chooser) chooseCheckpoint(kind *training.Kind, files, folders []string) (string, error) {
	if choose := c.exportedModel(files, folders); choose != nil {
		c.passOver(kind, files)
		return choose()
	}
	c.Kind = kind
	c.Files, c.Folders = files, folders
	return "", nil
}

// exportedModel returns a function that chooses the one model which a checkpoint's folder has besides, or nil.
// It finds none where the checkpoint's own files have a model's extension, as per-rank files do.
// When it returns nil, it adds whatever may still be a model to Others, for a note.
func (c *chooser) exportedModel(files, folders []string) (choose func() (string, error)) {
	groups := groupByName(files)
	if len(groups) == 0 && (!c.Remote || len(files) <= maxRemoteReads) {
		groups = c.groupByContent(keep(files, isNoPartOfCheckpoint))
	}
	if len(groups) > 0 && c.isOneModel("", groups[0]) {
		return func() (string, error) { return c.pick(groups) }
	}
	var withModels []string
	if !c.Remote || len(folders) <= maxRemoteReads { // Orbax can have a folder for every tensor
		withModels = keep(folders, c.holdsOneModel)
	}
	if len(groups) == 0 && len(withModels) == 1 {
		return func() (string, error) { return c.enter(withModels[0]) }
	}
	otherFiles := shards.OnePerSet(keep(slices.Concat(groups...), isNoPartOfCheckpoint))
	c.Others = slices.Concat(c.Others, otherFiles, withModels)
	return nil
}

func (c *chooser) holdsOneModel(folder string) bool {
	if isHidden(folder) {
		return false
	}
	files, _, _ := c.Folder.List(folder)
	groups := groupByName(files)
	return hasMountFiles(files) || len(groups) > 0 && c.isOneModel(folder, groups[0])
}

// isOneModel reports whether files of one format come down to one that is a model. Names do not
// suffice: an assets/table.bin is none, and nor is a file of settings that torch.save wrote.
func (c *chooser) isOneModel(folder string, candidates []string) bool {
	candidates = shards.OnePerSet(candidates)
	named := slices.IndexFunc(candidates, func(name string) bool { return hasUsualName(name) || isIndex(name) })
	if named < 0 && (len(candidates) != 1 || isPartOfCheckpoint(candidates[0])) {
		return false
	}
	file, err := c.Folder.File(path.Join(folder, candidates[max(named, 0)]))
	if err != nil {
		return false
	}
	format, err := detect.ByContent(file)
	if err == nil && format.HoldsTrainerState && named < 0 {
		header, err := detect.Parse(file, c.Folder)
		return err == nil && len(header.Tensors) > 0
	}
	return err == nil && format.Priority == detect.Ordinary || isIndex(file.Name())
}

// passOver adds a checkpoint to Others, with the file that opens it, if it has one.
func (c *chooser) passOver(kind *training.Kind, files []string) {
	other := kind.Name
	if kind.StandsFor != nil {
		if i := slices.IndexFunc(files, kind.StandsFor); i >= 0 {
			other += ", which opens as " + c.Folder.Path(files[i])
		}
	}
	c.Others = append(c.Others, other)
}

// noteCheckpointBeside adds to Others a training checkpoint in one of the subfolders beside the chosen model.
func (c *chooser) noteCheckpointBeside(files, folders []string) {
	if c.Remote && !slices.Contains(files, latestPointer) {
		return // not worth a request for each subfolder
	}
	for _, folder := range folders {
		if c.leadsToCheckpoint(folder, maxCheckpointDepth) {
			c.Others = append(c.Others, "a training checkpoint in "+folder+"/")
			return
		}
	}
}
