package choose

import (
	"path"
	"slices"

	"tensorfs/formats/deepspeed"
	"tensorfs/formats/ranks"
	"tensorfs/internal/model/detect"
)

// A step of verl has its policy in actor/, and the state of its data loader in data.pt.
const (
	actorFolder   = "actor"
	dataStateFile = "data.pt"
)

// withoutDataState returns a folder's files, less a data loader's state that would pass for its model.
func (c *chooser) withoutDataState(folder string, files, folders []string) []string {
	mayBeVerlStep := slices.Contains(files, dataStateFile) && slices.Contains(folders, actorFolder)
	if !mayBeVerlStep || !c.leadsToCheckpoint(path.Join(folder, actorFolder), 2) {
		return files
	}
	c.listings = 0 // a long run must not use up the search for its last step
	return without(files, dataStateFile)
}

// hasRankFiles reports whether one of these folders, which cannot be listed, holds per-rank files.
func (c *chooser) hasRankFiles(folders ...string) bool {
	var paths []string
	for _, folder := range folders {
		for _, probe := range ranks.Kind.Probes {
			paths = append(paths, folder+"/"+probe)
		}
	}
	return slices.Contains(c.probe(paths), nil)
}

// latestOfZero returns the ZeRO checkpoint that the file latest names, or "". It comes before the models
// in other subfolders, such as the rounded weights that DeepSpeed copies into a universal checkpoint.
func (c *chooser) latestOfZero(files, folders []string) string {
	if !slices.Contains(files, latestPointer) {
		return ""
	}
	tag, err := c.follow(latestPointer, folders)
	if err != nil {
		return ""
	}
	if inner, _, _ := c.Folder.List(tag); detect.CheckpointOf(inner...) != deepspeed.Kind {
		return ""
	}
	return tag
}
